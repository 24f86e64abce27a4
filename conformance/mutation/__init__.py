"""Tests the suite: plants faults in minipack, and sees which no case finds. Run `python -m mutation`."""

import audit  # noqa: F401  It makes minipack importable.
