"""The Kubernetes and Prometheus parts of the guide to fleets, in those programs. See tools/test-engines."""

import json
import os
import re
import ssl
import subprocess
import sys
import urllib.error
import urllib.request

import pulsepack
import pytest
import yaml
from cli_support import wait_until
from fleet_support import StandIns, fetch, free_address, process_of
from page_commands import ROOT, lay_out_run, run_page

GUIDE = (ROOT / "docs/guides/fleet.md").read_text()
MANIFEST, RULES = re.findall(r"(?ms)^```yaml\n(.*?)^```", GUIDE)


@pytest.fixture
def apply_dry(tmp_path):
    """Gives a deployment to a real API server, which checks it as strictly as `kubectl apply` has it do."""
    etcd, peer, address = (free_address() for _ in range(3))
    subprocess.run(["openssl", "genrsa", "-out", tmp_path / "accounts.key", "2048"], check=True)
    (tmp_path / "tokens").write_text("secret,tester,1\n")
    store = [
        os.environ["PULSEPACK_TEST_ETCD"],
        f"--data-dir={tmp_path}/etcd",
        f"--listen-peer-urls=http://{peer}",
    ]
    store += [f"--{it}-client-urls=http://{etcd}" for it in ("listen", "advertise")]
    server = [
        os.environ["PULSEPACK_TEST_KUBE_APISERVER"],
        f"--etcd-servers=http://{etcd}",
        f"--cert-dir={tmp_path}",
    ]
    server += [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={address.split(':')[1]}",
    ]
    server += ["--endpoint-reconciler-type=none", f"--token-auth-file={tmp_path}/tokens"]
    server += [f"--service-account-{it}-file={tmp_path}/accounts.key" for it in ("key", "signing-key")]
    server += ["--service-account-issuer=https://issuer.invalid"]

    def send(route, text=None):
        headers = {"Authorization": "Bearer secret", "Content-Type": "application/yaml"}
        request = urllib.request.Request(f"https://{address}/{route}", text and text.encode(), headers)
        try:
            context = ssl.create_default_context(cafile=tmp_path / "apiserver.crt")
            with urllib.request.urlopen(request, context=context, timeout=60) as reply:
                return reply.status, reply.headers.get("Warning")
        except urllib.error.HTTPError as refusal:
            return refusal.status, refusal.read().decode()
        except OSError:
            return None, None

    with process_of(store), process_of(server):
        wait_until(lambda: send("api/v1/namespaces/default")[0] == 200)
        yield lambda text: send(
            "apis/apps/v1/namespaces/default/deployments?dryRun=All&fieldValidation=Strict", text
        )


def test_kubernetes_takes_the_manifest(apply_dry):
    assert apply_dry(MANIFEST) == (201, None)
    assert apply_dry(MANIFEST.replace("readinessProbe", "readyProbe"))[0] == 400


def test_the_sidecars_arguments_make_its_probe_pass(tmp_path):
    sidecar = yaml.safe_load(MANIFEST)["spec"]["template"]["spec"]["containers"][1]
    probe, address = sidecar["readinessProbe"]["httpGet"], free_address()
    [port] = [it["containerPort"] for it in sidecar["ports"] if it["name"] == probe["port"]]
    lay_out_run(tmp_path, tmp_path / "run")
    with StandIns() as fleet:
        text = " ".join(sidecar["args"]).replace("s3://bucket/", "").replace("/keys/", "")
        text = text.replace("http://127.0.0.1:8000", fleet.add().url).replace(f"0.0.0.0:{port}", address)
        with process_of([sys.executable, "-m", "pulsepack.engines", *text.split()], cwd=tmp_path):
            wait_until(lambda: fetch(address, probe["path"])[0] == 200)


def test_the_alerts_fire_for_a_stale_server_alone(tmp_path):
    (tmp_path / "rules.yml").write_text(RULES)
    values = {"lag_seconds": ("0+60x20", "0+0x20"), "ready": ("0+0x20", "1+0x20")}
    series = [
        {"series": f'pulsepack_sync_{name}{{server="{server}"}}', "values": it}
        for name, pair in values.items()
        for server, it in zip(("stale", "fine"), pair, strict=True)
    ]
    expected = [
        {
            "eval_time": "15m",
            "alertname": rule["alert"],
            "exp_alerts": [
                {
                    "exp_labels": {"server": "stale"},
                    "exp_annotations": {
                        "summary": rule["annotations"]["summary"].replace("{{ $labels.server }}", "stale")
                    },
                }
            ],
        }
        for rule in yaml.safe_load(RULES)["groups"][0]["rules"]
    ]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": expected}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [test]}))
    subprocess.run(
        [os.environ["PULSEPACK_TEST_PROMTOOL"], "test", "rules", "test.yml"], cwd=tmp_path, check=True
    )


def test_the_canaries_and_the_rollback(tmp_path):
    lay_out_run(tmp_path, tmp_path / "run")
    with StandIns() as fleet:
        canary, other = fleet.many(2)
        for name, server in ("canaries", canary), ("others", other):
            (tmp_path / f"{name}.txt").write_text(server.url)
        section = GUIDE.split("## Pin, try out")[1].split("\n## ")[0]
        wait = f"EngineSync('run', '{canary.url}').wait(500); EngineSync('run', '{other.url}').wait(400)"
        (tmp_path / "page.md").write_text(
            f"{section}```python\nfrom pulsepack.engines import EngineSync; {wait}\n```"
        )
        run_page(tmp_path / "page.md", tmp_path, None, {"s3://bucket/": ""}, has=["more servers"])
        assert canary.version == "500" and pulsepack.tags(tmp_path / "run")["production"] == 400
