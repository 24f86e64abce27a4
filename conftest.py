import os
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import Cli, write_run

PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", Path(__file__).parent / "build" / "bin")).resolve()

# No test may ask a real metadata service, or find the credentials of whoever runs it.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", CLOUDSDK_CONFIG=os.devnull, BOTO_CONFIG=os.devnull
)
for name in [name for name in os.environ if name.startswith(("AWS_CONTAINER_", "GOOGLE_APPLICATION_"))]:
    del os.environ[name]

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


@pytest.fixture(scope="session")
def mount(tmp_path_factory):
    """Makes the environment of a process whose file system lacks something."""
    library = tmp_path_factory.mktemp("mount") / "limited.so"
    source = Path(__file__).parent / "reference" / "cli" / "tests" / "limited_file_system.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)

    def environment(lacks, until_gone=None):
        settings = {"LD_PRELOAD": str(library), "LIMITED_FS_LACKS": lacks}
        return os.environ | settings | ({"LIMITED_FS_UNTIL_GONE": str(until_gone)} if until_gone else {})

    return environment
