"""`pulsepack pull` as a process: its output, its signals, its command, and many of them at once."""

import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import uuid

import pytest
from cli_support import EXIT_CODES, tree, wait_until, write_run

LOG_STEP = 'echo "$PULSEPACK_STEP" >>log'


@pytest.fixture
def follow(cli):
    """Starts followers, and leaves none behind."""
    started = []

    def start(store, directory, *args, interval="20ms", **options):
        started.append(
            cli.start("pull", store, directory, "--follow", "--interval", interval, *args, **options)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def stop(process, signal_number=signal.SIGTERM):
    process.send_signal(signal_number)
    output = process.communicate(timeout=60)
    assert process.returncode == 0, output[1]
    return output


def test_pulls_forwards_and_backwards(cli, run, tmp_path):
    cli("publish", "store", *run)
    first = cli.json("pull", "store", "copy", "--step", 2)
    assert (first["step"], first["previous_step"], first["from_anchor"]) == (2, None, True)
    head = cli.json("pull", "store", "copy", "--verify", "checksum")
    assert (head["step"], head["changed"], head["from_anchor"], head["deltas"]) == (5, True, False, 3)
    assert head["checkpoint_digest"] is None
    assert tree(tmp_path / "copy") == tree(run[4])
    assert "up to date" in cli("pull", "store", "copy").stdout
    cli("pull", "store", "copy", "--manifest", first["manifest"], "--exclude", "*.json", "--base", run[0])
    assert tree(tmp_path / "copy") == {"model.safetensors": tree(run[1])["model.safetensors"]}


@pytest.mark.parametrize(
    "args", [["--follow", "--step", 1], ["--interval", "1s"], ["--follow", "--interval", 0]]
)
def test_refuses_options_that_make_no_sense(cli, args):
    cli("pull", "store", "copy", *args, fails="usage")


def test_the_command_gets_the_step_as_text_and_can_read_the_directory(cli, run, tmp_path):
    cli("publish", "store", run[0])
    name = "a 'b' $(touch injected)"
    command = f"""printf '%s\\n' "$PULSEPACK_STEP" "$PULSEPACK_MANIFEST" "$PULSEPACK_PATH" >log; echo noise
        {shlex.quote(str(cli.program))} digest --json "$PULSEPACK_PATH" >digest"""
    done = cli(
        "pull", "store", name, "--json", "--on-update", command, env=os.environ | {"PULSEPACK_STEP": "9"}
    )
    pulled = json.loads(done.stdout)
    assert lines(tmp_path / "log") == ["1", pulled["manifest"], str(tmp_path.resolve() / name)]
    assert json.loads((tmp_path / "digest").read_text())["weights_digest"] == pulled["weights_digest"]
    assert not (tmp_path / "injected").exists()


def test_the_command_is_retried_until_it_has_succeeded(cli, run, follow, tmp_path):
    cli("publish", "store", run[0])
    assert "status 7" in cli("pull", "store", "copy", "--on-update", "exit 7", fails="io").stderr
    for _ in range(2):
        cli("pull", "store", "copy", "--on-update", LOG_STEP)
    assert lines(tmp_path / "log") == ["1"]
    cli("publish", "store", run[1])
    follower = follow("store", "copy", "--on-update", LOG_STEP + "; [ $(wc -l <log) -ge 4 ]")
    wait_until(lambda: len(lines(tmp_path / "log")) == 4)
    cli("publish", "store", run[2])
    wait_until(lambda: "3" in lines(tmp_path / "log"))
    assert stop(follower)[1].count("exited with the status 1") == 1
    assert lines(tmp_path / "log") == ["1", "2", "2", "2", "3"]


def test_a_pending_command_runs_during_an_outage_but_not_on_damaged_files(cli, run, follow, tmp_path):
    cli("publish", "store", run[0])
    cli("pull", "store", "copy", "--on-update", "false", fails="io")
    shutil.rmtree(tmp_path / "store")
    (tmp_path / "copy" / "config.json").write_text("{}")
    follower = follow("store", "copy", "--on-update", LOG_STEP)
    assert "no store" in follower.stderr.readline()
    assert "waits for a repair" in follower.stderr.readline()
    assert not lines(tmp_path / "log")
    shutil.copy(run[0] / "config.json", tmp_path / "copy")
    wait_until(lambda: lines(tmp_path / "log") == ["1"])


def test_a_command_that_outlives_its_pull_holds_off_commits_and_is_run_again(cli, run, follow, tmp_path):
    cli("publish", "store", run[0])
    command = LOG_STEP + "; timeout 60 sh -c 'until [ -e go ]; do sleep 0.02; done'"
    first = follow("store", "copy", "--on-update", command)
    wait_until(lambda: lines(tmp_path / "log"))
    first.kill()
    first.wait()
    cli("pull", "store", "copy", "--on-update", LOG_STEP)
    assert lines(tmp_path / "log") == ["1", "1"]
    cli("publish", "store", run[1])
    second = follow("store", "copy", "--on-update", LOG_STEP)
    assert "waiting for a command" in second.stderr.readline()
    assert tree(tmp_path / "copy") == tree(run[0])
    (tmp_path / "go").touch()
    wait_until(lambda: "2" in lines(tmp_path / "log"))


def test_a_process_that_the_command_leaves_behind_holds_no_lock(cli, run, tmp_path):
    cli("publish", "store", run[0])
    cli("pull", "store", "copy", "--on-update", "sleep 60 >/dev/null 2>&1 & echo $! >pid")
    try:
        for name in ["commit.lock", "pull.lock"]:
            with (tmp_path / "copy" / ".pulsepack" / name).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_a_stop_ends_the_command(cli, run, follow, tmp_path):
    cli("publish", "store", run[0])
    # The child writes the log, so that the signal cannot come before it exists.
    command = f"trap 'echo ended >>log; exit 1' TERM; ({LOG_STEP}; exec sleep 100); true"
    follower = follow("store", "copy", "--on-update", command)
    wait_until(lambda: lines(tmp_path / "log"))
    stop(follower)
    assert lines(tmp_path / "log") == ["1", "ended"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_following_outlasts_an_absent_a_damaged_and_a_stale_store(cli, run, follow, tmp_path, signal_number):
    def serve(chain):
        (tmp_path / "next").write_bytes(chain)
        (tmp_path / "next").replace(tmp_path / "store" / "chain")

    follower = follow("store", "copy", "--json")
    assert "no store" in follower.stderr.readline()
    cli("pull", "store", "copy", fails="busy")
    chains = []
    for step in (1, 2):
        cli("publish", "store", run[step - 1])
        assert json.loads(follower.stdout.readline())["step"] == step
        chains.append((tmp_path / "store" / "chain").read_bytes())
    serve(b"<html>Log in to use this network</html>")
    assert "still following" in follower.stderr.readline()
    serve(chains[0])
    assert "older" in follower.stderr.readline()
    serve(chains[1])
    cli("publish", "store", run[2])
    assert json.loads(follower.stdout.readline())["step"] == 3
    assert stop(follower, signal_number) == ("", "")
    assert tree(tmp_path / "copy") == tree(run[2])


def test_following_ends_at_a_new_run(cli, run, follow, tmp_path):
    cli("publish", "store", run[0])
    follower = follow("store", "copy")
    assert "step 1" in follower.stdout.readline()
    shutil.rmtree(tmp_path / "store")
    cli("publish", "store", run[1], "--step", 1)
    assert "--start-over" in follower.communicate(timeout=60)[1]
    assert follower.returncode == EXIT_CODES["rollback"]
    cli("pull", "store", "copy", "--start-over")
    assert tree(tmp_path / "copy") == tree(run[1])


def test_32_followers_on_minio_end_bit_identical(cli, follow, tmp_path):
    endpoint = os.environ.get("PULSEPACK_TEST_MINIO")
    if not endpoint:
        assert os.environ.get("CI") != "true", "MinIO is not running"
        pytest.skip("NOT TESTED: MinIO is not running; run the tests through tools/with-servers")
    store = f"s3://pulsepack-test/{uuid.uuid4().hex}?endpoint={endpoint}"
    checkpoints = write_run(tmp_path / "run", range(1, 13))

    def start(i):
        command = f'echo "$PULSEPACK_STEP" >>log{i}'
        return follow(store, f"copy{i}", "--threads", 1, "--on-update", command, interval="300ms")

    followers = [start(i) for i in range(20)]
    for i, checkpoint in enumerate(checkpoints):
        cli("publish", store, checkpoint, "--anchor-every", 5)
        wait_until(lambda i=i: str(i + 1) in lines(tmp_path / f"log{i + 1}"))
        followers.append(start(len(followers)))
        followers[i].kill()
        followers[i].wait()
        followers[i] = start(i)
    assert len(followers) == 32
    for i, follower in enumerate(followers):
        wait_until(lambda i=i: "12" in lines(tmp_path / f"log{i}"))
        steps = [int(step) for step in lines(tmp_path / f"log{i}")]
        assert steps == sorted(steps)
        assert tree(tmp_path / f"copy{i}") == tree(checkpoints[-1])
        assert follower.poll() is None


def test_a_tag_is_followed_forwards_and_back_and_the_head_is_not(cli, run, follow, tmp_path):
    cli("publish", "store", run[0])
    cli("pull", "store", "copy", "--follow", "--tag", "1", fails="usage")
    cli("pull", "store", "copy", "--tag", "prod", "--step", "1", fails="usage")
    cli("pull", "store", "copy", "--tag", "prod", fails="not_found")
    follower = follow("store", "copy", "--tag", "prod", "--on-update", LOG_STEP, "--metrics", "copy.prom")
    cli("publish", "store", run[1])
    for count, step in enumerate("21", 1):
        cli("tag", "store", "prod", "--step", step)
        wait_until(lambda count=count: len(lines(tmp_path / "log")) == count)
    cli("publish", "store", run[2])
    wanted = {"pulsepack_head_step 1", "pulsepack_lag_steps 0"}
    wait_until(lambda: wanted <= set(lines(tmp_path / "copy.prom")))
    stop(follower)
    assert lines(tmp_path / "log") == ["2", "1"]
    assert not cli.json("pull", "store", "copy", "--tag", "prod")["changed"]


def test_metrics_give_the_step_and_a_lag_that_grows_while_updates_fail(cli, run, follow, tmp_path):
    def metrics():
        text = "\n".join(lines(tmp_path / "copy.prom"))
        return {name: float(value) for name, value in re.findall(r"(?m)^pulsepack_(\S+) (\S+)$", text)}

    cli("publish", "store", run[0])
    cli("pull", "store", "copy", "--follow", "--metrics", "absent/copy.prom", fails="io")
    cli("pull", "store", "copy")
    before = set((tmp_path / "store").rglob("*"))
    cli("publish", "store", run[2])
    objects = {
        path: path.read_bytes() for path in set((tmp_path / "store").rglob("*")) - before if path.is_file()
    }
    for path in objects:
        path.unlink()
    follow("store", "copy", "--metrics", "copy.prom")
    wait_until(lambda: metrics().get("failed_polls_total", 0) > 1)
    behind = metrics()
    assert (behind["step"], behind["head_step"], behind["lag_steps"]) == (1, 3, 2) and behind[
        "lag_seconds"
    ] > 0
    assert behind['notices_total{kind="retry"}'] == 1
    for path, data in objects.items():
        path.write_bytes(data)
    wait_until(lambda: metrics()["step"] == 3)
    assert (metrics()["lag_steps"], metrics()["lag_seconds"]) == (0, 0)
