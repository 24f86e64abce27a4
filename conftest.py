import os
import sys
from pathlib import Path

import pytest
from cli_support import Cli, write_run

PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", Path(__file__).parent / "build" / "bin")).resolve()

# The Python package lies beside the programs. The processes that tests start need it too.
sys.path.insert(0, str(PROGRAMS.parent / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))


@pytest.fixture
def cli(tmp_path):
    """Runs `pulsepack` in the test's own folder."""
    return Cli(PROGRAMS / "pulsepack", tmp_path)


@pytest.fixture
def run(tmp_path):
    """The checkpoints step-1 to step-5 of a small simulated run."""
    return write_run(tmp_path / "run", range(1, 6))
