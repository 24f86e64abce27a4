"""Starts the installed suite."""

import sys
from pathlib import Path


def main() -> int:
    # Its packages have common names, so only this process and its workers see them, ahead of any others.
    sys.path.insert(0, str(Path(__file__).resolve().parent / "conformance"))
    import runner.main

    return runner.main.main()


if __name__ == "__main__":
    sys.exit(main())
