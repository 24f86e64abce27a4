"""A text constant in a header must not be `inline`.

Each unit has its own copy of the literal. clang may take begin() from that copy, and end() from the copy in
the definition that the linker kept, so that a comparison with the constant silently fails.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_no_header_has_an_inline_string_view():
    headers = [
        path for folder in ("reference", "tools", "conformance") for path in (ROOT / folder).rglob("*.h")
    ]
    assert headers
    assert [
        path for path in headers if re.search(r"inline constexpr std::string_view \w+ =", path.read_text())
    ] == []
