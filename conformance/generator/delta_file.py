"""Delta files."""

from runner.cases import Json

from .coder import Coder, chunks, with_sizes
from .edits import Editor
from .flat import flatten, inline, little
from .keys import Signer
from .model import (
    block_count,
    blocks_of,
    checksum_of_blocks,
    digests_of,
    is_cut,
    item_digests,
    items_of,
    sha256,
    u64,
)
from .objects import header, list_pages

BEGIN, BASE_FILES, FILES, TENSORS, SPANS, RUN, END = range(1, 8)


def run_payload(blocks: list[Json]) -> bytes:
    entries = [inline("CodedBlock", block) for block in with_sizes(blocks)]
    return b"".join([u64(len(blocks)), *entries, *(block["payload"] for block in blocks)])


def frames_of(base: Json, target: Json, coder: Coder, edit: Editor) -> list[Json]:
    """Stages: plan, begin, end, and the pages base_files, files and tensors."""
    plan = edit("plan", coder.plan(base, target))
    names = {"read_features": ["delta-segments"]} if any(map(is_cut, base["files"] + target["files"])) else {}
    begin = edit("begin", {"base_block_count": block_count(items_of(base))} | names)
    coded = {block["block"] for block in plan["blocks"]}
    kept = checksum_of_blocks([block.data for block in blocks_of(target) if block.number not in coded])
    end = edit("end", {**digests_of(target, item_digests(target)), "kept_checksum": kept})
    tensors = [] if begin.get("same_tensors") else target["tensors"]
    payloads = {
        BEGIN: [flatten("DeltaBegin", begin, coder.style)],
        BASE_FILES: list_pages("FilePage", "base_files", base["files"], coder, edit),
        FILES: list_pages("FilePage", "files", target["files"], coder, edit),
        TENSORS: list_pages("TensorPage", "tensors", tensors, coder, edit),
        SPANS: [
            b"".join(inline("Span", s) for s in part) for part in chunks(plan["spans"], coder.page_entries)
        ],
        RUN: [run_payload(blocks) for blocks in chunks(plan["blocks"], coder.run_blocks)],
        END: [flatten("DeltaEnd", end, coder.style)],
    }
    return [{"type": kind, "payload": payload} for kind in payloads for payload in payloads[kind]]


def delta_file(base: Json, target: Json, coder: Coder, edit: Editor, signer: Signer | None = None) -> bytes:
    """Stages: those of frames_of, preamble, frames and delta.

    A frame may be given its own "size", "hash", "label" or "signer".
    """
    parts = [edit("preamble", header("DeltaFile") + (signer.public if signer else bytes(32)))]
    previous = sha256(parts[0])
    for frame in edit("frames", frames_of(base, target, coder, edit)):
        content = (
            little(frame["type"], 4) + little(frame.get("size", len(frame["payload"])), 4) + frame["payload"]
        )
        previous = sha256(previous + content)
        parts += [content, frame.get("hash", previous)]
        if signer:
            label = frame.get("label", b"pulsepack 1 delta file\0")
            parts.append(frame.get("signer", signer).sign(label + previous))
    return bytes(edit("delta", b"".join(parts)))
