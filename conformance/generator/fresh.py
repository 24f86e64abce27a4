"""Cases made from a seed, which no adapter can know by heart. The real compressors take part in these."""

from dataclasses import replace
from functools import partial
from random import Random

import lz4.block
import zstandard
from runner.cases import Case, Catalog, listing_of

from . import sections
from .coder import Coder, erratic_coder
from .features.segments import random_segments
from .loco_scenarios import random_loco
from .scenarios import random_block, random_patch, random_publish, random_restore

PROFILES = ["blocks", "delta-file", "chain", "signatures", "writer", "loco", "segments"]


def library_coder(rng: Random) -> Coder:
    compressor = zstandard.ZstdCompressor(level=rng.choice([-5, 1, 3, 12]))

    def zstd(content: bytes) -> bytes:
        return sections.sized(1, compressor.compress(content))

    def lz4_section(content: bytes) -> bytes:
        return sections.sized(2, lz4.block.compress(content, store_size=False))

    return erratic_coder(rng, (sections.stored, sections.zstd, sections.lz4, zstd, lz4_section))


def random_case(profile: str, coder: Coder, damaged: bool) -> Case:
    if profile == "loco":
        return random_loco(coder, damaged)
    if profile == "segments":
        return random_segments(coder.rng)
    if profile == "blocks":
        return random_block(coder, damaged)
    if profile == "writer":
        return random_publish(coder.rng)
    if profile == "signatures":
        return coder.rng.choice([random_patch, random_restore])(coder, damaged, True)
    return (random_patch if profile == "delta-file" else random_restore)(coder, damaged, False)


def fresh_case(profile: str, name: str) -> Case:
    coder = library_coder(Random(name))
    damaged = coder.rng.random() < 0.25
    fault = ", with one defect" if damaged and profile not in ("writer", "segments") else ""
    return replace(random_case(profile, coder, damaged), description=f"All was drawn at random{fault}.")


def fresh_cases(count: int, seed: int) -> Catalog:
    names = {f"{profile}/random-{seed}-{i}": profile for profile in PROFILES for i in range(count)}
    return {name: listing_of(name, partial(fresh_case, profile, name)) for name, profile in names.items()}
