"""The Python package, installed far from the checkout, and the CI recipes that run it. No index is asked."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import Distribution, distribution

import pytest
import yaml
from conformance_support import PROGRAMS, REFERENCE, ROOT, SCRATCH
from packaging.requirements import Requirement
from runner.cases import CONFORMANCE
from runner.files import read_tree

NAME = "pulsepack_conformance"
VERSION = (CONFORMANCE / "VERSION").read_text().strip()
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | SCRATCH
# Stored and generated cases, of readers and of writers.
SAMPLE = ["blocks/blk-11-*", "chain/red-2-*", "chain/random-*", "writer/random-*"]


def execute(command, folder, **variables):
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True)


def succeed(command, folder, **variables):
    done = execute(command, folder, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def site_of(venv):
    (site,) = venv.glob("lib/*/site-packages")
    return site


def needed_by(package):
    for requirement in map(Requirement, package.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield distribution(requirement.name)
            yield from needed_by(distribution(requirement.name))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the checkout."""
    folder = tmp_path_factory.mktemp("dist")
    succeed([sys.executable, "-m", "hatchling", "build", "--directory", folder], CONFORMANCE)
    return folder / f"{NAME}-{VERSION}-py3-none-any.whl"


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """It has the package, and links to what the package says that it needs."""
    folder = tmp_path_factory.mktemp("installed") / "a venv"
    succeed([sys.executable, "-m", "venv", "--without-pip", folder], folder.parent)
    succeed([*PIP, "--python", folder, "install", "--no-index", "--no-deps", "--no-compile", wheel], folder)
    (info,) = site_of(folder).glob("*.dist-info")
    tops = {it.locate_file(file.parts[0]) for it in needed_by(Distribution.at(info)) for file in it.files}
    for top in tops:
        if top.name != "..":
            (site_of(folder) / top.name).symlink_to(top)
    return folder


