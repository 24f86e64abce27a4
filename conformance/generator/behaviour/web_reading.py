"""Reading a store from a web server that falls short as real ones do."""

import datetime
import gzip
import ipaddress
import ssl
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from runner.files import Tree
from runner.trial import Trial, demand

from ..casework import (
    answers,
    follow_answers,
    follow_request,
    history,
    restore_case,
    restore_request,
    small_store,
    under,
)
from ..coder import Coder
from ..edits import Edits, cut
from ..model import MIB
from ..planning import Plans
from ..samples import patterned, small
from .dressing import new_store
from .scenarios import scenario
from .web_server import Reply, Request, honest_reply, part_of, serving, wanted_range

# Makes the reply from a request, the object, and how often that was asked for before.
Fault = Callable[[Request, bytes, int], Reply]
PASSWORD, TOKEN = "pa55w0rd", "t0k3n"


def key_of(request: Request) -> str:
    demand(request.method in ("GET", "HEAD"), f"STO-6: a reader sent a {request.method}")
    return request.path.removeprefix("run/")


def restoring(trial: Trial, words: str, fault: Fault, part: str = "", edits: Edits | None = None) -> None:
    """`fault` makes the replies for the keys that have `part`. A dropped file calls for ranges."""
    store = new_store(edits, Coder(run_blocks=1, stored_pages=True))
    for step in 1, 2:
        store.add(step, small(step) | {"a": patterned(3 * MIB), "b": patterned(9000, step)})
        store.records[step]["dropped_files"] = [[0, 1]]
    case, tries = restore_case("STO-10", words, store), Counter[str]()

    def respond(request: Request) -> Reply:
        key = key_of(request)
        if key == "pages/00000000-00000001.kept":  # a mirror might have the dropped file
            return honest_reply(request, None)
        content = case.inputs.get(f"store/{key}")
        demand(isinstance(content, bytes) and "?" not in key, f"STO-1: the reader asked for {key!r}")
        assert isinstance(content, bytes)
        tries[key] += 1
        return fault(request, content, tries[key] - 1) if part in key else honest_reply(request, content)

    with serving(respond) as url:
        trial.ask(case.request | {"store": f"{url}/run"}, case.expect)


def honest(request: Request, content: bytes, _: int = 0) -> Reply:
    return honest_reply(request, content)


def status(code: int, times: int = 10**9) -> Fault:
    return lambda request, content, tries: (
        Reply(code, b"<html>No.</html>") if tries < times else honest(request, content)
    )


def moved(start: int, stop: int) -> Fault:
    """Sends another range than was asked for, and says so."""

    def reply(request: Request, content: bytes, _: int) -> Reply:
        part = wanted_range(request, len(content)) or range(len(content))
        first = min(max(part.start + start, 0), len(content) - 1)
        return part_of(content, range(first, min(max(part.stop + stop, first + 1), len(content))))

    return reply


def stating(place: str) -> Fault:
    def reply(request: Request, content: bytes, _: int) -> Reply:
        return Reply(206, honest(request, content).body[::-1], {"Content-Range": place})

    return reply


