"""Brings conformance/cases up to date."""

from runner.cases import CASES

from .catalog import update

print(f"{update(CASES)} cases were written or removed.")
