"""The figures of `pulsepack stats`, against NumPy. All runs here are simulated."""

import json
import math

import numpy as np
import pytest
from cli_support import safetensors_bytes, write_run


def stats(cli, *args):
    result = json.loads(cli("stats", *args, "--json").stdout, parse_constant=pytest.fail)
    # The JSON library would write a NaN as null, so check that only the undefined ratios are null.
    assert set(null_fields(result)) <= {
        "usage",
        "origin",
        "changed_share",
        "sparsity",
        "bits_per_change",
        "share",
        "file",
        "estimates",
    }
    return result


def null_fields(value):
    if isinstance(value, list):
        for entry in value:
            yield from null_fields(entry)
    elif isinstance(value, dict):
        for key, entry in value.items():
            yield from [key] if entry is None else null_fields(entry)


def save(folder, tensors, file="model.safetensors"):
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(safetensors_bytes(tensors))
    return folder


def to_bf16(values):
    bits = values.astype("<f4").view("<u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")


def from_bf16(bits):
    return (bits.astype("<u4") << 16).view("<f4")


def train(steps, lr, elements=30_000):
    """FP32 master weights, which move by about `lr` at each step."""
    random = np.random.default_rng(1)
    return (random.normal(0, 0.02, elements) + random.normal(0, lr, (steps, elements)).cumsum(axis=0)).astype(
        "<f4"
    )


def count_by_magnitude(values, changed):
    """(elements, changed) by floor(log2 |w|), "zero" and "non_finite"."""
    exponents = np.frexp(values)[1] - 1
    usual = np.isfinite(values) & (values != 0)
    groups = {int(e): usual & (exponents == e) for e in np.unique(exponents[usual])}
    groups |= {"zero": values == 0, "non_finite": ~np.isfinite(values)}
    return {key: (int(members.sum()), int(changed[members].sum())) for key, members in groups.items()}


def reported_magnitudes(result):
    found = result["magnitudes"]
    rows = {row["exponent"]: row for row in found["by_exponent"]} | {
        key: found[key] for key in ("zero", "non_finite")
    }
    return {key: (row["elements"], row["changed"]) for key, row in rows.items()}


