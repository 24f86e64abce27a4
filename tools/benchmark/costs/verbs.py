"""The jobs of the command line."""

from .job import Jobs, Scene, Work
from .plain import Plain

VERBS = Jobs()
EXCUSED = {"keygen": "it has no input", "completion": "it has no input"}


def verb(name: str, plain: Plain, line: str, *before: str) -> None:
    """The lines `before` run first, and are not measured."""

    @VERBS.add(name, plain)
    def _(scene: Scene) -> Work:
        def arguments(line: str) -> list[object]:
            names = {
                "KEY": scene.key,
                "NEW_KEY": scene.root / "second.key",
                "RUN": scene.root / "run",
                "PREVIOUS": scene.checkpoint(-1),
                "HEAD": scene.checkpoint(),
                "NEXT": scene.checkpoint(1),
                "BEHIND": scene.shape.steps - 1,
            }
            return [
                scene.store(word[1:]) if word[0] == "@" else names.get(word, word) for word in line.split()
            ]

        for earlier in before:
            scene.run(*arguments(earlier))
        return scene.command(*arguments(line))


verb("publish", Plain.COPY_STEP, "publish @run NEXT --key KEY")
verb("publish --base", Plain.COPY_STEP, "publish @run NEXT --base HEAD --key KEY")
verb("publish --prune", Plain.COPY_STEP, "publish @run NEXT --base HEAD --prune --keep-steps 2 --key KEY")
verb("publish (a folder)", Plain.COPY_RUN, "publish @new RUN")
verb("publish (a folder again)", Plain.HASH_RUN, "publish @run RUN --key KEY")
verb("rewind", Plain.HASH_CHAIN, "rewind @run --step 1 --key KEY")
verb("tag", Plain.HASH_CHAIN, "tag @run best --step 1 --key KEY")
verb("rotate-key", Plain.HASH_CHAIN, "rotate-key @run --key KEY --new-key NEW_KEY")
verb("restore", Plain.COPY_STEP, "restore @run out")
verb("restore --base", Plain.COPY_STEP, "restore @run out --base PREVIOUS")
verb("restore --tensors", Plain.HASH_STEP, "restore @run out --tensors layers.00001.*")
verb("restore --include", Plain.COPY_STEP, "restore @run out --include model.safetensors")
verb("pull", Plain.COPY_STEP, "pull @run out")
verb("pull (one step)", Plain.COPY_STEP, "pull @run out", "pull @run out --step BEHIND")
verb("pull (nothing new)", Plain.HASH_CHAIN, "pull @run out", "pull @run out")
verb("log", Plain.HASH_STORE, "log @run")
verb("log --last", Plain.HASH_CHAIN, "log @run --last 2")
verb("ls", Plain.HASH_STEP, "ls @run --tensors")
verb("cat", Plain.COPY_STEP, "cat @run model.safetensors")
verb("compare", Plain.HASH_STEP, "compare @run BEHIND latest")
verb("compare --with", Plain.HASH_STEP, "compare @run BEHIND latest --with mirror", "copy @run mirror")
verb("stats", Plain.HASH_RUN, "stats @run")
verb("stats (two checkpoints)", Plain.HASH_STEP, "stats HEAD NEXT")
verb("prune", Plain.COPY_STORE, "prune @run --keep-steps 2 --key KEY")
verb("prune --keep-files", Plain.COPY_STORE, "prune @run --keep-files optimizer.pt=1 --key KEY")
verb("compact", Plain.COPY_STORE, "compact @run --key KEY")
verb("verify", Plain.HASH_STORE, "verify @run")
verb("verify --deep", Plain.HASH_RUN, "verify @run --deep")
verb("verify --against", Plain.HASH_STEP, "verify @run --against HEAD")
verb("copy", Plain.COPY_STORE, "copy @run @new")
verb("copy (nothing new)", Plain.HASH_CHAIN, "copy @run mirror", "copy @run mirror")
FORK = "publish @fork NEXT --origin @run --origin-key KEY"
verb("publish --origin", Plain.COPY_STEP, FORK)
verb("restore (a fork)", Plain.COPY_STEP, "restore @fork out", FORK)
verb("copy (a fork)", Plain.COPY_STEP, "copy @fork @new", FORK)
verb("detach", Plain.COPY_STEP, "detach @fork --origin-key KEY", FORK)
verb("runs", Plain.HASH_STORE, "runs @run")
verb("check-store", Plain.HASH_CHAIN, "check-store @run")
verb("diff", Plain.HASH_STEP, "diff HEAD NEXT -o delta")
verb("patch", Plain.COPY_STEP, "patch HEAD delta -o out", "diff HEAD NEXT -o delta")
verb("digest", Plain.HASH_STEP, "digest HEAD")
verb("inspect", Plain.HASH_STEP, "inspect delta", "diff HEAD NEXT -o delta")


@VERBS.add("publish --keep-sources", Plain.COPY_RUN)
def _(scene: Scene) -> Work:
    return scene.command("publish", scene.store("new"), scene.own_copy("run"), "--keep-sources", 1)


@VERBS.add("repair", Plain.HASH_RUN)
def _(scene: Scene) -> Work:
    stores = scene.root / "stores"
    lost = min(stores.glob(f"run/*/*.step{scene.shape.steps}.*pack"))
    scene.remove(str(lost.relative_to(stores)))
    return scene.command("repair", scene.store(), "--from", scene.checkpoint(), "--key", scene.key)


@VERBS.add("repair --recover-chain", Plain.HASH_RUN)
def _(scene: Scene) -> Work:
    scene.remove("run/chain")
    return scene.command("repair", scene.store(), "--recover-chain", "--key", scene.key)
