"""The access policies of docs/guides/operations.md, and mirrors, on MinIO and nginx."""

import os
import re
import subprocess
import uuid
from pathlib import Path
from xml.etree import ElementTree

from cli_support import server, tree

PAGE = Path(__file__).parents[3] / "docs" / "guides" / "operations.md"


def session(role, prefix):
    """An environment whose credentials have only the policy that the page gives for `role`."""
    policy = re.search(rf"### {role}\n.*?```json\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    policy = policy.replace("BUCKET", "pulsepack-test").replace("PREFIX", prefix)
    request = ["curl", "-sS", "--fail-with-body", "--aws-sigv4", "aws:amz:us-east-1:sts"]
    request += ["--user", f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"]
    request += ["--data", "Action=AssumeRole&Version=2011-06-15", "--data-urlencode", f"Policy={policy}"]
    reply = subprocess.run([*request, server("PULSEPACK_TEST_MINIO") + "/"], check=True, capture_output=True)
    credentials = ElementTree.fromstring(reply.stdout)
    return os.environ | {
        "AWS_ACCESS_KEY_ID": credentials.findtext(".//{*}AccessKeyId"),
        "AWS_SECRET_ACCESS_KEY": credentials.findtext(".//{*}SecretAccessKey"),
        "AWS_SESSION_TOKEN": credentials.findtext(".//{*}SessionToken"),
    }


def bucket_url(prefix):
    return f"s3://pulsepack-test/{prefix}?endpoint={server('PULSEPACK_TEST_MINIO')}"


def test_each_policy_allows_its_job_and_no_more(cli, run):
    prefix = uuid.uuid4().hex
    store = bucket_url(prefix)
    reader, publisher, maintainer = (session(role, prefix) for role in ("Reader", "Publisher", "Maintainer"))

    cli("publish", store, *run[:3], "--anchor-every", 1, env=publisher)
    cli("publish", bucket_url(prefix + "-other"), run[0], env=publisher, fails="denied")
    cli("verify", store, "--deep", env=reader)
    cli("copy", store, "local", env=reader)
    cli("publish", store, run[3], env=reader, fails="denied")

    cli("publish", "local", *run[3:])
    cli("copy", "local", store, env=publisher)
    cli("prune", "local", "--keep-steps", 4)
    cli("copy", "local", store, "--delete", env=publisher, fails="denied")
    assert cli.json("copy", "local", store, "--delete", env=maintainer)["deleted_objects"] > 0
    cli("prune", store, "--keep-steps", 2, "--orphans", env=maintainer)
    assert cli.json("repair", store, env=maintainer)["faults"] == []


def test_a_signed_store_goes_from_a_web_server_to_a_bucket_and_mends_its_source(cli, run, tmp_path):
    name = uuid.uuid4().hex
    served = Path(server("PULSEPACK_TEST_NGINX_ROOT")) / name
    url = f"{server('PULSEPACK_TEST_NGINX_HTTP')}/{name}"
    cli("keygen", "trainer")
    for checkpoints in (run[:3], run[3:]):
        cli("publish", served, *checkpoints, "--key", "trainer.key")
        copied = cli.json("copy", url, bucket_url(name), "--trust", "trainer.pub", "--delete")
    assert copied["objects"] == 2 * 3 + 1
    cli("restore", bucket_url(name), "out", "--trust", "trainer.pub")
    assert tree(tmp_path / "out") == tree(run[4])

    intact = tree(served)
    (pack,) = served.glob("anchors/*.pack")
    pack.unlink()
    assert len(cli.json("verify", url, fails="missing")["lost_steps"]) == 5
    cli("repair", served, "--from", bucket_url(name))
    assert tree(served) == intact
    cli("verify", url, "--deep")
    cli("copy", served, url + "-copy", fails="usage")
