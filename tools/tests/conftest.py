import os
from pathlib import Path

import pytest
from cli_support import Cli, write_run


@pytest.fixture
def cli(tmp_path):
    """Runs `pulsepack` in the test's own folder."""
    programs = Path(os.environ.get("PULSEPACK_BIN", Path(__file__).parents[2] / "build" / "bin")).resolve()
    return Cli(programs / "pulsepack", tmp_path)


@pytest.fixture
def run(tmp_path):
    """The checkpoints step-1 to step-5 of a small simulated run."""
    return write_run(tmp_path / "run", range(1, 6))
