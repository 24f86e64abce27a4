"""Large models whose bytes repeat the elements of a small run's step, so that they have its statistics."""

import json
import math
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path

Shapes = dict[str, tuple[int, ...]]
FULL_LAYERS = 28


def transformer(layers: int, shrink: int) -> Shapes:
    """Qwen2.5-7B. With fewer layers, the vocabulary shrinks in proportion."""
    hidden, inner, keys = 3584 // shrink, 18944 // shrink, 512 // shrink
    words = 152064 * layers // FULL_LAYERS // shrink
    layer: Shapes = {
        "input_layernorm.weight": (hidden,),
        "mlp.down_proj.weight": (hidden, inner),
        "mlp.gate_proj.weight": (inner, hidden),
        "mlp.up_proj.weight": (inner, hidden),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.o_proj.weight": (hidden, hidden),
    }
    for name, rows in (("q", hidden), ("k", keys), ("v", keys)):
        layer |= {f"self_attn.{name}_proj.bias": (rows,), f"self_attn.{name}_proj.weight": (rows, hidden)}
    return {
        "model.embed_tokens.weight": (words, hidden),
        **{f"model.layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()},
        "model.norm.weight": (hidden,),
        "lm_head.weight": (words, hidden),
    }


def one_huge_tensor(shrink: int) -> Shapes:
    return {"table": (65600 // shrink, 65536 // shrink)}


def many_tensors(shrink: int) -> Shapes:
    count = 200_000 // shrink**2
    return {f"model.layers.{i // 2000}.mlp.experts.{i % 2000}.weight": (32, 32) for i in range(count)}


def size_of(shapes: Shapes) -> int:
    return sum(2 * math.prod(shape) for shape in shapes.values())


def last_two_steps(run: Path) -> list[Path]:
    steps = [path for path in run.glob("[!.]*") if path.is_dir() or path.suffix == ".safetensors"]
    if len(steps) < 2:
        raise ValueError(f"{run} holds fewer than two checkpoints; give the folder that holds a run's steps")
    return sorted(steps, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])[-2:]


def elements_of(step: Path) -> bytes:
    """The BF16 tensors in the order of their names, cut to whole pages so that they can be mapped."""
    tensors = {}
    for file in step.glob("*.safetensors") if step.is_dir() else [step]:
        content = file.read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        for name, entry in json.loads(content[8:start]).items():
            if entry.get("dtype") == "BF16":
                begin, end = entry["data_offsets"]
                tensors[name] = content[start + begin : start + end]
    elements = b"".join(tensors[name] for name in sorted(tensors))
    if len(elements) < mmap.PAGESIZE:
        raise ValueError(f"{step} has too few BF16 weights; give a run that is saved as BF16 safetensors")
    return elements[: len(elements) - len(elements) % mmap.PAGESIZE]


class ShardedCheckpoint:
    """Safetensors files of at most `shard_size` bytes of tensors, where those fit, and their index."""

    def __init__(self, shapes: Shapes, shard_size: int) -> None:
        headers: list[dict[str, object]] = []
        sizes: list[int] = []
        for name, shape in shapes.items():
            size = 2 * math.prod(shape)
            if not sizes or sizes[-1] + size > shard_size:
                headers.append({})
                sizes.append(0)
            headers[-1][name] = {
                "dtype": "BF16",
                "shape": shape,
                "data_offsets": [sizes[-1], sizes[-1] + size],
            }
            sizes[-1] += size
        # Each file's own bytes, and how many bytes of tensors follow them.
        self.files: dict[str, tuple[bytes, int]] = {}
        places: dict[str, str] = {}
        for i, header in enumerate(headers):
            file = f"model-{i + 1:05}-of-{len(headers):05}.safetensors"
            text = json.dumps({"__metadata__": {"format": "pt"}, **header}, separators=(",", ":")).encode()
            text += b" " * (-len(text) % 8)
            self.files[file] = (len(text).to_bytes(8, "little") + text, sizes[i])
            places |= dict.fromkeys(header, file)
        index = {"metadata": {"total_size": sum(sizes)}, "weight_map": places}
        self.files["model.safetensors.index.json"] = (json.dumps(index, indent=2).encode(), 0)

    def _pieces(self, elements: bytes) -> Iterator[tuple[str, int, bytes]]:
        at = 0
        for file, (own, size) in self.files.items():
            yield file, 0, own
            offset, end = len(own), len(own) + size
            while offset < end:
                piece = elements[at : at + end - offset]
                yield file, offset, piece
                offset += len(piece)
                at = (at + len(piece)) % len(elements)

    def write(self, folder: Path, elements: bytes) -> None:
        """Overwrites in place, which needs no room for a second checkpoint."""
        folder.mkdir(exist_ok=True)
        for file, offset, piece in self._pieces(elements):
            (folder / file).touch()
            with (folder / file).open("r+b") as out:
                out.seek(offset)
                out.write(piece)
                # Sets the disk to work at once.
                os.posix_fadvise(out.fileno(), offset, len(piece), os.POSIX_FADV_DONTNEED)

    def check(self, folder: Path, elements: bytes) -> None:
        sizes = {path.name: path.stat().st_size for path in folder.glob("[!.]*")}
        if sizes != {file: len(own) + size for file, (own, size) in self.files.items()}:
            raise ValueError(f"{folder} has other files than were published")
        for file, offset, piece in self._pieces(elements):
            with (folder / file).open("rb", buffering=0) as found:
                if os.pread(found.fileno(), len(piece), offset) != piece:
                    raise ValueError(
                        f"{folder / file} differs from what was published, soon after byte {offset}"
                    )
