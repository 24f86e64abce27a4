"""Writes the static cases as plain files with an index. export.md describes them."""

import hashlib
import json
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from .cases import Case, Json, Listing, UsageError
from .files import ZEROS, Entry, Link, Pieces, fingerprint, pieces_of, write_tree
from .options import Options
from .progress import Progress
from .reports import printable, scope_of
from .selection import Omission, Selection, counted

INDEX = "index.json"
LARGEST_PLAIN_FILE, LONGEST_PLAIN_PATH = 2 << 20, 160
# Without capitals, no two names are one file. The others mean something to Windows, Go or Cargo.
PLAIN_NAME = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$)|(vendor|go\.mod|cargo\.toml)$)[a-z0-9_][a-z0-9_.-]{0,98}(?<!\.)"
)
OWN_FILES = {
    "LICENSE": b"The files in this folder are dedicated to the public domain under CC0 1.0 Universal:\n"
    b"https://creativecommons.org/publicdomain/zero/1.0/legalcode\n\nSPDX-License-Identifier: CC0-1.0\n",
    # So that git neither converts, filters nor ignores a file, whatever the repository around them says.
    ".gitattributes": b"* -text -filter -ident -working-tree-encoding\n",
    ".gitignore": b"!*\n",
}


def is_plain(path: str, entry: Entry) -> bool:
    """Whether it survives git, archives and every file system as it is."""
    is_small_file = isinstance(entry, bytes) and len(entry) <= LARGEST_PLAIN_FILE
    return (
        is_small_file and len(path) <= LONGEST_PLAIN_PATH and all(map(PLAIN_NAME.fullmatch, path.split("/")))
    )


def recipe_for(entry: Entry, root: Path) -> Json:
    if entry is None:
        return {"kind": "directory"}
    if isinstance(entry, Link):
        return {"kind": "link", "target": entry.target}
    pieces, size = [], 0
    for piece in pieces_of(entry):
        if not ZEROS.startswith(piece):
            file = f"pieces/{fingerprint(piece)}"
            if not (root / file).exists():
                write_tree({file: piece}, root)
            pieces.append({"offset": size, "file": file})
        size += len(piece)
    return {"kind": "file", "size": size, "pieces": pieces}


def hash_of(content: object) -> str:
    """For the results that a case holds in place of their hashes."""
    if not isinstance(content, Pieces):
        raise TypeError(f"JSON has no form for a {type(content).__name__}")
    digest = hashlib.sha256()
    for piece in content.pieces:
        digest.update(piece)
    return digest.hexdigest()


def export_case(name: str, listing: Listing, case: Case, root: Path) -> Json:
    folder = f"cases/{name}"
    plain = {path: entry for path, entry in case.inputs.items() if is_plain(f"{folder}/{path}", entry)}
    write_tree(plain, root / folder)
    others = [{"path": path, **recipe_for(it, root)} for path, it in case.inputs.items() if path not in plain]
    return {
        "name": name,
        "description": case.description,
        "requirements": case.requirements,
        "profile": listing.profile,
        "features": sorted(listing.features),
        "if_lacking": listing.if_lacking.value if listing.features else None,
        "directory": folder if plain else None,
        "other_inputs": others,
        "request": case.request,
        "expect": case.expect,
        "then": case.then,
    }


def write_export(root: Path, options: Options, selection: Selection) -> None:
    entries = {}
    with closing(Progress(len(selection.names), sys.stderr)) as progress:
        for name in selection.names:
            progress.show([name])
            if isinstance(case := selection.catalog[name].make(), Case):
                entries[name] = export_case(name, selection.catalog[name], case, root)
            progress.done += 1
    why = ", for which the runner has to send several requests, serve files or change them"
    selection.leave_out(lambda name: name not in entries, "scenario", why)
    selection.require_cases()
    if any(entry["request"]["operation"] in ("diff", "publish") for entry in entries.values()):
        text = "the audit of what diff and publish write, which only the runner can make"
        selection.omissions.append(Omission("audit", text, None))
    index = {"export_version": 1, "license": "CC0-1.0", **scope_of(options, selection)}
    index |= {"left_out": [it.as_json() for it in selection.omissions], "cases": list(entries.values())}
    write_tree({**OWN_FILES, INDEX: json.dumps(index, indent=1, default=hash_of).encode() + b"\n"}, root)


def export(directory: Path, options: Options, selection: Selection) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} exists, and is no empty directory; remove it, or export to another")
    directory.mkdir(parents=True, exist_ok=True)
    # An export that fails, as on a full disk, takes its files with it.
    with tempfile.TemporaryDirectory(prefix="partial-", dir=directory) as scratch:
        write_export(Path(scratch), options, selection)
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == INDEX):
            path.rename(directory / path.name)
    for omission in selection.omissions:
        print(f"not exported: {printable(omission.text)}")
    print(printable(f"{directory / INDEX} lists {counted(len(selection.names), 'case')}"))
