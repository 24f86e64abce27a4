"""Puts the licence of everything in an unpacked wheel into it: wheel_licences.py WHEEL CONDA_PREFIX NANOBIND

It fails for a bundled library whose licence it cannot find.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

# The packages whose code is compiled into ours. GCC's runtime libraries share one licence.
COMPILED_IN = ["cli11", "cuda-cccl", "flatbuffers", "gcc", "highway", "nlohmann_json", "re2", "xxhash"]


def licences_of(name: str, packages: dict[str, Any], prefix: Path) -> list[Path]:
    folders = [prefix / "share" / "licenses" / name]
    if name in packages:
        folders.append(Path(packages[name]["extracted_package_dir"], "info", "licenses"))
    return [path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()]


def package_of(library: Path, packages: dict[str, Any]) -> str:
    # auditwheel adds a hash to each name.
    stem = re.sub(r"-[0-9a-f]{8}\.so.*", ".so", library.name)
    if stem == "libcurl.so":
        return "curl"
    for name, package in packages.items():
        if any(file.startswith(f"lib/{stem}.") for file in package["files"]):
            return name
    sys.exit(f"the wheel has {library.name}, which is of no package that is known")


def main() -> None:
    wheel, prefix, nanobind = map(Path, sys.argv[1:])
    records = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json"))
    packages = {record["name"]: record for record in records}
    names = {*COMPILED_IN, *(package_of(library, packages) for library in wheel.glob("*.libs/*"))}
    licences = {name: licences_of(name, packages, prefix) for name in names}
    licences["nanobind"] = [path for path in nanobind.rglob("LICENSE*") if path.is_file()]
    (metadata,) = wheel.glob("*.dist-info")
    for name, files in licences.items():
        if not files:
            sys.exit(f"the wheel has code of {name}, but no licence of that was found")
        (folder := metadata / "licenses" / name).mkdir(parents=True)
        for number, file in enumerate(files):
            shutil.copyfile(file, folder / (file.name if len(files) == 1 else f"{number}-{file.name}"))
    print(f"The wheel has the licences of: {', '.join(sorted(licences))}", file=sys.stderr)


if __name__ == "__main__":
    main()
