"""spec/errors.md and spec/limits.md. Each limit is written where it is checked."""

KIB = 2**10
MIB = 2**20


class Refusal(Exception):
    def __init__(self, error_class: str, message: str) -> None:
        super().__init__(message)
        self.error_class = error_class


def require(condition: object, message: str, error_class: str = "malformed") -> None:
    if not condition:
        raise Refusal(error_class, message)


def limit(value: int, most: int, what: str) -> None:
    if value > most:
        raise Refusal("limit", f"LIM-2: {what} is {value}, and the limit is {most}")
