"""Origins on the hub, on a web server and in a bucket. Each hub here is a server of the case's own."""

import string
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, repeat

from audit.writers import audit_writer
from runner.cases import Case, Json
from runner.files import ZEROS, Tree
from runner.trial import FailureError, Trial, demand
from runner.verdict import play

from ...casework import restore_case, under
from ...edits import Edits, extend, pick, plus
from ...features.buffers import wild_parts
from ...features.commits import onto_small_store
from ...features.forking import (
    BASE,
    COMMIT,
    REPOSITORY,
    dense_fork,
    fork_store,
    from_lender,
    hub_lender,
    in_a_row,
    lender_of,
    parent,
    parent_store,
    parent_with,
    stand_in,
    with_inputs,
)
from ...features.origin import OTHER, TOO_FAR
from ...lending import Lender
from ...model import MIB, checkpoint_of
from ...planning import Planned, Plans, needing
from ...samples import patterned, small
from ...store import Store
from ...sweeps.buffers import defects, sample_buffer
from ...writer_casework import publish_case
from ..bucket import LOCATION, Bucket
from ..scenarios import scenario
from ..web_reading import (
    PASSWORD,
    TOKEN,
    Fault,
    cut_short,
    honest,
    ignoring_ranges,
    in_chunks,
    moved,
    stating,
    status,
)
from ..web_server import Reply, Request, honest_reply, serving, wanted_range


@contextmanager
def hub_of(lender: Lender, fault: Fault = honest, files: Tree | None = None) -> Iterator[Json]:
    """Gives the field that a request needs. `files` take the place of the lender's."""
    origin, asked = lender.origin, list[str]()
    prefix = f"{origin['location'].removeprefix('hf://')}/resolve/{origin['commit']}/"
    served = {
        prefix + path: it for path, it in (checkpoint_of(lender.layout) if files is None else files).items()
    }

    def respond(request: Request) -> Reply:
        demand(request.method in ("GET", "HEAD"), f"ORG-10: the hub was sent a {request.method}")
        asked.append(request.path)
        content = served.get(request.path)
        return Reply(404) if content is None else fault(request, content, asked.count(request.path) - 1)

    with serving(respond) as url:
        yield {"hub": url}


def with_hub(
    trial: Trial, case: Case, lender: Lender, fault: Fault = honest, files: Tree | None = None
) -> None:
    with hub_of(lender, fault, files) as fields:
        play(replace(case, request=case.request | fields), trial, audit_writer)


def from_hub(trial: Trial, words: str, fault: Fault = honest, files: Tree | None = None) -> None:
    with_hub(trial, from_lender("", words, hub_lender()), hub_lender(), fault, files)


def from_repository(trial: Trial, lender: Lender, fault: Fault = honest) -> None:
    """The fork's step is the repository's, so it needs every block."""
    store = Store({"lender": lender})
    store.add(1, checkpoint_of(lender.layout))
    with_hub(trial, restore_case("", "ok", store), lender, fault)


def never(request: Request, *_: object) -> Reply:
    raise FailureError(f"ORG-4, ORG-6: {request.path!r} was asked for")


def unneeded(outcomes: str, edits: Edits) -> Case:
    """The anchor codes each block as Dense, so only a check of its fields can refuse it."""
    return restore_case("", outcomes, dense_fork(hub_lender(), edits))


def checking(trial: Trial, outcomes: str, edits: Edits) -> None:
    with_hub(trial, unneeded(outcomes, edits), hub_lender(), never)


