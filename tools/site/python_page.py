"""Prints docs/reference/python.md, from the package's source. It fails if a public call has no docstring."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

SOURCE = Path(__file__).resolve().parents[2] / "reference" / "python"
MODULES = ("distributed", "dcp", "transformers", "trl", "engines", "obstore", "loco", "loco.torch")
LONGEST_LINE = 90
DCP_HOOK = re.compile("validate_|reset|set_up_|prepare_|read_|write_|finish")

INTRODUCTION = """<!-- tools/build-site writes this page from the package's docstrings. -->

# Python API

[Tensors in memory](tensors.md) says how the package treats weights. Hashes are in hex, and sizes in bytes.
The signatures use these names:

| Name | Stands for |
|---|---|
| `Store` | a directory, [a URL](stores.md) or an [`ObjectStore`](#objectstore) |
| `StrPath` | a path, as text or as a `Path` |
| `StepName` | a step's number, a tag, or `"latest"`; `None` is the head |
| `Tensors` | a mapping from names to tensors of NumPy, PyTorch or [others](gpus.md#other-frameworks) |
| `Weights` | `Tensors`, or a `torch.nn.Module` |"""


def text_of(member: Any) -> str:
    """Lines such as `base: a checkpoint` describe arguments, and become a list."""
    if member.docstring is None:
        raise SystemExit(f"{member.path} has no docstring")
    text = re.sub(r"\s*See docs/[\w/]+\.md\.", "", member.docstring.value)
    text = re.sub(r"(?m)^([a-z_]+(?:, [a-z_]+)*): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^ {4}", "  ", text)


def signature_of(name: str, function: Any) -> str:
    parts: list[str] = []
    for parameter in function.parameters:
        if parameter.name == "self":
            continue
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = f" = {parameter.default}" if parameter.default is not None and not stars else ""
        parts.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    result = "" if function.name == "__init__" else f" -> {function.returns}"
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) > LONGEST_LINE:
        line = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"
    return f"```python\n{line}\n```"


def describe_attribute(attribute: Any) -> str:
    kind = f" (`{attribute.annotation}`)" if attribute.annotation else ""
    text = f": {' '.join(text_of(attribute).split())}" if attribute.docstring else ""
    return f"- `{attribute.name}`{kind}{text}"


def describe_class(kind: Any) -> Iterator[str]:
    constructor = kind.members.get("__init__")
    # Users never make an object whose constructor takes a part of the extension.
    is_made = constructor and not any("_core" in str(it.annotation) for it in constructor.parameters)
    if is_made:
        yield signature_of(kind.name, constructor)
    yield text_of(kind)
    # ObjectStore describes the adapter's members, and only the Trainer calls a callback's hooks.
    if kind.name == "Obstore":
        return
    members = [it for name, it in kind.all_members.items() if not name.startswith(("_", "on_"))]
    members = [
        it for it in members if not (kind.module.path.startswith("pulsepack.dcp") and DCP_HOOK.match(it.name))
    ]
    shown = {it.name for it in constructor.parameters} if is_made else set()
    attributes = [it for it in members if it.is_attribute and (it.docstring or it.name not in shown)]
    if attributes:
        yield "Attributes:\n\n" + "\n".join(map(describe_attribute, attributes))
    for method in members:
        if method.is_function:
            yield from (f"#### {kind.name}.{method.name}", signature_of(method.name, method), text_of(method))


def rank_of(member: Any) -> int:
    """The classes that do the work come first, then the functions, and then the records."""
    if not member.is_class:
        return 1
    is_record = "dataclass" in member.labels or member.bases
    return 2 if is_record and not member.name.endswith(("Publisher", "Reader", "Writer")) else 0


def describe_module(module: Any) -> Iterator[str]:
    yield from (f"## {module.path}", text_of(module))
    errors = []
    for name in sorted(module.exports, key=lambda name: (rank_of(module[name]), name)):
        member = module[name]
        if name.endswith("Error"):
            errors.append(f"| `{name}` | {text_of(member)} |")
        elif member.is_class:
            yield from (f"### {name}", *describe_class(member))
        elif member.is_function:
            yield from (f"### {name}", signature_of(name, member), text_of(member))
        elif member.is_attribute:
            yield from (f"### {name}", text_of(member))
    if errors:
        yield from ("### Exceptions", "\n".join(["| Exception | Raised when |", "|---|---|", *errors]))


def main() -> None:
    package: Any = griffe.load("pulsepack", search_paths=[SOURCE], allow_inspection=False)
    modules = [package, *(package[name] for name in MODULES)]
    print(INTRODUCTION, *(part for module in modules for part in describe_module(module)), sep="\n\n")


if __name__ == "__main__":
    main()