def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    sdist = wheel.with_name(f"{NAME}-{VERSION}.tar.gz")
    succeed(
        [*PIP, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", sdist], tmp_path
    )
    assert (tmp_path / wheel.name).read_bytes() == wheel.read_bytes()


def test_the_package_takes_one_name(venv):
    installed = {path.name for path in site_of(venv).iterdir() if not path.is_symlink()}
    assert installed == {NAME, f"{NAME}-{VERSION}.dist-info"}


@pytest.mark.parametrize("folder", ["conformance/cases", "schema", "spec"])
def test_data_survives_byte_for_byte(venv, folder):
    assert read_tree(site_of(venv) / NAME / folder) == read_tree(ROOT / folder) != {}


def test_the_licences_are_the_projects(venv):
    licences = site_of(venv) / f"{NAME}-{VERSION}.dist-info" / "licenses"
    assert (licences / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert "CC0-1.0" in (licences / "cases" / "LICENSE").read_text()


@pytest.fixture(params=["command", "module"])
def command(request, venv):
    return (
        [venv / "bin/pulsepack-conformance"]
        if request.param == "command"
        else [venv / "bin/python", "-m", NAME]
    )


def test_it_runs_among_modules_of_the_same_names(command, tmp_path):
    for name in "audit", "generator", "minipack", "runner":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")
    # As on macOS, where a worker imports everything anew.
    (tmp_path / "sitecustomize.py").write_text("import multiprocessing as m; m.set_start_method('spawn')")
    adapter = shlex.join(["sh", "-c", f"env >>environment; exec {REFERENCE}"])
    options = ["--adapter", adapter, "--random=2", "--seed=1", "--jobs=2", "--json=report.json"]
    succeed([*command, *options, *(f"--filter={it}" for it in SAMPLE)], tmp_path, PYTHONPATH=str(tmp_path))
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["suite_version"] == VERSION
    assert {case["name"].partition("/")[0] for case in report["cases"]} == {"blocks", "chain", "writer"}
    assert {case["status"] for case in report["cases"]} == {"passed"}
    seen = (tmp_path / "environment").read_text()
    assert f"PYTHONPATH={tmp_path}\n" in seen
    assert "a venv" not in seen


def test_a_failure_has_its_rule_and_can_be_run_again(command, tmp_path):
    first = execute([*command, "--adapter=true", f"--filter={SAMPLE[0]}", "--fail-fast"], tmp_path)
    again = execute(shlex.split(re.search("rerun: (.*)", first.stdout)[1]), tmp_path)
    for done in first, again:
        assert (done.returncode, "BLK-11 (spec/blocks.md): " in done.stdout) == (1, True), done.stderr


def recipe(name):
    return yaml.safe_load((CONFORMANCE / name).read_text())


def run_step(script, venv, folder, **variables):
    """Each recipe finds the suite where its earlier step would have installed it."""
    for name, target in (
        ("suite", venv),
        ("pulsepack-venv", venv),
        ("pulsepack-adapter", PROGRAMS / "pulsepack-adapter"),
    ):
        (folder / name).symlink_to(target)
    return execute(["bash", "-e", "-c", script], folder, RUNNER_TEMP=str(folder), **variables)


def run_action(venv, folder, **given):
    action = recipe("action.yml")
    step = action["runs"]["steps"][-1]
    assert "${{" not in step["run"]
    inputs = (
        {name: it.get("default") for name, it in action["inputs"].items()} | {"adapter": REFERENCE} | given
    )
    variables = {name: inputs[re.search(r"inputs\.(\S+)", text)[1]] for name, text in step["env"].items()}
    return run_step(step["run"], venv, folder, **variables)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({}, []),
        (
            {"quick": "true", "features": "tags, segments", "jobs": "3"},
            ["--quick", "--features=tags, segments", "--jobs=3"],
        ),
        ({"known-failures": "$(false) *"}, ["--known-failures=$(false) *"]),
    ],
)
def test_the_action_passes_on_only_the_inputs_that_are_set(tmp_path, inputs, options):
    echo = tmp_path / "echo" / "bin" / "pulsepack-conformance"
    echo.parent.mkdir(parents=True)
    echo.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    always = [f"--adapter={REFERENCE}", "--profile=writer", "--random=20"]
    always += ["--json=pulsepack-conformance/report.json", "--junit=pulsepack-conformance/junit.xml"]
    assert sorted(run_action(tmp_path / "echo", tmp_path, **inputs).stdout.splitlines()) == sorted(
        always + options
    )


def test_the_action_refuses_an_unclear_quick(venv, tmp_path):
    done = run_action(venv, tmp_path, quick="yes")
    assert (done.returncode, "true or false" in done.stdout) == (2, True)


def test_the_action_runs_the_suite(venv, tmp_path):
    done = run_action(
        venv, tmp_path, profile="held", features="tags", quick="true", jobs="2", reports="my reports"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(os.listdir(tmp_path / "my reports")) == ["junit.xml", "report.json"]


def script_of(run):
    steps = recipe("ci/github.yml")["jobs"]["conformance"]["steps"]
    return next(step["run"] for step in steps if step.get("name") == f"{run.title()} run")


@pytest.mark.parametrize("run", ["quick", "full"])
def test_both_workflows_have_the_same_commands(run):
    gitlab = "\n".join(recipe("ci/gitlab.yml")[f"conformance-{run}"]["script"]).replace(
        "/tmp", "$RUNNER_TEMP"
    )
    assert shlex.split(gitlab, comments=True) == shlex.split(script_of(run), comments=True)


@pytest.mark.parametrize("run", ["quick", "full"])
def test_a_workflow_runs_the_suite(venv, tmp_path, run):
    done = run_step(script_of(run), venv, tmp_path, PROFILE="held")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(os.listdir(tmp_path / "conformance-reports")) == ["junit.xml", "report.json"]


def test_a_full_run_that_is_not_whole_fails(venv, tmp_path):
    script = script_of("full").replace("--random 200", f"--filter '{SAMPLE[0]}'")
    done = run_step(script, venv, tmp_path, PROFILE="blocks")
    assert (done.returncode, "PARTIAL" in done.stdout) == (1, True), done.stdout + done.stderr
