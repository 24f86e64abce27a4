"""The manual's commands work, and its generated pages are current."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pulsepack
import pytest
from page_commands import MODEL, ROOT, bucket_for_a_page, download_model, lay_out_run, run_page
from weights_support import need

GUIDES = ROOT / "docs" / "guides"

# Something that each guide's commands must print.
PRINTED = {
    "archiving": "bfloat16",
    "following": "now at step 500",
    "forks": "step 300 of run",
    "loco": "delta",
    "recovery": "exit code 12",
    "resume": "resumed from step 20",
    "signing": "step 100",
    "stores": "500",
    "training": "mlp.down_proj.weight",
}


@pytest.fixture(scope="module")
def model():
    errors = need("huggingface_hub.errors")
    try:
        return download_model()
    except (OSError, errors.HfHubHTTPError) as error:
        pytest.skip(f"NOT TESTED: the hub does not give {MODEL}: {error}")


@pytest.mark.parametrize("page", ["cli", "python"])
def test_a_generated_page_is_current(page):
    build = [Path(pulsepack.__file__).parents[2]] if page == "cli" else []
    made = subprocess.check_output([sys.executable, ROOT / f"tools/site/{page}_page.py", *build], text=True)
    is_current = (ROOT / f"docs/reference/{page}.md").read_text() == made
    assert is_current, "run tools/build-site"


def test_the_tutorial(tmp_path, model):
    assert "Paris" in run_page(ROOT / "docs/tutorial.md", tmp_path, replacements={MODEL: model})
    first, *later = pulsepack.log(tmp_path / "store")
    assert first.anchor_size / first.size == pytest.approx(2 / 3, abs=0.01)
    assert [sum(step.delta_sizes.values()) < step.size / 1000 for step in later] == [True] * 3
    assert "<svg" in (tmp_path / "report.html").read_text()
    shutil.rmtree(tmp_path)


def test_a_run_starts_from_the_real_hub(cli, tmp_path, model):
    weights = bytearray(Path(model, "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (tmp_path / "model.safetensors").write_bytes(weights)
    published = cli.json("publish", "store", "model.safetensors", "--origin", f"hf://{MODEL}")
    assert published["anchor_size"] < len(weights) / 1000
    cli("verify", "store")
    last = "model.norm.weight"
    cli("restore", "store", "part", "--tensors", last, env=os.environ | {"HF_HUB_CACHE": os.devnull})
    assert (
        next(tmp_path.glob("part*/*.safetensors"), tmp_path / "part").read_bytes()[-1152:] == weights[-1152:]
    )
    shutil.rmtree(tmp_path)


def test_every_guide_has_a_test():
    # test_operations.py tries the policies, and tools/test-engines the guides to the engines.
    assert {page.stem for page in GUIDES.iterdir()} == {*PRINTED, "fleet", "operations", "sglang", "vllm"}


@pytest.mark.parametrize("guide", PRINTED)
def test_a_guide(tmp_path, request, guide):
    page = GUIDES / f"{guide}.md"
    bucket, environment = bucket_for_a_page()
    replacements = {
        "s3://bucket": bucket,
        "examples/": f"{ROOT}/examples/",
        "$(openssl rand -hex 16)": "admin",
    }
    if "torch" in page.read_text():
        need("torch")
    if MODEL in page.read_text():
        model = request.getfixturevalue("model")
        replacements |= {MODEL: model, "--steps 20": f"--steps 1 --model {model}"}
        replacements |= {"max_steps=2": "max_steps=1, use_cpu=True, bf16=False"}
    lay_out_run(tmp_path, f"{bucket}/run?endpoint={os.environ['PULSEPACK_TEST_MINIO']}")
    assert PRINTED[guide] in run_page(page, tmp_path, environment, replacements)


@pytest.mark.parametrize(
    "block",
    ["```sh\nfalse\ntrue\n```", "```python\n1 / 0\n```", "<!-- test: keeps running -->\n```sh\nfalse\n```"],
)
def test_a_block_that_fails_fails_its_page(tmp_path, block):
    (tmp_path / "page.md").write_text(f"{block}\n\n```sh\ntrue\n```\n")
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md", tmp_path)
