"""Names for records. A writer carries them over with the rest of the chain (FEA-8)."""

import re

from ..chain import Chain
from ..errors import Refusal, limit, require
from ..flatbuffers import Table


def check_tags(tags: list[Table]) -> None:
    limit(len(tags), 4096, "FEA-7: the number of tags")
    previous = None
    for name in (tag.name for tag in tags):
        is_spelled_right = re.fullmatch("[A-Za-z][A-Za-z0-9._-]*", name)
        require(is_spelled_right and len(name) <= 128 and name != "latest", f"FEA-7: {name!r} is no tag")
        require(previous is None or previous < name, "FEA-7: the tags do not ascend")
        previous = name


def select(chain: Chain, name: str) -> Table:
    check_tags(chain.body.tags)
    for tag in chain.body.tags:
        if tag.name == name:
            if record := chain.with_serial(tag.serial):
                return record
            raise Refusal("malformed", f"FEA-14: the tag {name!r} has no record")
    raise Refusal("not_found", f"FEA-13: there is no tag {name!r}")


def check_for_writing(chain: Chain) -> None:
    check_tags(chain.body.tags)
    for tag in chain.body.tags:
        require(tag.serial <= chain.head.serial, f"FEA-14: a later step would get the tag {tag.name!r}")
