"""Cutting the files of a layout into segments. A store's manifest names the feature if a file is cut."""

from collections.abc import Callable, Mapping, Sequence

from runner.cases import Json

from ..model import item_hash

# The offset and the size of each segment.
Places = Sequence[tuple[int, int]]


def cut_file(file: Json, places: Places) -> Json:
    cuts = [end for offset, size in places for end in (offset, offset + size)]
    segments = [[offset, size, 2**64 - 1] for offset, size in places]
    return file | {"cuts": cuts, "segments": segments, "plain_hash": item_hash(file["data"])}


def cut_files(places: Mapping[str, Places]) -> Callable[[Json], Json]:
    """An edit for a stage such as layout1. `places` goes by path, and may have more than the layout."""

    def edit(layout: Json) -> Json:
        files = [cut_file(it, places[it["path"]]) if it["path"] in places else it for it in layout["files"]]
        return layout | {"files": files}

    return edit
