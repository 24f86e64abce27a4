"""Inspects what a writer left, field by field. It reads with minipack."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "minimal"))
