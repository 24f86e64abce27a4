"""Each named feature is specified and tested in full, and its example is true."""

import hashlib
import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from audit.stored_run import StoredRun, dropped_files
from conformance_support import MINIMAL, PROGRAMS, REFERENCE, ROOT
from generator.behaviour.bucket import error
from generator.behaviour.web_server import honest_reply, serving
from generator.casework import patch_case, restore_request, small_store, under
from generator.catalog import generated_cases
from generator.features.forking import lender_of, parent_store
from generator.features.segmenting import cut_files
from generator.features.settings import setting
from generator.features.tags import tagging
from generator.features.xxh3 import FORGED_BLOCK, TRUE_BLOCK
from generator.keys import named_key
from generator.model import item_digests
from generator.samples import small
from generator.store import Store
from generator.writer_casework import publish_request
from minipack import delta_file
from minipack.edges import read_edge
from minipack.features.names import FEATURES_OF_FIELD, READ_FEATURES
from minipack.features.origin import places_at
from runner.adapter import Adapter
from runner.features import FEATURES, IfLacking
from runner.files import read_tree, write_tree
from test_examples import FUNCTIONS, read_dumps

PAGE = (ROOT / "spec" / "features.md").read_text()
BOTH = pytest.mark.parametrize("command", [REFERENCE, MINIMAL], ids=["reference", "minimal"])


def section_on(title):
    return re.split(f"\n## {title}\n", PAGE, flags=re.IGNORECASE)[1].partition("\n## ")[0]


def rows_after(text):
    table = re.search(r"^\|---.*\n((?:\|.*\n)+)", PAGE.partition(text)[2], re.MULTILINE)[1]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def ask(command, folder, request):
    with closing(Adapter(command, 60)) as adapter:
        return adapter.ask(request | {"directory": str(folder)})


@pytest.fixture(scope="module")
def catalog():
    return generated_cases()


def test_the_specification_the_suite_and_minipack_know_the_same_features_and_fields():
    table = {re.search("`(.*?)`", row[0])[1]: row[2].split("`, `") for row in rows_after("# Named features")}
    assert tuple(table) == FEATURES
    fields = {field for name in table for field in table[name]} - {"none"}
    assert {field: [name for name in table if field in table[name]] for field in fields} == FEATURES_OF_FIELD


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_has_rules_an_example_limits_and_a_place_in_the_guide(feature):
    title = feature.replace("-", " ")
    section = section_on(title)
    assert "**[FEA-" in section and f"\n### Example of {title}\n" in section
    pointing = {
        page.name for page in (ROOT / "spec").glob("*.md") if f"features.md#{feature})" in page.read_text()
    }
    overridden = set(re.findall(r"\]\((\w+\.md)", section.partition("\n\n")[0]))
    assert overridden and {"limits.md", *overridden} <= pointing
    assert f"\n| `{feature}` |" in (ROOT / "conformance" / "implementing.md").read_text()


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_has_cases_in_each_profile_that_meets_it_and_for_those_who_lack_it(catalog, feature):
    listings = [listing for listing in catalog.values() if feature in listing.features]
    of_stores = {"chain", "writer", "races", "pruning", "mirrors", "editing"}
    wanted = {"delta-file", "writer", "held"} if feature in READ_FEATURES["DeltaBegin"] else of_stores
    assert wanted <= {it.profile for it in listings}
    assert {it.if_lacking for it in listings} == set(IfLacking)


@BOTH
def test_the_example_of_segments(tmp_path, command):
    dumps, results = read_dumps(section_on("segments"))
    hashes = {name: hashlib.sha256(message).hexdigest() for name, message in dumps.items()}
    assert hashes == {name: result for name, (_, result) in results.items()} and len(hashes) == 6
    *_, item_hash, plain_hash = hashes.values()
    content = list(dumps.values())[-1][:-1]
    store = Store({"layout1": cut_files({"m.pt": [(2, 4)]})})
    store.add(1, {"m.pt": content})
    assert item_digests(store.layouts[1])[0]["hash"].hex() == item_hash
    assert store.layouts[1]["files"][0]["plain_hash"].hex() == plain_hash
    write_tree(under("store", store.commit()), tmp_path)
    assert ask(command, tmp_path, restore_request(1, None))["outcome"] == "ok"
    assert read_tree(tmp_path / "out") == {"m.pt": content}