def cut_short(times: int, at: int | None = None) -> Fault:
    def reply(request: Request, content: bytes, tries: int) -> Reply:
        whole = honest(request, content)
        return replace(whole, cut_at=len(whole.body) // 2 if at is None else at) if tries < times else whole

    return reply


def in_chunks(request: Request, content: bytes, _: int) -> Reply:
    whole = honest(request, content)
    return replace(whole, chunks=[part for part in (whole.body[:7], whole.body[7:]) if part])


def ignoring_ranges(_: Request, content: bytes, __: int) -> Reply:
    return Reply(200, content)


def cut_and_ignoring_ranges(_: Request, content: bytes, tries: int) -> Reply:
    return Reply(200, content, cut_at=None if tries else len(content) // 2)


def compressed(_: Request, content: bytes, __: int) -> Reply:
    return Reply(200, gzip.compress(content), {"Content-Encoding": "gzip"})


def endless(_: Request, content: bytes, __: int) -> Reply:
    return Reply(200, chunks=repeat(content * (MIB // len(content))))


# A name, ids, the description, the outcomes, the fault, and the part of the keys that it applies to.
FAULTS: list[tuple[str, str, str, str, Fault, str]] = [
    ("plain", "STO-10", "The server does all that it is asked.", "ok", honest, ""),
    ("chunked", "STO-9", "Replies come in chunks, without a length.", "ok", in_chunks, ""),
    (
        "ranges-ignored",
        "STO-10",
        "Every reply has the status 200 and the whole object.",
        "ok",
        ignoring_ranges,
        "",
    ),
    (
        "ranges-widened",
        "STO-10",
        "Each range starts earlier and ends later than was asked.",
        "ok",
        moved(-100, 100),
        "pack",
    ),
    (
        "ranges-shortened",
        "STO-10",
        "Each range ends early, and says so.",
        "ok unavailable",
        moved(0, -10),
        "anchor1_pack",
    ),
    (
        "ranges-start-late",
        "STO-10",
        "Each range starts a byte late, and says so.",
        "unavailable",
        moved(1, 0),
        "pack",
    ),
    (
        "range-reversed",
        "STO-10",
        "The Content-Range ends before it starts.",
        "unavailable",
        stating("bytes 9-2/99999999"),
        "pack",
    ),
    (
        "range-of-other-length",
        "STO-10",
        "The Content-Range disagrees with the length.",
        "unavailable",
        stating("bytes 0-9999999/99999999"),
        "pack",
    ),
    (
        "content-encoding",
        "STO-10",
        "Packs come gzipped, whatever was asked.",
        "unavailable",
        compressed,
        "pack",
    ),
    (
        "cut-once",
        "STO-11 STO-13",
        "The first reply for each object is cut short.",
        "ok unavailable",
        cut_short(1),
        "",
    ),
    (
        "cut-and-ranges-ignored",
        "STO-10 STO-11",
        "A cut download can only start again.",
        "ok unavailable",
        cut_and_ignoring_ranges,
        "",
    ),
    (
        "cut-always",
        "STO-13",
        "Every reply for a pack ends after its headers.",
        "unavailable",
        cut_short(10**9, 0),
        "pack",
    ),
    (
        "hangs-up",
        "STO-13",
        "The server hangs up on every request.",
        "unavailable",
        lambda *_: Reply(None),
        "",
    ),
    ("endless-chain", "STO-9", "The chain's body never ends.", "limit", endless, "chain"),
    (
        "endless-manifest",
        "STO-9",
        "The manifest is followed by more and more bytes.",
        "ok limit corrupt",
        endless,
        "manifest2",
    ),
    (
        "pack-too-short",
        "STO-8",
        "A pack ends before a range that its index places in it.",
        "corrupt",
        lambda r, c, _: honest(r, c[:99]),
        "anchor1_pack",
    ),
    *(
        (f"chain-{code}", "STO-8", f"The chain gets the status {code}.", word, status(code), "chain")
        for code, word in {
            404: "not_found",
            410: "not_found",
            401: "denied",
            403: "denied",
            500: "unavailable",
        }.items()
    ),
    *(
        (f"pack-{code}", "STO-8", f"A pack gets the status {code}.", word, status(code), "pack")
        for code, word in {
            404: "missing",
            410: "missing",
            403: "denied",
            503: "unavailable",
            429: "unavailable",
        }.items()
    ),
    *(
        (
            f"once-{code}",
            "STO-13",
            f"Each object first gets the status {code}.",
            "ok unavailable",
            status(code, 1),
            "",
        )
        for code in (408, 429, 502)
    ),
]


def behind_a_cache(trial: Trial) -> None:
    (stale, _), (objects, head) = history(1, 2)[1]

    def respond(request: Request) -> Reply:
        is_fresh = "no-cache" in request.headers.get("Cache-Control", "")
        return honest_reply(request, (objects if is_fresh else objects | stale).get(key_of(request)))

    with serving(respond) as url:
        trial.ask(
            restore_request(None, None) | {"store": f"{url}/run"}, answers("ok", lambda: under("out", head))
        )


def following(trial: Trial, order: tuple[int, int], outcome: str) -> None:
    """The store changes once the first result exists."""
    states = [history(1, 2)[1][i] for i in order]

    def respond(request: Request) -> Reply:
        objects, _ = states[(trial.directory / "out-0").exists()]
        return honest_reply(request, objects.get(key_of(request)))

    heads = [head for _, head in states][: 2 if outcome == "ok" else 1]
    with serving(respond) as url:
        trial.ask(follow_request([f"{url}/run"] * 2, None), follow_answers(outcome, heads))


def chain_changes_after_cut(trial: Trial) -> None:
    (first, _), (objects, head) = history(1, 2)[1]
    replies = [Reply(200, first["chain"] or b"", cut_at=200)]

    def respond(request: Request) -> Reply:
        return replies.pop() if replies else honest_reply(request, objects.get(key_of(request)))

    with serving(respond) as url:
        expect = answers("ok unavailable", lambda: under("out", head))
        trial.ask(restore_request(None, None) | {"store": f"{url}/run"}, expect)


def with_credentials(trial: Trial, redirects: bool) -> None:
    objects: Tree = small_store(1).commit()

    def elsewhere(request: Request) -> Reply:
        demand(
            "Authorization" not in request.headers and not request.query,
            "STO-18: credentials went to another port",
        )
        return honest_reply(request, objects.get(key_of(request)))

    with (
        serving(elsewhere) as other,
        serving(lambda r: Reply(302 if redirects else 403, headers={"Location": f"{other}/{r.path}"})) as url,
    ):
        location = url.replace("//", f"//user:{PASSWORD}@") + f"/run?token={TOKEN}"
        expect = answers("ok unavailable" if redirects else "denied", lambda: under("out", small(1)))
        reply = trial.ask(restore_request(None, None) | {"store": location}, expect)
    said = f"{reply} {trial.log}"
    demand(PASSWORD not in said and TOKEN not in said, "STO-18: a message has the URL's credentials")


def self_signed(path: Path) -> ssl.SSLContext:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=127.0.0.1"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def unknown_certificate(trial: Trial) -> None:
    objects, tls = small_store(1).commit(), self_signed(trial.directory.parent / "server.pem")
    with serving(lambda request: honest_reply(request, objects.get(key_of(request))), tls) as url:
        trial.ask(restore_request(None, None) | {"store": f"{url}/run"}, answers("unavailable", dict))


def cases() -> Plans:
    for name, ids, about, words, fault, part in FAULTS:
        yield scenario(f"http/{name}", ids, about, restoring, words, fault, part)
    edits = {"manifest2_ref.key": lambda key: f"{key}?x"}
    yield scenario(
        "http/key-with-query",
        "STO-1 OBJ-4",
        "A key would add a query to the URL.",
        restoring,
        "malformed",
        honest,
        edits=edits,
    )
    edits = {"manifest2_stored": cut(-1)}
    yield scenario(
        "http/object-too-short",
        "STO-8 OBJ-6",
        "A manifest lacks its last byte.",
        restoring,
        "corrupt",
        honest,
        edits=edits,
    )
    yield scenario(
        "http/stale-cache",
        "STO-12",
        "A cache has an old chain, and gives it unless it is told not to.",
        behind_a_cache,
    )
    yield scenario(
        "http/follows", "STO-12", "One URL has a newer chain at the second read.", following, (0, 1), "ok"
    )
    yield scenario(
        "http/goes-back",
        "STO-12 RED-8",
        "A cache gives an older chain at the second read.",
        following,
        (1, 0),
        "rollback",
    )
    about = "The reply for the chain is cut, and the chain changes before the next."
    yield scenario("http/chain-changes-after-cut", "STO-11", about, chain_changes_after_cut)
    yield scenario(
        "http/redirect",
        "STO-18",
        "A URL with credentials is redirected to another port.",
        with_credentials,
        True,
    )
    yield scenario(
        "http/refused-credentials", "STO-18", "A URL with credentials is refused.", with_credentials, False
    )
    yield scenario(
        "http/unknown-certificate",
        "STO-17",
        "The server has signed its own certificate.",
        unknown_certificate,
    )
