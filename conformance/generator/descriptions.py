"""The sentence that says what a stored case tests."""

import re
from functools import cache
from pathlib import Path


@cache
def sentences() -> dict[str, str]:
    lines = (Path(__file__).parent / "suites" / "descriptions.txt").read_text("utf-8").splitlines()
    pairs = (line.partition(" ")[::2] for line in lines if line and not line.startswith("#"))
    return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


@cache
def expression(pattern: str) -> re.Pattern[str]:
    return re.compile("(?:.*/)?" + pattern.replace("*", "(.*)"))


def pattern_for(name: str) -> str:
    patterns = (pattern for pattern in sentences() if expression(pattern).fullmatch(name))
    found = next(patterns, None)
    assert found, f"suites/descriptions.txt has no line for {name}"
    return found


def description_of(name: str) -> str:
    pattern = pattern_for(name)
    match = expression(pattern).fullmatch(name)
    assert match
    return sentences()[pattern].replace("{}", "".join(match.groups()).replace("-", " "))
