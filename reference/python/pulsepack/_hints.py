"""The library's hints, in the names of this package."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import NamedTuple


class Hint(NamedTuple):
    """One way out of an error or a notice."""

    advice: str
    """Such as "give_key" or "single_writer"."""
    subject: str = ""
    """The step, glob or path that the advice is about, if it needs one."""


# Braces take the hint's subject. What only the command line can do is named as a command.
WORDS = {
    "make_key": "make a pair with pulsepack.keygen(name)",
    "give_key": "pass the current key as key=",
    "omit_key": "leave out key=, or publish to a new store",
    "give_trust": "pass trust= to be sure of it",
    "single_writer": "pass single_writer=True if only one ever runs",
    "list_steps": "pulsepack.log() lists the steps",
    "list_tags": "pulsepack.tags() lists the tags",
    "give_step": "pass step=",
    "give_higher_step": "choose a higher step=",
    "give_step_pattern": "say where the steps are with step_pattern=",
    "publish_alone": "archive it by itself with step=",
    "insert": "give it to archive() with step= to add it before the later steps",
    "same_run": "pass same_run=True if it is this run",
    "publish_with_rewind": "pass rewind=True to abandon the steps from {} on",
    "publish_alone_with_rewind": (
        "if it is whole and the later steps are to be abandoned, archive it by itself with rewind=True"
    ),
    "rewind": "pulsepack.rewind() makes it the head",
    "undo_rewind": "the command `pulsepack rewind` undoes that, given the manifest {}",
    "restore_abandoned": "the command `pulsepack restore` still gives it, by the manifest {}",
    "exclude": "leave it out with archive(exclude=...)",
    "exclude_absent": "archive(exclude={}) goes on without it",
    "include": "archive(include={}) takes that back",
    "opaque": "archive(opaque={}) stores it unchecked",
    "follow_links": "take it in with archive(follow_links=True)",
    "give_base": "give step {} as the base, or none",
    "skip_pruned": "to get the rest, name what is gone in restore(exclude=...)",
    "move_away": "move it away",
    "exclude_from_pull": "name another dir=",
    "restore_files": "use pulsepack.restore()",
    "patch_files": "use the command `pulsepack patch`",
    "pull_in_place": "use Follower(dir=...) to update one in place",
    "pull_again": "let its follower prepare again",
    "other_directory": "name another dir=",
    "overwrite": "remove the files in it",
    "start_over": "to follow this chain all the same, make one Follower(start_over=True) for {}",
    "verify_and_repair": "see pulsepack.verify(deep=True) and the command `pulsepack repair`",
    "repair_lost_store": "see the command `pulsepack repair` if it had one",
    "repair_from_mirror": "mend it from a mirror with the command `pulsepack repair`",
    "recover_chain": "have `pulsepack repair` build a new chain",
    "omit_recover_chain": "repair it without a new chain",
    "accept_older_chain": "have `pulsepack repair` give up the later commits",
    "verify_against": "pulsepack.verify(step=..., against=...) shows how it differs from one",
    "give_encoding": "give the encoding that it was published with",
    "copy_store": "pulsepack.copy() makes a new one",
    "drop_kept_steps": "give those steps up with pulsepack.copy(delete=True)",
    "delete_tag": "remove the tag {} with pulsepack.untag() when your own tags are set",
    "mend_tag": "remove the tag {} with pulsepack.untag(), or move it with pulsepack.tag()",
    "give_retention": "say what to keep with a Retention, such as Retention(keep_steps=100)",
    "drop_milestones": "Retention(drop_milestones=True) gives them up",
    "sweep_orphans": "the command `pulsepack prune` can sweep the orphans",
    "give_origin": "say where the origin is with Options(origin=...)",
    "give_origin_copy": "give a local copy of its weights in that way, or as base=",
    "give_origin_key": "pass that store's key as origin_key=",
    "origin_unprotected": "pass origin_unprotected=True if nobody will prune that step",
    "omit_origin": "leave out origin=",
    "detach": "pulsepack.detach() makes a fork stand alone",
    "detach_from_copy": "store a local copy of its weights with pulsepack.detach(base=...)",
    "pin_again": "pulsepack.tag() sets {} on that step again",
    # Only this package gives these.
    "give_dir": "give one that it can read as dir=",
    "allow_plain_http": "give api_key= to send it unencrypted",
    "start_server_over": "to follow this run all the same, make an EngineSync with start_over=True",
}

# Other calls read checkpoints too, and have no arguments for these.
_FOR_ARCHIVE = {"exclude", "exclude_absent", "opaque", "follow_links"}
is_archiving = ContextVar("is_archiving", default=False)


def usable_hints(pairs: Iterable[tuple[str, str]]) -> tuple[Hint, ...]:
    return tuple(Hint(*pair) for pair in pairs if is_archiving.get() or pair[0] not in _FOR_ARCHIVE)


def with_hints(text: str, hints: Sequence[Hint]) -> str:
    ways_out = ", or ".join(WORDS[hint.advice].format(hint.subject) for hint in hints)
    return f"{text}; {ways_out}" if ways_out else text