def after_zeros(lead: int) -> Fault:
    def reply(request: Request, content: bytes, _: int) -> Reply:
        size = lead + len(content)
        part = wanted_range(request, size)
        if not part or part.start < lead:
            return Reply(200, chunks=chain(repeat(ZEROS, lead // MIB), [content]))
        place = f"bytes {part.start}-{part.stop - 1}/{size}"
        return Reply(206, content[part.start - lead : part.stop - lead], {"Content-Range": place})

    return reply


def redirected(trial: Trial) -> None:
    def store_of_files(request: Request) -> Reply:
        return honest_reply(request, BASE.get(request.path))

    with serving(store_of_files) as url:
        from_hub(
            trial, "ok", lambda r, *_: Reply(302, headers={"Location": f"{url}/{r.path.split('/')[-1]}?s=1"})
        )


def in_row(trial: Trial, count: int, words: str) -> None:
    with_hub(trial, from_lender("", words, in_a_row(count - 1, hub_lender())), hub_lender())


def from_mirror(trial: Trial) -> None:
    """The stand-in has no `origin_files`."""
    case = with_inputs(from_lender("", "ok", hub_lender()), under("store", stand_in(hub_lender())))
    with_hub(trial, case, hub_lender(), files={})


def without_commit(trial: Trial) -> None:
    case = from_lender("", "missing", replace(parent_with(location=f"hf://{REPOSITORY}"), files={}))
    with serving(never) as url:
        play(with_inputs(case, {}, hub=url), trial, None)


def listing(*files: Json) -> Edits:
    return {"anchor1.origin_files": extend(list(files))}


TOTAL = sum(len(data or b"") for data in BASE.values())
SIGNS = string.punctuation + string.whitespace + "\0\u00e9\u212a"
BAD_ORIGINS: dict[str, Json] = {
    **{f"commit-of-{n}": {"commit": (COMMIT * 2)[:n]} for n in (0, 39, 41, 64)},
    **{f"commit-with-{ord(it):x}": {"commit": COMMIT[:-1] + it} for it in f"{SIGNS}gAF"},
    "commit-with-line-feed": {"commit": f"{COMMIT}\n"},
    "commit-is-branch": {"commit": "main"},
    **{
        f"location-{name}": {"location": location}
        for name, location in {
            "absent": None,
            "without-name": "hf://",
            "without-scheme": "lab/model",
            "of-three-names": "hf://a/b/c",
            "in-capitals": "HF://lab/model",
            "of-longer-scheme": "hfs://lab/model",
            "of-shorter-scheme": "h://lab/model",
            "with-one-slash": "hf:/lab/model",
            "with-empty-first": "hf:///model",
            "with-empty-last": "hf://lab/",
            "with-dot-first": "hf://.lab/model",
            "with-dot-second": "hf://lab/.model",
            "with-dots": "hf://lab/..",
            "a-path": "../parent",
            "of-1025-bytes": "hf://lab/".ljust(1025, "m"),
            **{f"with-{ord(it):x}": f"hf://lab/a{it}" for it in SIGNS if it not in ".-_"},
        }.items()
    },
}
GOOD_REPOSITORIES = {
    "of-one-name": "gpt2",
    "of-every-character": f"{string.ascii_letters}/{string.digits}.-_",
    "with-signs-first": "-a../_.",
    "of-1024-bytes": "lab/".ljust(1019, "m"),
}
# The last of the three files is config.json, of 14 bytes. Entry 3 borrows it, and entry 2 has 16 bytes.
FILE_LISTS: dict[str, tuple[str, Edits]] = {
    "none": ("malformed", {"anchor1.origin_files": []}),
    "last-one-short": ("malformed", {"anchor1.origin_files.2.size": plus(-1)}),
    "block-after-the-end": ("malformed", {"anchor1.borrowed.3.position": TOTAL}),
    "block-across-two": ("malformed", {"anchor1.borrowed.2.position": TOTAL - 14 - 15}),
    "block-across-two-by-its-start": ("malformed", {"anchor1.borrowed.3.position": plus(-1)}),
    **{
        f"block-off-by-2-{bit}": ("malformed limit", {"anchor1.borrowed.3.position": plus(2**bit)})
        for bit in (8, 16, 32, 63)
    },
    "long-block-past-the-end": ("malformed", {"anchor1.borrowed.3.size": 2**16 + 14}),
    "block-wrapping": ("malformed limit", {"anchor1.borrowed.3.position": 2**64 - 1}),
    "at-size-limit": ("ok", listing({"path": "z", "size": 2**46 - TOTAL})),
    "past-size-limit": ("limit", listing({"path": "z", "size": 2**46 - TOTAL + 1})),
    "size-wrapping": ("limit", listing(*({"path": path, "size": 2**63} for path in "yz"))),
    "repeated": ("ok", {"anchor1.origin_files": pick(0, 1, 2, 2)}),
    "with-longest-path": ("ok", listing({"path": "/".join(["a" * 204] * 5)})),
    "with-too-long-path": ("limit malformed", listing({"path": "/".join(["a" * 204] * 5) + "a"})),
    **{
        f"with-path-{number}": ("malformed", listing({"path": path}))
        for number, path in enumerate(["", "/a", "a/", "a//b", "./a", "a/../b", "..", "a\0", "a/.PulsePack"])
    },
}


def with_many_files(trial: Trial, count: int, words: str) -> None:
    checking(trial, words, listing(*({"path": f"{number:x}"} for number in range(count - len(BASE)))))


def onto_origin(trial: Trial, words: str, fields: Json) -> None:
    edits = {"chain.write_features": ["origin"], "chain.origin": hub_lender().origin | fields}
    with_hub(trial, onto_small_store("", words, edits), hub_lender(), never)


def onto_fork(trial: Trial) -> None:
    case = publish_case("", "ok", {30: small(3)}, fork_store(hub_lender()), audit_only=True)
    with_hub(trial, case, hub_lender())


# A name, ids, the description, and what plays the case.
Row = tuple[str, str, str, Callable[[Trial], None]]


def hub_rules() -> Iterator[Row]:
    for name, fields in BAD_ORIGINS.items():
        edits = {"anchor1.origin": hub_lender().origin | fields}
        yield (
            name,
            "ORG-5",
            f"An origin on the hub has {fields}.",
            partial(checking, outcomes="malformed", edits=edits),
        )
    for name, repository in GOOD_REPOSITORIES.items():
        about = f"A repository's name is valid: {name.replace('-', ' ')}."
        yield (
            f"location-{name}",
            "ORG-5 ORG-10",
            about,
            partial(from_repository, lender=hub_lender(repository=repository)),
        )
    lender = replace(hub_lender(), origin=parent().origin | hub_lender().origin | {"pin": "!"})
    about = "An origin on the hub also has the fields of one in a store, and an invalid pin."
    yield "other-fields", "ORG-5", about, partial(from_repository, lender=lender)
    for name, (words, edits) in FILE_LISTS.items():
        about = f"The origin's files are on one side of a rule: {name.replace('-', ' ')}."
        yield f"files-{name}", "ORG-9", about, partial(checking, outcomes=words, edits=edits)
    for count, words in (2**16, "ok"), (2**16 + 1, "limit"):
        yield (
            f"{count}-files",
            "LIM-1 LIM-2",
            f"An origin has {count} files.",
            partial(with_many_files, count=count, words=words),
        )
    sample = sample_buffer(lambda _, outcomes, edits: unneeded(outcomes, edits), "anchor1")
    for name, (rule, about, style) in (defects(sample) | wild_parts(sample)).items():
        if name.startswith(("root-origin-commit", "root-origin_files")):
            words = "malformed limit" if name.endswith("count") else "malformed"
            run = partial(checking, outcomes=words, edits={"anchor1.style": style})
            yield f"buffer-{name.removeprefix('root-')}", rule, f"A part of a buffer {about}.", run


def hub_reading() -> Iterator[Row]:
    short: Tree = BASE | {"config.json": b"{}"}
    for name, ids, about, words, fault, files in [
        ("plain", "ORG-10 ORG-1", "The hub does all that it is asked.", "ok", honest, None),
        ("chunked", "ORG-10 STO-9", "The hub's replies come in chunks.", "ok", in_chunks, None),
        ("ignores-ranges", "ORG-10 STO-10", "The hub sends whole files.", "ok", ignoring_ranges, None),
        ("earlier-range", "ORG-10 STO-10", "The hub's ranges start too early.", "ok", moved(-3, 0), None),
        (
            "later-range",
            "ORG-10 STO-10",
            "The hub's ranges start too late.",
            "unavailable",
            moved(1, 0),
            None,
        ),
        (
            "invalid-range",
            "ORG-10 STO-10",
            "The hub states no valid range.",
            "unavailable",
            stating("bytes x"),
            None,
        ),
        ("gone", "ORG-4 STO-8", "The hub no longer has the commit.", "missing", honest, {}),
        ("gated", "ORG-10 STO-8", "The hub answers 401.", "denied", status(401), None),
        ("down", "ORG-10 STO-13", "The hub answers 503 for good.", "unavailable", status(503), None),
        ("other-bytes", "ORG-3", "A file on the hub has one other byte.", "corrupt", honest, OTHER),
        ("short-file", "ORG-3 STO-8", "A file on the hub ends within a block.", "corrupt", honest, short),
    ]:
        yield name, ids, about, partial(from_hub, words=words, fault=fault, files=files)
    yield "redirect", "ORG-10", "The hub sends its reader to another server.", redirected
    odd: Tree = {path: path.encode() for path in ("a b/c+d", "e?f#g", "%41%2F", "\u00e9\\;", "h/i/j")}
    far: list[Json] = [
        {"path": "empty"},
        {"path": "unread", "size": 2**45 + 2**32 + 2**16 + 2**8 + 1},
        {"path": "void"},
    ]
    for name, about, lender, fault in [
        ("odd-paths", "The paths have to be percent-encoded.", hub_lender(odd), honest),
        ("full-blocks", "A file lends three blocks.", hub_lender({"a": patterned(2 * MIB + 1)}), honest),
        ("wide-positions", "Empty files and a huge one come first.", hub_lender(before=far), honest),
        (
            "wide-offsets",
            "A block lies past 4 GiB in its file.",
            hub_lender({"a": b"far"}, lead=2**32),
            after_zeros(2**32),
        ),
    ]:
        yield name, "ORG-9 ORG-10", about, partial(from_repository, lender=lender, fault=fault)
    for count, words in (8, "ok"), (9, TOO_FAR):
        yield (
            f"row-of-{count}",
            "ORG-8",
            f"The hub is {count} origins away.",
            partial(in_row, count=count, words=words),
        )
    yield "stand-in", "ORG-14", "The hub no longer has the commit, and the store has a stand-in.", from_mirror
    yield "unneeded", "ORG-4", "No borrowed block is needed.", partial(checking, outcomes="ok", edits={})
    yield "without-commit", "ORG-6", "A location names a repository, and there is no commit.", without_commit


def hub_writing() -> Iterator[Row]:
    yield "onto-fork", "ORG-11", "A step is added to a fork of a model on the hub.", onto_fork
    for name in "commit-of-0", "commit-of-39", "location-of-three-names", "location-a-path":
        fields = BAD_ORIGINS[name]
        yield (
            f"chain-{name}",
            "ORG-5",
            f"The chain's origin has {fields}.",
            partial(onto_origin, words="malformed", fields=fields),
        )


def on_web(
    trial: Trial, words: str, fork: str, location: str, folder: str, has_secrets: bool = False
) -> None:
    """`fork` and `folder` are the paths of the two stores on the server."""
    case = from_lender("", words, lender_of(parent_store(), 1, folder, location))
    objects = {
        f"{fork}{path[5:]}".lstrip("/") if path.startswith("store/") else path: it
        for path, it in case.inputs.items()
    }
    secrets = f"Basic {b64encode(f'user:{PASSWORD}'.encode()).decode()}", {"token": TOKEN}

    def respond(request: Request) -> Reply:
        demand(request.method in ("GET", "HEAD"), f"STO-6: a reader sent a {request.method}")
        if has_secrets and (request.headers.get("Authorization"), request.query) != secrets:
            return Reply(401, headers={"WWW-Authenticate": 'Basic realm="lab"'})
        content = objects.get(request.path)
        return honest_reply(request, content if isinstance(content, bytes) else None)

    with serving(respond) as url:
        store = with_secrets(url, fork) if has_secrets else f"{url}/{fork}"
        trial.ask(case.request | {"store": store}, case.expect)


def with_secrets(url: str, path: str) -> str:
    return url.replace("//", f"//user:{PASSWORD}@") + f"/{path}?token={TOKEN}"


def on_other_server(trial: Trial, scheme: str) -> None:
    with serving(never) as url:
        lender = parent_with(location=f"{url.replace('http:', scheme)}/parent")
        play(from_lender("", "missing", lender), trial, None)


def without_secrets(request: Request, content: bytes, _: int) -> Reply:
    """The user may have a token for the hub, which is a bearer's."""
    is_clean = request.headers.get("Authorization", "Bearer").startswith("Bearer") and not request.query
    demand(is_clean, "ORG-10: the hub was sent the store's credentials")
    return honest_reply(request, content)


def keeping_secrets(trial: Trial, in_bucket: bool) -> None:
    case = from_lender("", "ok", hub_lender())
    objects = fork_store(hub_lender()).commit()
    trial.put(case.inputs)
    with hub_of(hub_lender(), without_secrets) as hub:
        if in_bucket:
            with Bucket(trial.directory / "store").serving() as fields:
                trial.ask(case.request | {"store": LOCATION} | fields | hub, case.expect)
        else:
            with serving(lambda r: honest_reply(r, objects.get(r.path.removeprefix("run/")))) as url:
                trial.ask(case.request | {"store": with_secrets(url, "run")} | hub, case.expect)


def in_bucket(trial: Trial, words: str, location: str) -> None:
    case = from_lender("", words, parent_with(location=location))
    trial.put(case.inputs)
    with Bucket(trial.directory / "store").serving() as fields:
        trial.ask(case.request | {"store": LOCATION} | fields, case.expect)


def other_servers() -> Plans:
    for name, words, fork, location, folder in [
        ("two-up", "ok", "lab/sweep/7", "../../sft", "lab/sft"),
        ("up-to-the-top", "ok", "sweep/7", "../../sft", "sft"),
        ("past-the-top", "missing", "7", "../../sft", "sft"),
        ("from-the-top", "missing", "", "../sft", "sft"),
        ("within", "ok", "", "./sft", "sft"),
        ("with-signs", "ok", "run", "../a b?c#d%41\u00e9/%2e%2e", "a b?c#d%41\u00e9/%2e%2e"),
        ("absolute", "missing", "run", "/sft", "sft"),
    ]:
        about = f"A server has the fork at /{fork} and its parent at /{folder}. The location is {location!r}."
        yield scenario(f"http/path-{name}", "ORG-6", about, on_web, words, fork, location, folder)
    about = "The server wants the fork's credentials for its parent too."
    yield scenario("http/path-with-credentials", "ORG-6", about, on_web, "ok", "run", "../sft", "sft", True)
    for name, scheme in ("url", "http:"), ("without-scheme", ""):
        about = "The location names another server, which no reader may ask."
        yield scenario(f"http/location-{name}", "ORG-6", about, on_other_server, scheme)
    for name, words, location in [
        ("beside", "ok", "../parent"),
        ("out-and-back", "missing", "../../bucket/parent"),
        ("past-the-top", "missing", "../../parent"),
    ]:
        about = f"The fork is {LOCATION}, its parent is beside it, and the location is {location!r}."
        yield scenario(f"races/bucket-{name}", "ORG-6", about, in_bucket, words, location)


def hub_and_more() -> Plans:
    """These take a reader that retries, or has stores on servers."""
    for name, fault, about in (
        ("fails", status(503, 1), "answers 503"),
        ("cuts", cut_short(1), "cuts its reply short"),
    ):
        yield scenario(
            f"http/flaky-hub-{name}",
            "ORG-10 STO-13",
            f"The hub {about} once.",
            from_hub,
            "ok unavailable",
            fault,
        )
    for profile, place in ("http", "on a web server"), ("races", "in a bucket"):
        about = f"A fork of a model on the hub is {place}, for which the reader has credentials."
        yield scenario(
            f"{profile}/credentials-and-hub", "ORG-10 STO-18", about, keeping_secrets, profile == "races"
        )


def of_the_hub(planned: Planned) -> Planned:
    return needing("origin", planned, needs_describe=True)


def cases() -> Plans:
    for profile, rows in ("http", chain(hub_rules(), hub_reading())), ("races", hub_writing()):
        for name, ids, about, run in rows:
            yield of_the_hub(scenario(f"{profile}/hub-{name}", ids, about, run))
    yield from map(of_the_hub, hub_and_more())
    yield from (needing("origin", planned) for planned in other_servers())
