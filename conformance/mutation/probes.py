"""What instrumented code calls. Each probe computes the right value, and the value under each of its faults.

With no fault planted, the probes note which faults would have changed a value. Only such a case finds them.
"""

import operator
import re
import string
from collections.abc import Callable, Collection, Iterable
from copy import copy
from functools import cache
from typing import Any

WIDTHS = (8, 16, 32)
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
OFF_BY_ONE = {"<": ["<="], "<=": ["<"], ">": [">="], ">=": [">"], "==": ["<=", ">="], "!=": ["<", ">"]}

# A place in the code, and what is wrong there.
Fault = tuple[str, str]


def is_hash(value: object) -> bool:
    return isinstance(value, bytes) and len(value) in (16, 32)


def half_of(value: Any, last: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(half_of(part, last) for part in value)
    return (value[len(value) // 2 :] if last else value[: len(value) // 2]) if is_hash(value) else value


@cache
def wrong_grammars(pattern: str) -> dict[str, str]:
    """The last class of characters gains each sign, and each class loses each of its parts."""
    wrong = {
        "as a prefix": f"{pattern}(?s:.*)",
        "before a line feed": f"{pattern}\n?",
        "folded": f"(?i){pattern}",
    }
    wrong |= {"or empty": f"(?:{pattern})?", "with any letter": re.sub("A-Z", r"\\w", pattern)}
    last = pattern.rindex("[") + 1
    for sign in sorted(
        set(string.punctuation + string.whitespace) - set(pattern[last : pattern.rindex("]")])
    ):
        wrong[f"with {sign!r}"] = pattern[:last] + re.escape(sign) + pattern[last:]
    for group in re.finditer(r"\[(.*?)\]", pattern):
        for part in re.compile(r"\w-\w|.").finditer(pattern, *group.span(1)):
            wrong[f"without {part[0]} at {part.start()}"] = pattern[: part.start()] + pattern[part.end() :]
    return wrong


class Probes:
    def __init__(self) -> None:
        self.planted: Fault | None = None
        self.met: set[Fault] = set()
        self.felt: set[Fault] = set()

    def choose(self, site: str, right: Any, wrong: dict[str, Any]) -> Any:
        if self.planted:
            return wrong.get(self.planted[1], right)
        for fault, value in wrong.items():
            (self.met if value == right else self.felt).add((site, fault))
        return right

    def is_idle(self, site: str) -> bool:
        return self.planted is not None and self.planted[0] != site

    def number(self, site: str, bits: int, value: Any) -> Any:
        if type(value) is not int or self.is_idle(site):
            return value
        return self.choose(site, value, {f"cut to {n} bits": value % 2**n for n in WIDTHS if n < bits})

    def compare(self, site: str, sign: str, a: Any, b: Any) -> Any:
        right = OPERATORS[sign](a, b)
        if self.is_idle(site) or not isinstance(right, bool):
            return right
        is_equality = sign in ("==", "!=")
        if is_equality and (is_hash(a) or (isinstance(a, tuple) and any(map(is_hash, a)))):
            halves = {f"{'last' if last else 'first'} half alone": last for last in (False, True)}
            wrong = {
                name: OPERATORS[sign](half_of(a, last), half_of(b, last)) for name, last in halves.items()
            }
            return self.choose(site, right, wrong)
        if is_equality and not (type(a) is type(b) is int and b):  # Nothing here is below 0.
            return right
        return self.choose(
            site, right, {f"with {other}": OPERATORS[other](a, b) for other in OFF_BY_ONE[sign]}
        )

    def compare_text(self, site: str, sign: str, a: Any, b: Any) -> Any:
        right = self.compare(site, sign, a, b)
        if not isinstance(a, str) or self.is_idle(site):
            return right
        slips = {"folded": (a.lower(), b.lower()), "by a prefix": (a[: len(b)], b[: len(a)])}
        return self.choose(site, right, {name: OPERATORS[sign](*pair) for name, pair in slips.items()})

    def member(self, site: str, value: Any, values: Collection[Any]) -> bool:
        if not isinstance(value, str) or self.is_idle(site):
            return value in values
        wrong = {
            "folded": value.lower() in [it.lower() for it in values],
            "by a prefix": any(value.startswith(it) or it.startswith(value) for it in values),
            "the first alone": value in list(values)[:1],
            "any will do": bool(values),
        }
        return bool(self.choose(site, value in values, wrong))

    def grammar(self, site: str, pattern: str, text: str) -> bool:
        right = bool(re.fullmatch(pattern, text))
        if self.is_idle(site):
            return right
        wrong = {name: bool(re.fullmatch(it, text)) for name, it in wrong_grammars(pattern).items()}
        return bool(self.choose(site, right, wrong))

    def branch(self, site: str, condition: object) -> bool:
        wrong = {"always": True, "never": False}
        return bool(condition if self.is_idle(site) else self.choose(site, bool(condition), wrong))

    def check(self, site: str, condition: object) -> object:
        return condition if self.is_idle(site) else self.choose(site, bool(condition), {"dropped": True})

    def limit(self, site: str, value: int, most: int) -> tuple[int, int]:
        if self.is_idle(site):
            return value, most
        wrong = {"dropped": False, "one too high": value > most + 1, "one too low": value >= most}
        return (most + 1 if self.choose(site, value > most, wrong) else 0), most

    def order(
        self, site: str, arrange: Callable[..., Iterable[Any]], values: Iterable[Any], **options: Any
    ) -> Any:
        values = list(values)
        right = list(arrange(values, **options))
        is_same = all(a is b for a, b in zip(values, right, strict=True))
        return values if not self.is_idle(site) and self.choose(site, is_same, {"dropped": True}) else right

    def runs(self, site: str) -> bool:
        return self.is_idle(site) or bool(self.choose(site, True, {"dropped": False}))

    def random(self, site: str, value: bytes) -> bytes:
        wrong = {"constant": b"\1" * len(value), "half random": value[:8].ljust(len(value), b"\1")}
        return value if self.is_idle(site) else bytes(self.choose(site, value, wrong))

    def written(self, kind: str, widths: dict[str, int], table: Any) -> Any:
        """A table or a struct on its way into a buffer. `widths` has the bits of each field, or 0."""
        if isinstance(table, bytes | int):
            return table
        table = copy(table)
        for name, bits in widths.items():
            site, value = f"written: {kind}.{name}", getattr(table, name, None)
            if value and not self.runs(site):
                setattr(
                    table,
                    name,
                    bytes(len(value))
                    if is_hash(value)
                    else type(value)()
                    if isinstance(value, int | list)
                    else None,
                )
            elif value and bits:
                setattr(table, name, self.number(site, bits, value))
        return table
