"""spec/reading.md. This reader holds no step, so each of its paths starts with an anchor."""

from .chain import Chain
from .digests import check_plain_hashes, item_digest
from .edges import build_block
from .errors import Refusal, require
from .features.origin import NO_PLACES, Places, lend_to
from .flatbuffers import Table
from .manifest import read_manifest
from .model import Checkpoint
from .paths import cheapest_path


def select(chain: Chain, step: int | None = None, manifest: bytes | None = None) -> Table:
    """RED-2 and RED-3."""
    record: Table | None = chain.head
    if step is not None:
        record, pruned = chain.with_step(step), chain.body.pruned
        was_pruned = not record and pruned and pruned.lowest <= step <= pruned.highest
        require(not was_pruned, f"RED-3: step {step} was pruned", "pruned")
    elif manifest is not None:
        record = next((record for record in chain.records() if record.manifest.sha256 == manifest), None)
    if record is None:
        raise Refusal("not_found", "RED-3: there is no such step")
    return record


def read_step(chain: Chain, record: Table, places: Places = NO_PLACES) -> Checkpoint:
    layout, digests, scheme = read_manifest(chain.store, chain.run, record)
    dropped: set[int] = set()
    for files in record.dropped_files:
        require(files.first + files.count <= len(layout.files), "CHN-8: a range is outside the files")
        dropped.update(range(len(layout.files))[files.first :][: files.count])

    path = cheapest_path(chain, record)
    expected_counts = [edge.base_block_count for edge in path[1:]] + [layout.block_count]
    require([edge.block_count for edge in path] == expected_counts, "EDG-3: the numbers of blocks disagree")
    lend_to(path[0], chain.store, places)

    items = []
    for item, file in enumerate(layout.item_files):
        blocks = []
        if file not in dropped:  # RED-5
            blocks = [build_block(path, n, length, {}) for n, length in layout.blocks_of(item)]
            require(item_digest(blocks, scheme) == digests[item], f"RED-4: item {item} is wrong", "mismatch")
        items.append(blocks)
    checkpoint = Checkpoint(layout, items, frozenset(dropped))
    check_plain_hashes(checkpoint, scheme)
    return checkpoint


def check_continues(seen: Chain, chain: Chain) -> None:
    """A follower's checks. Its memory here is simply the last chain that it accepted."""
    old, new = seen.body, chain.body
    require(chain.run == seen.run, "RED-7: the chain is of another run", "rollback")
    require((new.epoch, new.generation) >= (old.epoch, old.generation), "RED-8: an older chain", "rollback")
    require(not seen.keys or seen.keys[-1] in chain.keys, "RED-9: the known key is gone", "untrusted")
    if new.epoch != old.epoch:
        return
    d = new.generation - old.generation
    if d == 0:
        continues = chain.hash == seen.hash
    elif len(new.commits) >= d:
        continues = new.commits[d - 1].previous == seen.hash
    else:
        record = chain.with_serial(seen.head.serial)
        same_step = record is None or record.manifest.sha256 == seen.head.manifest.sha256
        continues = chain.head.serial >= seen.head.serial and same_step
    require(continues, "RED-10: the chain is a fork", "rollback")
