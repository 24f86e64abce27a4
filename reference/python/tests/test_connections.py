"""No connection to a store reaches a child process."""

import subprocess
import sys

import pytest
from cloud_support import Bucket, Mock

FORKING = """
import os, socket, stat, sys, pulsepack

def connections():
    count = 0
    for number in range(3, 256):
        if os.path.exists(f"/proc/self/fd/{number}") and stat.S_ISSOCK(os.fstat(number).st_mode):
            with socket.socket(fileno=os.dup(number)) as held:
                count += held.family == socket.AF_INET
                assert held.family != socket.AF_INET or not os.get_inheritable(number)
    return count

follower = pulsepack.Follower(sys.argv[1])
follower.load()
assert connections() > 0
if (child := os.fork()) == 0:
    inherited = connections()
    follower.load()
    os._exit(inherited)
assert os.waitpid(child, 0)[1] == 0
follower.load()
"""


@pytest.fixture
def url(cli, run, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mock(Bucket()) as bucket:
        url = f"s3://bucket/run?endpoint={bucket.url}&anonymous=true"
        cli("publish", url, run[0])
        yield url


def test_a_command_gets_no_socket(cli, url, tmp_path):
    cli("pull", url, "copy", "--on-update", f"ls -l /proc/self/fd >{tmp_path}/held")
    held = (tmp_path / "held").read_text()
    assert "/dev/null" in held and "socket:" not in held


def test_the_child_of_a_fork_makes_connections_of_its_own(url):
    subprocess.run([sys.executable, "-c", FORKING, url], check=True, timeout=60)
