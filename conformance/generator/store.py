"""Stores.

Stages are named after objects and serials: manifest1, anchor1, delta2, delta1to3, page1 and chain. Each
stored object NAME also has NAME_key, NAME_ref and NAME_stored, which comes after hashing.
"""

from collections.abc import Collection, Sequence

from runner.cases import Json
from runner.files import Tree

from .coder import Coder, chunks, with_sizes
from .edits import Editor, Edits
from .flat import flatten, little
from .keys import Signer
from .lending import Lender
from .model import (
    block_count,
    digests_of,
    is_cut,
    item_digests,
    items_of,
    layout_of,
    sha256,
    size_of,
    u64,
    with_plain_hashes_of_its_kind,
)
from .objects import flat_object, header, list_pages

RUN_ID = bytes(range(16))


def grant(signer: Signer, key: Signer, generation: int, run: bytes = RUN_ID) -> Json:
    signature = signer.sign(b"pulsepack 1 key grant\0" + run + key.public + u64(generation))
    return {"key": key.public, "generation": generation, "signature": signature}


class Store:
    def __init__(
        self,
        edits: Edits | None = None,
        coder: Coder | None = None,
        key: Signer | None = None,
        run: bytes = RUN_ID,
        serials: Sequence[int] = (),
    ) -> None:
        """Records count from 1 in stages and arguments. The chain gives them `serials`, if there are any."""
        self.serials = dict(enumerate(serials, 1))
        self.edit, self.coder, self.key, self.run = Editor(edits), coder or Coder(), key, run
        self.grants: list[Json] = (
            [{"key": key.public, "generation": 0, "signature": bytes(64)}] if key else []
        )
        self.chain: Json = {"generation": 0, "commits": [], "pages": [], "steps": []}
        self.chain_hash = bytes(32)
        self.objects: Tree = {}
        self.shared: dict[bytes, Json] = {}
        self.records: dict[int, Json] = {}
        self.layouts: dict[int, Json] = {}
        self.head = 0
        self.page_count = 0

    def lender(self) -> Lender | None:
        """Stage: lender."""
        lender: Lender | None = self.edit("lender", None)
        return lender

    def beside(self) -> Tree:
        """What a case needs besides this store."""
        return lender.files if (lender := self.lender()) else {}

    def put(self, folder: str, name: str, content: bytes) -> Json:
        """Equal objects are stored once."""
        if content not in self.shared:
            key = self.edit(f"{name}_key", f"{folder}/{self.chain['generation']}-{len(self.shared)}.{name}")
            if (damaged := self.edit(f"{name}_stored", content)) is not None:
                self.objects[key] = damaged
            ref = {"key": key, "size": len(content), "sha256": sha256(content)}
            self.shared[content] = self.edit(f"{name}_ref", ref)
        return self.shared[content]

    def page(self, folder: str, name: str, content: bytes) -> Json:
        return (
            {"stored": self.put(folder, name, content)} if self.coder.stored_pages else {"inlined": content}
        )

    def put_manifest(self, serial: int, step: int) -> Json:
        """Stages: items1, and the pages files1, tensors1 and digests1."""
        layout = self.layouts[serial]
        items = self.edit(f"items{serial}", item_digests(layout))
        size = sum(map(size_of, items_of(layout)))
        manifest: Json = {"run": self.run, "step": step, "size": size, **digests_of(layout, items)}
        if self.head:
            manifest["parent"] = self.records[self.head]["manifest"]["sha256"]
        uses = {"segments": any(map(is_cut, layout["files"])), "xxh3": layout.get("xxh3")}
        if features := [name for name in uses if uses[name]]:
            manifest["read_features"] = features
        for what, entries in ("file", layout["files"]), ("tensor", layout["tensors"]), ("digest", items):
            name = f"{what}s{serial}"
            pages = list_pages(f"{what.title()}Page", name, entries, self.coder, self.edit)
            manifest[f"{what}_pages"] = [self.page("manifests", name, page) for page in pages]
        name = f"manifest{serial}"
        return self.put("manifests", name, flat_object("Manifest", name, manifest, self.coder, self.edit))

    def put_pack(self, folder: str, name: str, blocks: list[Json]) -> Json:
        """Stages: EDGE_header, EDGE_index, and EDGE_pack for the object."""
        cuts = chunks(with_sizes(blocks), self.coder.run_blocks)
        runs = [b"".join(block["payload"] for block in part) for part in cuts]
        runs[0] = self.edit(f"{name}_header", header("Pack")) + runs[0]
        entries = [
            {"sha256": sha256(run), "block_count": len(part)} for run, part in zip(runs, cuts, strict=True)
        ]
        value = {"runs": entries, "blocks": with_sizes(blocks)}
        index = self.page(
            folder, f"{name}_index", flat_object("PackIndex", f"{name}_index", value, self.coder, self.edit)
        )
        ref = self.put(folder, f"{name}_pack", b"".join(runs))
        ends = {"first_block": blocks[0]["block"], "last_block": blocks[-1]["block"]}
        return {"key": ref["key"], "size": ref["size"], **ends, "index": index}

    def put_edge(self, base: int, serial: int, dropped: Collection[int]) -> Json:
        """Stages: EDGE_plan, and EDGE_packs for the coded blocks of each pack."""
        kind = "delta" if base else "anchor"
        name = f"{kind}{serial}" if base in (0, serial - 1) else f"delta{base}to{serial}"
        lender = None if base else self.lender()
        old = lender.layout if lender else self.layouts.get(base)
        plan = self.edit(f"{name}_plan", self.coder.plan(old, self.layouts[serial], dropped))
        shares = [plan["blocks"][i :: self.coder.packs] for i in reversed(range(self.coder.packs))]
        packs = [self.put_pack(f"{kind}s", name, part) for part in self.edit(f"{name}_packs", shares) if part]
        edge = {"spans": plan["spans"], "packs": packs} | (lender.fields_for(plan["spans"]) if lender else {})
        for end, field, count in (serial, "target", "block_count"), (base, "base", "base_block_count"):
            if end:
                edge[field] = self.records[end]["manifest"]["sha256"]
                edge[count] = block_count(items_of(self.layouts[end]))
        root = self.put(f"{kind}s", name, flat_object(kind.title(), name, edge, self.coder, self.edit))
        indexes = [pack["index"]["stored"] for pack in packs if "stored" in pack["index"]]
        total_size = sum(part["size"] for part in [root, *packs, *indexes])
        sizes = {
            "total_size": total_size,
            "borrowed_size": sum(it["size"] for it in edge.get("borrowed", [])),
        }
        return {"base_serial": self.serials.get(base, base), "root": root, **sizes}

    def add(
        self, step: int, checkpoint: Tree, bases: Sequence[int] = (), dropped: Collection[int] = ()
    ) -> None:
        """May rewind. `bases` are serials, by default the head's. Stages: layout1 and record1."""
        serial = len(self.records) + 1
        self.layouts[serial] = with_plain_hashes_of_its_kind(
            self.edit(f"layout{serial}", layout_of(checkpoint))
        )
        self.records[serial] = record = {
            "serial": self.serials.get(serial, serial),
            "step": step,
            "manifest": self.put_manifest(serial, step),
        }
        record["edges"] = [self.put_edge(base, serial, dropped) for base in bases or [self.head]]
        record["dropped_files"] = [[file, 1] for file in sorted(dropped)]
        for older in self.chain["steps"]:
            older["abandoned"] = older.get("abandoned") or older["step"] >= step
        self.chain["steps"].append(self.edit(f"record{serial}", record))
        self.head = serial

    def insert(self, step: int, checkpoint: Tree) -> None:
        """Adds a step below the head, and gives the later records new serials. None may be in a page."""
        steps, head = self.chain["steps"], self.head
        first = next(i for i, it in enumerate(steps) if it["step"] > step and not it.get("abandoned"))
        self.chain["steps"], moved = steps[:first], steps[first:]
        numbers = {record["serial"]: number for number, record in self.records.items()}
        parents = [it["serial"] for it in self.chain["steps"] if not it.get("abandoned")]
        self.head = numbers[parents[-1]] if parents else 0
        self.serials[len(self.records) + 1] = serial = moved[-1]["serial"] + 1
        self.add(step, checkpoint)
        new = {record["serial"]: serial + i for i, record in enumerate(moved, 1)}
        self.serials |= {numbers[old]: new[old] for old in new}
        edges = [edge for record in moved for edge in record["edges"]]
        holders = [(it, "serial") for it in [*moved, *self.chain.get("tags", [])]]
        for holder, field in [
            *holders,
            *((it, "base_serial") for it in edges),
            (self.chain, "last_anchor_serial"),
        ]:
            holder[field] = new.get(holder.get(field), holder.get(field))
        self.chain["steps"] += moved
        self.head = head

    def fold(self, field: str, count: int) -> None:
        """Moves the first `count` steps, or the last `count` pages, of the chain into a page."""
        self.page_count += 1
        name, entries = f"page{self.page_count}", self.chain[field]
        moved, self.chain[field] = (
            (entries[:count], entries[count:]) if field == "steps" else (entries[-count:], entries[:-count])
        )
        bounds = {
            bound: extreme(entry.get(bound, entry.get(bound.partition("_")[2])) for entry in moved)
            for bound, extreme in (
                ("first_serial", min),
                ("last_serial", max),
                ("lowest_step", min),
                ("highest_step", max),
            )
        }
        ref = self.put("pages", name, flat_object("ChainPage", name, {field: moved}, self.coder, self.edit))
        self.chain["pages"].append(
            {"page": ref, "level": max(e.get("level", -1) for e in moved) + 1, **bounds}
        )

    def rotate(self, key: Signer) -> None:
        assert self.key
        self.grants.append(grant(self.key, key, self.chain["generation"] + 1, self.run))
        self.key = key

    def seal(self, edit: Editor) -> bytes:
        """Stages: chain, body, envelope, signature and chain_bytes."""
        chain = self.chain
        if lender := self.lender():
            names = [*chain.get("write_features", []), "origin"]
            chain = chain | {"origin": lender.origin, "write_features": names}
        body = edit("body", flatten("Chain", edit("chain", chain), self.coder.style))
        parts = {"run": self.run, "grants": self.grants, "size": len(body), "label": b"pulsepack 1 chain\0"}
        parts = edit("envelope", {**parts, "header": header("Chain"), "signer": self.key})
        out = parts["header"] + parts["run"] + little(parts.get("count", len(parts["grants"])), 4)
        out += little(parts["size"], 4)
        out += b"".join(g["key"] + u64(g["generation"]) + g["signature"] for g in parts["grants"]) + body
        if parts["signer"]:
            out += edit("signature", parts["signer"].sign(parts["label"] + sha256(out)))
        out = edit("chain_bytes", out)
        return bytes(out + sha256(out))

    def commit(self, edits: Edits | None = None) -> Tree:
        """The store's next state. `edits` are for this chain alone, and replace the store's."""
        self.chain["generation"] += 1
        attempt = sha256(self.chain_hash + u64(len(self.objects)))[:16]
        self.chain["commits"] = [[attempt, self.chain_hash], *self.chain["commits"][:31]]
        edit = Editor(edits) if edits else self.edit
        chain = self.seal(edit)
        self.chain_hash = sha256(chain)
        stored = edit("chain_stored", chain)
        edit.finish()
        return self.objects | ({} if stored is None else {"chain": stored})
