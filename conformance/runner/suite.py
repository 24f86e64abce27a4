"""All the cases that this installation can make."""

import sys
from functools import cache
from typing import NamedTuple

from .cases import CONFORMANCE, Catalog, UsageError, stored_cases
from .verdict import Audit

INSTALL = f"{sys.executable} -m pip install -r {CONFORMANCE / 'requirements.txt'}"


class Suite(NamedTuple):
    catalog: Catalog
    audit: Audit | None
    lack: str | None = None  # why there are only the stored cases, and no audit


@cache
def load_suite(random: int, seed: int | None) -> Suite:
    try:
        from audit.writers import audit_writer
        from generator.catalog import generated_cases
        from generator.fresh import fresh_cases

        generated = generated_cases() | fresh_cases(random, seed or 0)
    except ModuleNotFoundError as error:
        lack = f"the Python package {error.name}; run: {INSTALL}"
        if random:
            raise UsageError(f"these cases need {lack}") from error
        return Suite(stored_cases(), None, lack)
    return Suite(stored_cases() | generated, audit_writer)