def test_a_store_matches_numpy(cli, tmp_path):
    run = to_bf16(train(8, 3e-6, 600_000))
    parts = {"large": slice(0, 590_000), "small": slice(590_000, None)}
    for step, bits in enumerate(run):
        tensors = {name: ("BF16", bits[part]) for name, part in parts.items()}
        cli("publish", "store", save(tmp_path / f"step-{10 * step}", tensors), "--anchor-every", 3)
    result = stats(cli, "store", "--over", "3,2,7,50", "--lr", "3e-6", "--beta1", "0.8", "--beta2", "0.99")

    changed = run[1:] != run[:-1]
    assert [(s["base"], s["step"], s["changed"], s["spans_gap"]) for s in result["steps"]] == [
        (10 * i, 10 * i + 10, row.sum(), False) for i, row in enumerate(changed)
    ]
    assert result["total"]["sparsity"] == pytest.approx(1 - changed.mean())
    assert {t["name"]: t["changed"] for t in result["tensors"]} == {
        n: changed[:, p].sum() for n, p in parts.items()
    }
    assert [(w["k"], w["samples"], w["changed"]) for w in result["windows"]] == [
        (k, 7 // k, (run[::k][1:] != run[::k][:-1]).sum()) for k in (1, 2, 3, 7)
    ]
    assert reported_magnitudes(result) == count_by_magnitude(from_bf16(run[:-1]), changed)
    for name, threshold in {"typical": 256 * 3e-6, "worst_case": 256 * 3e-6 * math.sqrt(0.2 / 0.01)}.items():
        assert result["absorption"][name]["threshold"] == pytest.approx(threshold)
        assert result["absorption"][name]["share"] == pytest.approx(
            (abs(from_bf16(run[-1])) > threshold).mean()
        )
    assert result["warnings"] == []

    # What `publish` stored is what was measured, and a root.
    stored = cli.json("log", "store")["steps"]
    for step, kept in zip(result["steps"], stored[1:], strict=True):
        assert 0 < kept["deltas"][0]["size"] - step["delta_size"] < 1000
        assert step["bits_per_change"] == pytest.approx(8 * step["payload_size"] / step["changed"])
        assert 0 < step["delta_size"] - step["payload_size"] <= 3 * 32
    assert result["anchor_size"] == pytest.approx(stored[0]["anchor_size"], rel=0.01)


def fp8_values(exponent_bits, bias, not_finite):
    codes, mantissa_bits = np.arange(256), 7 - exponent_bits
    exponent, fraction = (codes & 127) >> mantissa_bits, codes % 2**mantissa_bits / 2**mantissa_bits
    values = np.where(exponent == 0, fraction * 2.0 ** (1 - bias), (1 + fraction) * 2.0 ** (exponent - bias))
    values[not_finite] = np.nan
    return lambda bits: values[bits]


FLOATS = {
    "BF16": (2, from_bf16),
    "F16": (2, lambda bits: bits.view("<f2")),
    "F32": (4, lambda bits: bits.view("<f4")),
    "F64": (8, lambda bits: bits.view("<f8")),
    "F8_E5M2": (1, lambda bits: (bits.astype("<u2") << 8).view("<f2")),
    "F8_E4M3": (1, fp8_values(4, 7, [127, 255])),
    "F8_E4M3FNUZ": (1, fp8_values(4, 8, [128])),
    "F8_E5M2FNUZ": (1, fp8_values(5, 16, [128])),
}
OTHERS = {"C64": 8, "F8_E8M0": 1, "BOOL": 1} | {
    f"{sign}{8 * width}": width for sign in "UI" for width in (1, 2, 4, 8)
}


def random_pair(width):
    """Any bits at all, with many zeros and subnormal values among them."""
    random = np.random.default_rng(width)
    old = np.frombuffer(random.bytes(20_000 * width), f"<u{width}").copy()
    old[:2000] >>= random.integers(0, 8 * width, 2000).astype(old.dtype)
    flips = (random.random(old.size) < 0.1).astype(old.dtype) << random.integers(
        0, 8 * width, old.size
    ).astype(old.dtype)
    return old, old ^ flips


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", FLOATS)
def test_each_float_type_matches_numpy(cli, tmp_path, dtype):
    width, decode = FLOATS[dtype]
    old, new = random_pair(width)
    pair = save(tmp_path / "old", {"w": (dtype, old)}), save(tmp_path / "new", {"w": (dtype, new)})
    # The threshold is 0.5 exactly, which a weight of 0.5 is not above.
    result = stats(cli, *pair, "--lr", 2**-9)
    assert reported_magnitudes(result) == count_by_magnitude(decode(old).astype(float), old != new)
    finite = decode(new)[np.isfinite(decode(new))]
    assert result["absorption"]["weights"] == finite.size
    assert result["absorption"]["typical"]["weights_above"] == (abs(finite) > 0.5).sum()


class Packed(np.ndarray):
    """Bytes that declare the shape of their narrower elements."""

    bits = 8

    @property
    def shape(self):
        return (self.nbytes * 8 // self.bits,)


def test_other_types_are_counted_without_magnitudes(cli, tmp_path):
    sides, expected = [{}, {}], {}
    for dtype, width in (OTHERS | {"F4": 1, "F6_E2M3": 1, "FUTURE": 1}).items():
        old, new = (side[:18_000] for side in random_pair(width))
        expected[dtype] = (old.size, (old != new).sum())
        if dtype == "F4":
            new[:100] = ~old[:100]
            expected[dtype] = (2 * old.size, np.count_nonzero([(old ^ new) & 15, (old ^ new) >> 4]))
        for tensors, bits in zip(sides, (old, new), strict=True):
            tensors[dtype] = (dtype, bits.view(Packed))
            tensors[dtype][1].bits = {"F4": 4, "F6_E2M3": 6}.get(dtype, 8 * width)
    result = stats(cli, save(tmp_path / "old", sides[0]), save(tmp_path / "new", sides[1]))
    assert {t["dtype"]: (t["elements"], t["changed"]) for t in result["tensors"]} == expected
    assert result["magnitudes"]["by_exponent"] == []
    assert result["absorption"]["typical"]["share"] is None


def test_estimates_follow_the_documented_formulas(cli, run):
    result = stats(cli, run[0], run[1], "--bandwidth", "8kbit", "--step-time", "1500ms")
    encodings = {row["name"]: row for row in result["estimates"]["encodings"]}
    for row in encodings.values():
        assert row["sync_seconds"] == pytest.approx(
            row["encode_seconds"] + 2 * row["size"] / 1000 + row["decode_seconds"]
        )
        assert row["utilisation"] == pytest.approx(1.5 / (1.5 + row["sync_seconds"]))
    # These simulated changes do not depend on the exponent, so classes only add their headers.
    assert result["estimates"]["best_encoding"] == "fast"
    assert encodings.pop("whole checkpoint")["size"] == sum(path.stat().st_size for path in run[1].iterdir())
    for index, row in enumerate(encodings.values()):
        cli("publish", f"store{index}", run[0], run[1], *row["flags"].split())
        assert 0 < cli.json("log", f"store{index}")["steps"][1]["deltas"][0]["size"] - row["size"] < 1000

    anchor, delta = result["anchor_size"], encodings["auto"]["size"]
    per_delta = delta / 1000 + encodings["auto"]["decode_seconds"]
    rows = result["estimates"]["anchor_intervals"]
    alone = rows[0]["mean_cold_start_seconds"]
    assert alone == pytest.approx(anchor / 1000, rel=0.01)
    for row in rows:
        n = row["interval"]
        assert row["stored_size_per_step"] == pytest.approx(delta + anchor / n)
        assert row["mean_cold_start_size"] == pytest.approx(anchor + (n - 1) / 2 * delta)
        assert row["mean_cold_start_seconds"] == pytest.approx(alone + (n - 1) / 2 * per_delta)
        assert row["worst_cold_start_seconds"] == pytest.approx(alone + (n - 1) * per_delta)


@pytest.mark.parametrize(
    "cause",
    [None, "fp32_weights", "high_learning_rate", "optimizer_state", "optimizer_tensors", "opaque_files"],
)
def test_a_warning_names_the_likely_cause(cli, tmp_path, cause):
    masters = train(2, 1e-3 if cause == "high_learning_rate" else 1e-6)
    for name, master in zip(("old", "new"), masters, strict=True):
        # BF16 values that are saved as F32 are sparse, and deserve no warning.
        weights = {None: ("F32", from_bf16(to_bf16(master))), "fp32_weights": ("F32", master)}
        tensors = {"w": weights.get(cause, ("BF16", to_bf16(master)))}
        if cause == "optimizer_tensors":
            tensors["w.exp_avg"] = ("F32", master)
        save(tmp_path / name, tensors)
        if file := {"optimizer_state": "optimizer.pt", "opaque_files": "ema.bin"}.get(cause):
            master.tofile(tmp_path / name / file)
    warnings = stats(cli, "old", "new")["warnings"]
    assert [w["cause"] for w in warnings] == ([cause.replace("tensors", "state")] if cause else [])
    assert cli("stats", "old", "new").stderr == "".join(
        f"pulsepack: warning: {w['message']}\n" for w in warnings
    )


def test_layouts_may_change(cli, tmp_path):
    ones, other = np.ones(12, "<u2"), np.array([2, 2, 2] + [1] * 9, "<u2")
    names = ["moved", "reshaped", "retyped", "gone", "twice"]
    save(tmp_path / "step-1", dict.fromkeys(names, ("BF16", ones)))
    save(tmp_path / "step-1", {"twice": ("BF16", ones)}, "vae/model.safetensors")
    changed = {"reshaped": ("BF16", ones.reshape(3, 4)), "retyped": ("F16", ones), "new": ("BF16", ones)}
    save(tmp_path / "step-2", changed | {"twice": ("BF16", ones), "empty": ("F32", ones[:0])})
    save(
        tmp_path / "step-2", {"moved": ("BF16", other), "twice": ("BF16", ones + 1)}, "vae/model.safetensors"
    )
    cli("publish", "store", "step-1", "step-2")
    for source in (["store"], ["step-1", "step-2"]):
        result = stats(cli, *source)
        assert [(s["elements"], s["changed"], s["new_elements"]) for s in result["steps"]] == [(36, 15, 36)]
        assert [(t["name"], t["file"], t["changed"]) for t in result["tensors"]] == [
            ("moved", None, 3),
            ("twice", "model.safetensors", 0),
            ("twice", "vae/model.safetensors", 12),
        ]


def test_a_rewind_leaves_out_the_abandoned_steps(cli, run, tmp_path):
    other = write_run(tmp_path / "other", [3], seed=1)[0]
    cli("publish", "store", *run)
    cli("publish", "store", other, "--rewind")
    steps = stats(cli, "store")["steps"]
    assert [(s["base"], s["step"], s["spans_gap"]) for s in steps] == [(1, 2, False), (2, 3, False)]
    assert steps[1]["changed"] == stats(cli, run[1], other)["total"]["changed"]


def test_thinned_history_stays_out_of_the_means(cli, tmp_path):
    run = write_run(tmp_path / "run", range(13))
    cli("publish", "store", *run)
    before = stats(cli, "store", "--from", 10)
    cli("prune", "store", "--keep-steps", 3, "--keep-every", 4)
    result = stats(cli, "store")
    assert [(s["step"], s["spans_gap"]) for s in result["steps"]] == [
        (4, True),
        (8, True),
        (10, True),
        (11, False),
        (12, False),
    ]
    assert result["steps"][1]["changed"] == stats(cli, run[4], run[8])["total"]["changed"]
    for field in ("total", "windows", "tensors", "magnitudes"):
        assert result[field] == before[field]
    assert stats(cli, "store", "--to", 8)["total"]["changed"] == sum(
        s["changed"] for s in result["steps"][:2]
    )


@pytest.mark.parametrize("state", ["dense", "sparse"])
def test_pruned_files_are_left_out(cli, run, state):
    for step, checkpoint in enumerate(run):
        noise = np.random.default_rng(step if state == "dense" else 0).bytes(50_000)
        (checkpoint / "optimizer.pt").write_bytes(noise + bytes([step]))
    cli("publish", "store", *run)
    before = stats(cli, "store")
    cli("prune", "store", "--keep-steps", 5, "--keep-files", "optimizer.pt=2")
    result = stats(cli, "store")
    assert [s["pruned_files"] for s in result["steps"]] == [1, 1, 0, 0]
    assert (result["tensors"], result["steps"][-1]) == (before["tensors"], before["steps"][-1])
    assert "rebuilding" not in cli("stats", "store").stderr


def test_a_range_takes_the_kept_steps_within_it(cli, run):
    cli("publish", "store", *run)
    steps = stats(cli, "store")["steps"]
    assert stats(cli, "store", "--from", 2, "--to", 4)["steps"] == steps[1:3]
    assert stats(cli, "store", "--from", 0, "--to", 99)["steps"] == steps
    assert "head is step 5" in cli("stats", "store", "--from", 6, fails="not_found").stderr


def test_one_step_and_no_change_have_no_ratios(cli, run, tmp_path):
    cli("publish", "store", run[0])
    result = stats(cli, "store", "--html", "one.html")
    assert (result["steps"], result["estimates"], result["total"]["sparsity"]) == ([], None, None)
    assert result["absorption"]["weights"] == 60_000
    assert "only one step" in cli("stats", "store").stdout

    cli("publish", "store", run[0], "--step", 2)
    total = stats(cli, "store")["total"]
    assert (total["sparsity"], total["bits_per_change"], total["delta_size"]) == (1, None, 0)

    (tmp_path / "empty").write_bytes(b"")
    assert stats(cli, "empty", "empty")["total"]["sparsity"] is None


@pytest.mark.parametrize(
    "flags",
    [
        "--lr 0",
        "--lr 1e308",
        "--lr nan",
        "--beta1 1",
        "--beta2 1",
        "--step-time 0",
        "--over 0",
        "--over 2,",
        "--from 3 --to 2",
    ],
)
def test_bad_values_are_refused(cli, flags):
    assert flags.split()[0] in cli("stats", "store", *flags.split(), fails="usage").stderr


def test_options_of_the_other_form_are_refused(cli):
    assert "for a store" in cli("stats", "old", "new", "--from", 1, fails="usage").stderr
    assert "for two checkpoints" in cli("stats", "store", "--exclude", "*.pt", fails="usage").stderr
