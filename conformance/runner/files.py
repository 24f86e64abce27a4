"""The files of a case: writing its inputs, and comparing what an adapter left."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

PIECE = 1 << 20
ZEROS = bytes(PIECE)


@dataclass(frozen=True)
class Pieces:
    """A file too large to hold. Its pieces may be one object many times, and those of zeros become holes."""

    pieces: Sequence[bytes]


@dataclass(frozen=True)
class Link:
    """A symbolic link. A target that starts with `/` counts from the case's directory."""

    target: str


# Files by relative path. None is an empty directory.
Tree = dict[str, bytes | None]
Entry = bytes | Pieces | Link | None


def pieces_of(content: bytes | Pieces) -> Iterator[bytes]:
    for whole in content.pieces if isinstance(content, Pieces) else [content]:
        yield from (whole[start : start + PIECE] for start in range(0, len(whole), PIECE))


def leaves(path: Path) -> Iterator[Path]:
    """All that is at or below `path`, but for the directories that hold something."""
    children = sorted(path.iterdir()) if path.is_dir() and not path.is_symlink() else []
    for child in children:
        yield from leaves(child)
    if not children and (path.is_symlink() or path.exists()):
        yield path


def link_text(link: Link, directory: Path) -> str:
    return f"{directory}{link.target}" if link.target.startswith("/") else link.target


def write_tree(tree: Mapping[str, Entry], directory: Path) -> None:
    # Paths are strings here and below, since pathlib takes longer than the system does for a small file.
    made = set()
    for name, content in tree.items():
        path = os.path.join(directory, name)
        if (folder := path if content is None else os.path.dirname(path)) not in made:
            os.makedirs(folder, exist_ok=True)
            made.add(folder)
        if isinstance(content, Link):
            os.symlink(link_text(content, directory), path)
        elif content is not None:
            with open(path, "wb") as file:
                piece = b""
                for piece in pieces_of(content):
                    file.seek(PIECE, os.SEEK_CUR) if piece == ZEROS else file.write(piece)
                if piece == ZEROS:
                    file.truncate()


def read_tree(directory: Path) -> Tree:
    paths = (path for path in leaves(directory) if path != directory)
    return {p.relative_to(directory).as_posix(): None if p.is_dir() else p.read_bytes() for p in paths}


def fingerprint(content: bytes | None) -> str:
    return "directory" if content is None else hashlib.sha256(content).hexdigest()


def fingerprint_at(path: Path) -> str:
    if path.is_symlink() or not (path.is_dir() or path.is_file()):
        return "neither a file nor a directory" if os.path.lexists(path) else "absent"
    if path.is_dir():
        return "directory"
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def skip_hole(file: FileIO, size: int) -> bool:
    """Whether the next piece is a hole. To read one would fill the system's cache with zeros."""
    start = file.tell()
    try:
        data = os.lseek(file.fileno(), start, os.SEEK_DATA)
    except OSError as error:
        data = size if error.errno == errno.ENXIO else start
    is_hole = data - start >= PIECE
    file.seek(start + PIECE * is_hole)
    return is_hole


def first_difference(path: Path | str, wanted: bytes | Pieces) -> str | None:
    """Words that follow the file's name, or None if it holds just those bytes."""
    try:
        status = os.lstat(path)
    except OSError:
        status = None
    if not status or not stat.S_ISREG(status.st_mode):
        return f"is {fingerprint_at(Path(path))}, and should be a file"
    offset, size, wanted_size = 0, status.st_size, sum(map(len, pieces_of(wanted)))
    with FileIO(path) as file:
        for piece in pieces_of(wanted):
            if not (piece == ZEROS and skip_hole(file, size)) and (found := file.read(len(piece))) != piece:
                pairs = enumerate(zip(found, piece, strict=False))
                offset += next((i for i, (a, b) in pairs if a != b), len(found))
                break
            offset += len(piece)
    if offset == size == wanted_size:
        return None
    if size == wanted_size:
        return f"has the right size, {size} bytes, but a wrong byte at offset {offset}"
    return f"has {size} bytes and should have {wanted_size}; the first difference is at offset {offset}"


def holds(directory: Path, name: str, content: Entry) -> bool:
    path = os.path.join(directory, name)
    if isinstance(content, Link):
        return os.path.islink(path) and os.readlink(path) == link_text(content, directory)
    if content is None:
        return fingerprint_at(Path(path)) == "directory"
    return not first_difference(path, content)