@BOTH
def test_the_example_of_tags(tmp_path, command):
    store = small_store(3, tagging([("Best", 1), ("best", 2), ("last.good", 4), ("lost", 9)]))
    store.add(20, small(4), [1])
    write_tree(under("store", store.commit()), tmp_path)
    for number, (name, result) in enumerate(rows_after("### Example of tags")):
        reply = ask(command, tmp_path, restore_request(name, None, f"out-{number}"))
        if result.startswith("serial "):
            assert read_tree(tmp_path / f"out-{number}") == small(int(result.removeprefix("serial ")))
        else:
            assert reply["class"] == result


@pytest.mark.parametrize(("keep_steps", "keep_every", "kept"), rows_after("### Example of file milestones"))
def test_the_example_of_file_milestones(tmp_path, keep_steps, keep_every, kept):
    rule = {"glob": "optimizer.pt", "keep_steps": int(keep_steps), "keep_every": int(keep_every)}
    store = Store({"chain.write_features": ["file-milestones"], "chain.retention": {"files": [rule]}})
    for step in range(0, 100, 10):
        store.add(step, small(step) | {"optimizer.pt": b"%d" % step})
    write_tree(under("store", store.commit()), tmp_path)
    request = {"operation": "prune", "store": "store", "key": None, "retention": None, "sweep": False}
    assert ask(REFERENCE, tmp_path, request)["outcome"] == "ok"
    live = StoredRun(tmp_path / "store").live
    assert ", ".join(str(step) for step in live if not dropped_files(live[step])) == kept


@BOTH
def test_the_example_of_settings(tmp_path, command):
    settings = {"exclude": ["*.env"], "has_anchor_every": True, "anchor_every": 2}
    files = under("store", small_store(1, setting(settings) | {"chain.last_anchor_serial": 1}).commit())
    steps = [20, 30, 40, 50]
    for step in steps:
        files |= under(
            f"step-{step}", {"model.safetensors": small(step)["model.safetensors"], "hub.env": b"?"}
        )
    write_tree(files, tmp_path)
    assert ask(command, tmp_path, publish_request(steps, None, False))["outcome"] == "ok"
    run = StoredRun(tmp_path / "store")
    for step, (_, paths, anchor) in zip(steps, rows_after("### Example of settings"), strict=True):
        assert [file.path for file in run.checkpoint(run.live[step]).layout.files] == [paths]
        assert any(not edge.base_serial for edge in run.live[step].edges) == (anchor == "yes")


@BOTH
def test_the_example_of_xxh3(tmp_path, command):
    dumps, results = read_dumps(section_on("xxh3"))
    assert [FUNCTIONS[results[name][0]](dumps[name]).hexdigest() for name in dumps] == [
        result for _, result in results.values()
    ]
    write_tree({"step-1/a": dumps["X of the only leaf"]}, tmp_path)
    assert ask(command, tmp_path, publish_request([1], None, False) | {"digest": "xxh3"})["outcome"] == "ok"
    run = StoredRun(tmp_path / "store")
    log = subprocess.check_output([PROGRAMS / "pulsepack", "log", "--json", tmp_path / "store"], text=True)
    for name, stored, for_people in rows_after("### Example of xxh3"):
        assert getattr(run.manifest(run.chain.head), f"{name}_digest").hex() == stored
        assert stored[32:] == results[f"the SHA-256 for the {name} digest"][1][:32]
        assert json.dumps(for_people) in log and stored not in log


