"""An origin on the hub: "On the hub" in spec/origins.md."""

import re
from urllib.parse import quote

from ..errors import Refusal, limit, require
from ..flatbuffers import Table
from ..model import check_path

CLASS_OF_STATUS = {401: "denied", 403: "denied", 404: "missing", 410: "missing", 416: "corrupt"}  # STO-8


def check_origin(origin: Table) -> None:
    require(re.fullmatch("[0-9a-f]{40}", origin.commit), "ORG-5: a commit is not 40 hexadecimal digits")
    scheme, _, repository = origin.location.partition("://")
    names = repository.split("/")
    require(scheme == "hf" and len(names) <= 2, f"ORG-5: {origin.location!r} is no repository")
    for name in names:
        require(re.fullmatch("[A-Za-z0-9._-]+", name) and name[0] != ".", f"ORG-5: {name!r} is no name")


def place_of(entry: Table, files: list[Table]) -> tuple[str, int]:
    """The path of a block's file, and its offset there."""
    offset = entry.position
    for file in files:
        if offset < file.size:
            require(offset + entry.size <= file.size, f"ORG-9: block {entry.block} ends after its file")
            return file.path, offset
        offset -= file.size
    raise Refusal("malformed", f"ORG-9: block {entry.block} is in no file")


def check_files(root: Table) -> None:
    limit(len(root.origin_files), 2**16, "the number of an origin's files")
    limit(sum(file.size for file in root.origin_files), 2**46, "ORG-9: the size of an origin's files")
    for file in root.origin_files:
        check_path(file.path)
    for entry in root.borrowed:
        place_of(entry, root.origin_files)


def read_block(endpoint: str | None, root: Table, entry: Table) -> bytes:
    """ORG-10. It has no default endpoint, so that no test can reach the real hub."""
    # These take longer to import than all of minipack.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import ProxyHandler, Request, build_opener

    require(endpoint, "ORG-4: no hub is given", "missing")
    path, offset = place_of(entry, root.origin_files)
    repository = root.origin.location.removeprefix("hf://")
    url = f"{endpoint}/{repository}/resolve/{root.origin.commit}/{quote(path)}"
    request = Request(url, headers={"Range": f"bytes={offset}-{offset + entry.size - 1}"})
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
            stated = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", "bytes 0-"))
            start = int(stated[1]) if stated else offset + 1
            require(start <= offset, f"STO-10: the hub sends another part of {path!r}", "unavailable")
            return bytes(response.read(offset - start + entry.size)[offset - start :])
    except HTTPError as error:
        raise Refusal(CLASS_OF_STATUS.get(error.code, "unavailable"), f"STO-8: {path!r}: {error}") from error
    except (OSError, HTTPException) as error:
        raise Refusal("unavailable", f"STO-13: {path!r}: {error}") from error
