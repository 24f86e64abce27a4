"""Headers, and objects whose body is a FlatBuffer."""

from runner.cases import Json

from .coder import Coder, chunks
from .edits import Editor
from .flat import flatten, little

KINDS = ["Chain", "ChainPage", "Manifest", "FilePage", "TensorPage", "DigestPage", "Anchor", "Delta"]
KINDS += ["PackIndex", "Pack", "DeltaFile", "Contribution", "Round", "Snapshot"]
PAGE_FIELDS = {"FilePage": "files", "TensorPage": "tensors", "DigestPage": "items"}


def header(kind: str) -> bytes:
    return b"\x89PPK\r\n\x1a\n" + little(KINDS.index(kind) + 1, 2) + little(1, 2) + bytes(4)


def flat_object(kind: str, stage: str, value: Json, coder: Coder, edit: Editor) -> bytes:
    """Stages: STAGE for the value, and STAGE_bytes for the object."""
    body = flatten("Edge" if kind in ("Anchor", "Delta") else kind, edit(stage, value), coder.style)
    return bytes(edit(f"{stage}_bytes", header(kind) + body))


def list_pages(kind: str, stage: str, entries: list[Json], coder: Coder, edit: Editor) -> list[bytes]:
    """Stages: STAGE_cuts for the entries of all pages, and those of flat_object for each page."""
    cuts = edit(f"{stage}_cuts", chunks(entries, coder.page_entries))
    return [flat_object(kind, stage, {PAGE_FIELDS[kind]: part}, coder, edit) for part in cuts]
