"""The requirements of the specification, by id."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from .cases import CONFORMANCE

ID = r"\b[A-Z]{3,4}-\d+\b"


class Rule(NamedTuple):
    page: str
    text: str


def paragraphs() -> Iterator[tuple[str, str]]:
    """Each with its page. A list item that is not indented is a paragraph of its own."""
    for page in sorted((CONFORMANCE.parent / "spec").glob("*.md")):
        for text in re.split(r"\n\n(?! )|\n(?=- )", page.read_text("utf-8")):
            yield f"spec/{page.name}", text.removeprefix("- ")


@cache
def rules() -> dict[str, Rule]:
    found = {}
    for page, paragraph in paragraphs():
        if match := re.match(rf"\*\*\[({ID})\]\*\*(.*)", paragraph, re.DOTALL):
            without_links = re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", match[2])
            found[match[1]] = Rule(page, " ".join(without_links.split()))
    return found
