"""A file in which a writer may find tensors, and so make segments of its own. The audit checks those."""

from random import Random

from runner.files import Tree

from ..flat import little
from ..model import MIB, text, u64
from ..planning import Plans, needing, plan
from ..writer_casework import diff_case, publish_case

F16, STRING, ALIGNMENT = 1, 8, 32


def gguf(version: int) -> Tree:
    """The header grows with the version, so both tensors move. One element of each changes."""
    tensors = {name: Random(name).randbytes(size) for name, size in (("a", MIB + 64), ("b", MIB // 4))}
    header = b"GGUF" + little(3, 4) + u64(len(tensors)) + u64(1)
    header += text("general.name") + little(STRING, 4) + text("x" * 40 * version)
    data = b""
    for name, content in tensors.items():
        header += text(name) + little(1, 4) + u64(len(content) // 2) + little(F16, 4) + u64(len(data))
        data += content[:-1] + bytes([version])
    return {"model.gguf": header + bytes(-len(header) % ALIGNMENT) + data}


def cases() -> Plans:
    about = "Tensors move within a GGUF file. A writer that makes segments has to get both hashes right."
    steps = {version: gguf(version) for version in (1, 2, 3)}
    ids = "FEA-4 FEA-6 FEA-12"
    yield needing("segments", plan("writer/own-segments", about, publish_case, ids, "ok", steps))
    about = "Tensors move within a GGUF file, and a delta file cannot name `segments`."
    yield needing(
        "segments", plan("writer/none-in-delta-file", about, diff_case, "FEA-1", steps[1], steps[2])
    )
    about = "Tensors move within a GGUF file, which is all of the base and of the target."
    old, new = (steps[version]["model.gguf"] or b"" for version in (1, 2))
    yield needing("delta-segments", plan("writer/own-segments", about, diff_case, "FEA-23 FEA-24", old, new))
