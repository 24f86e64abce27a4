"""The jobs of the Python package. They are named as in its reference page."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pulsepack
from pulsepack import loco

from .inputs import Weights, read_theta, read_weights
from .job import Jobs, Scene, Work
from .plain import Plain

CALLS = Jobs()
# A name also excuses its members.
EXCUSED = {
    "pulsepack.keygen": "it has no input",
    "pulsepack.Usage.monthly_cost": "it is one multiplication",
    "pulsepack.ObjectStore": "the user implements it",
    "pulsepack.obstore": "it hands each request to the package obstore",
    "pulsepack.distributed": "it needs PyTorch and several ranks, which each work as a Publisher does",
    "pulsepack.dcp": "it needs PyTorch; tools/benchmark/resume.py measures it",
    "pulsepack.transformers": "it needs a Trainer, and calls Publisher.publish",
    "pulsepack.trl": "it needs a Trainer, and calls Publisher.publish",
    "pulsepack.engines": "it needs an inference engine; engine_pause.py and fleet_cost.py measure it",
    "pulsepack.loco.torch": "it needs PyTorch, and calls loco.Trainer",
}


def call(name: str, plain: Plain) -> Callable[[Callable[[Scene], Work]], None]:
    return CALLS.add(f"pulsepack.{name}", plain)


def weights(scene: Scene, after_head: int = 0) -> Weights:
    return read_weights(scene.checkpoint(after_head))


def on_store(name: str, plain: Plain, *arguments: object, signs: bool = False) -> None:
    @call(name, plain)
    def _(scene: Scene) -> Work:
        key = {"key": scene.key} if signs else {}
        return partial(getattr(pulsepack, name), scene.store(), *arguments, **key)


on_store("check_store", Plain.HASH_CHAIN)
on_store("compact", Plain.COPY_STORE, signs=True)
on_store("compare", Plain.HASH_STEP, 1)
on_store("log", Plain.HASH_STORE)
on_store("prune", Plain.COPY_STORE, pulsepack.Retention(keep_steps=2), signs=True)
on_store("restore", Plain.COPY_STEP, "out")
on_store("rewind", Plain.HASH_CHAIN, 1, signs=True)
on_store("runs", Plain.HASH_STORE)
on_store("tag", Plain.HASH_CHAIN, "best", 1, signs=True)
on_store("usage", Plain.HASH_STORE)
on_store("verify", Plain.HASH_STORE)
on_store("Follower", Plain.HASH_CHAIN)
on_store("Publisher", Plain.HASH_CHAIN, signs=True)
on_store("StoredStep", Plain.HASH_STEP)


@call("archive", Plain.COPY_STEP)
def _(scene: Scene) -> Work:
    return partial(pulsepack.archive, scene.store(), scene.checkpoint(1), key=scene.key)


@call("detach", Plain.COPY_STEP)
def _(scene: Scene) -> Work:
    pulsepack.archive(scene.store("fork"), scene.checkpoint(1), origin=scene.store(), origin_key=scene.key)
    return partial(pulsepack.detach, scene.store("fork"), origin_key=scene.key)


def tagged(scene: Scene) -> str:
    pulsepack.tag(scene.store(), "best", 1, key=scene.key)
    return scene.store()


call("tags", Plain.HASH_CHAIN)(lambda scene: partial(pulsepack.tags, tagged(scene)))
call("untag", Plain.HASH_CHAIN)(lambda scene: partial(pulsepack.untag, tagged(scene), "best", key=scene.key))
call("copy", Plain.COPY_STORE)(lambda scene: partial(pulsepack.copy, scene.store(), scene.store("new")))
call("digest", Plain.HASH_STEP)(lambda scene: partial(pulsepack.digest, weights(scene)))
call("diff", Plain.HASH_STEP)(lambda scene: partial(pulsepack.diff, weights(scene), weights(scene, 1)))


@call("patch", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    return partial(pulsepack.patch, weights(scene), pulsepack.diff(weights(scene), weights(scene, 1)))


def opened(scene: Scene) -> pulsepack.StoredStep:
    return pulsepack.open(scene.store())


call("StoredStep.keys", Plain.HASH_STEP)(lambda scene: opened(scene).keys)
call("StoredStep.metadata", Plain.HASH_CHAIN)(lambda scene: opened(scene).metadata)


@call("StoredStep.get_tensor (up to 100)", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    step = opened(scene)
    return partial(list, map(step.get_tensor, step.keys()[:100]))


@call("StoredStep.read_file (up to 100)", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    step = opened(scene)
    return partial(list, map(step.read_file, list(step.files)[:100]))


def publisher(scene: Scene) -> pulsepack.Publisher:
    return pulsepack.Publisher(scene.store(), key=scene.key, base=scene.checkpoint())


@call("Publisher.publish (the first)", Plain.COPY_STEP)
def _(scene: Scene) -> Work:
    return partial(publisher(scene).publish, weights(scene, 1))


def running_publisher(scene: Scene) -> pulsepack.Publisher:
    running = publisher(scene)
    running.publish(weights(scene, 1))
    return running


@call("Publisher.publish", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    return partial(running_publisher(scene).publish, weights(scene))


call("Publisher.close", Plain.HASH_CHAIN)(lambda scene: running_publisher(scene).close)
call("Follower.load", Plain.COPY_STEP)(lambda scene: pulsepack.Follower(scene.store()).load)


def behind(scene: Scene) -> tuple[pulsepack.Follower, Weights]:
    follower = pulsepack.Follower(scene.store())
    return follower, follower.load(scene.shape.steps - 1)


def update(scene: Scene) -> pulsepack.Update:
    follower, held = behind(scene)
    return next(follower.updates(held))


call("Follower.poll", Plain.HASH_CHAIN)(lambda scene: behind(scene)[0].poll)
call("Follower.wait", Plain.HASH_CHAIN)(lambda scene: behind(scene)[0].wait)
call("Follower.prepare", Plain.HASH_STEP)(lambda scene: partial(pulsepack.Follower.prepare, *behind(scene)))
call("Update.commit", Plain.HASH_STEP)(lambda scene: update(scene).commit)
call("Update.patches", Plain.HASH_STEP)(lambda scene: partial(list, update(scene).patches()))


@call("Follower.prepare (unknown weights)", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    return partial(pulsepack.Follower(scene.store()).prepare, weights(scene, 1 - scene.shape.steps))


@call("Follower.prepare (dir=)", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    follower = pulsepack.Follower(scene.store(), dir="shared")
    if first := follower.prepare(step=scene.shape.steps - 1):
        first.commit()
    return follower.prepare


@call("Follower.updates", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    follower, held = behind(scene)
    return partial(list, map(pulsepack.Update.commit, follower.updates(held, timeout=0)))


@call("Update.whole (up to 100)", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    prepared = update(scene)
    return partial(list, map(prepared.whole, list(prepared.shapes)[:100]))


def theta(scene: Scene, after_head: int = 0) -> Weights:
    return read_theta(scene.checkpoint(after_head))


def zeros(scene: Scene) -> Weights:
    return {name: np.full_like(it, 0) for name, it in theta(scene).items()}


def payload(scene: Scene) -> bytes:
    return loco.contribute(theta(scene), theta(scene, 1), zeros(scene))


def trainer(scene: Scene) -> loco.Trainer:
    return loco.Trainer(scene.store("loco"), theta(scene), rank=0, state_dir=scene.own_copy("trainer"))


@call("loco.contribute", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    return partial(loco.contribute, theta(scene), theta(scene, 1), zeros(scene))


@call("loco.outer_step", Plain.HASH_STEP)
def _(scene: Scene) -> Work:
    return partial(loco.outer_step, theta(scene), zeros(scene), [payload(scene)])


@call("loco.Trainer", Plain.HASH_RUN)
def _(scene: Scene) -> Work:
    return partial(loco.Trainer, scene.store("loco"), theta(scene, 1 - scene.shape.steps), rank=1)


call("loco.take_back", Plain.HASH_STEP)(lambda scene: partial(loco.take_back, zeros(scene), payload(scene)))
call("loco.Trainer.sync", Plain.COPY_STEP)(lambda scene: partial(trainer(scene).sync, theta(scene)))
call("loco.Trainer.snapshot", Plain.COPY_STEP)(lambda scene: trainer(scene).snapshot)
call("loco.Trainer.clean", Plain.COPY_STORE)(lambda scene: trainer(scene).clean)
call("loco.Trainer.close", Plain.HASH_CHAIN)(lambda scene: trainer(scene).close)