@BOTH
@pytest.mark.parametrize(
    ("is_xxh3", "is_trusting", "outcome"),
    [(False, False, "mismatch"), (True, False, "ok"), (False, True, "untrusted"), (True, True, "untrusted")],
)
def test_the_threat_model_on_a_forged_edge_for_a_true_manifest(
    tmp_path, command, is_xxh3, is_trusting, outcome
):
    store = Store({"layout1.xxh3": is_xxh3})
    store.add(1, {"weights": TRUE_BLOCK})
    store.layouts[1]["files"][0]["data"] = FORGED_BLOCK
    store.records[1]["edges"] = [store.put_edge(0, 1, ())]
    write_tree(under("store", store.commit()), tmp_path)
    trust = named_key("first") if is_trusting else None
    reply = ask(command, tmp_path, restore_request(store.records[1]["manifest"]["sha256"], trust))
    assert reply.get("class", reply["outcome"]) == outcome
    assert outcome != "ok" or read_tree(tmp_path / "out") == {"weights": FORGED_BLOCK}


@BOTH
def test_the_example_of_delta_segments(tmp_path, command):
    numbers, old, new, ways = zip(*rows_after("### Example of delta segments"), strict=True)
    base, target = ({"m.pt": "".join(blocks).encode()} for blocks in (old, new))
    edits = {
        stage: cut_files({"m.pt": [(len(blocks[0]), len(blocks[1]))]})
        for stage, blocks in (("base_layout", old), ("layout", new))
    }
    case = patch_case("FEA-23", "ok", edits, base, target)
    _, payloads = delta_file.read_runs(delta_file.read_frames(case.inputs["delta"], None)[delta_file.RUN])
    assert ways == tuple("a coded block" if int(number) in payloads else "a span" for number in numbers)
    write_tree(case.inputs, tmp_path)
    assert ask(command, tmp_path, case.request)["outcome"] == "ok"
    assert read_tree(tmp_path / "out") == target


def example_of_origin():
    lender = lender_of(parent_store(checkpoint={"w": b"base"}), 1, "lab/sft", "../../sft")
    store = Store({"lender": lender})
    store.add(1, {"w": b"base", "x": b"new"})
    return store


@BOTH
def test_the_example_of_origin(tmp_path, command):
    dumps, results = read_dumps(section_on("origin"))
    store = example_of_origin()
    write_tree(under("lab/sweep/7", store.commit()) | store.beside(), tmp_path)
    run = StoredRun(tmp_path / "lab/sweep/7")
    anchor = read_edge(run.store, run.chain.head.edges[0].root, run.chain.head.manifest.sha256, None)
    (entry,) = anchor.root.borrowed
    assert [hashlib.sha256(it).digest() for it in dumps.values()] == [entry.sha256]
    assert [result for _, result in results.values()] == [entry.sha256.hex()]
    kept, coded = rows_after("### Example of origin")
    assert kept[:2] == [str(entry.block), f"a borrowed block, with the `position` {entry.position}"]
    assert list(anchor.coded) == [int(coded[0])]
    assert ask(command, tmp_path, restore_request(1, None) | {"store": "lab/sweep/7"})["outcome"] == "ok"
    assert read_tree(tmp_path / "out") == {"w": kept[2].encode(), "x": coded[2].encode()}


@pytest.mark.parametrize(("fork", "origin"), rows_after("| The fork is at |"))
def test_where_the_example_of_origin_leads(tmp_path, fork, origin):
    wanted = [] if origin.startswith("no place") else [origin]
    if not fork.startswith("s3://"):
        assert list(map(str, places_at(Path(fork), "../../sft"))) == wanted
        return
    objects, asked = under(fork.removeprefix("s3://"), example_of_origin().commit()), set()

    def respond(request):
        asked.add(f"s3://{request.path}")
        if request.path not in objects:
            return error(404, "NoSuchKey")
        reply = honest_reply(request, objects[request.path])
        reply.headers["ETag"] = '"1"'
        return reply

    with serving(respond) as url:
        reply = ask(REFERENCE, tmp_path, restore_request(1, None) | {"store": fork, "endpoint": url})
    assert reply["class"] == "missing"
    assert {it.removesuffix("/chain") for it in asked if it.endswith("/chain")} == {fork, *wanted}
