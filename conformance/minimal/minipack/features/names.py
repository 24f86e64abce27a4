"""Where a feature is named, and which fields count only then."""

from collections.abc import Collection

from ..errors import require

READ_FEATURES = {"Manifest": ["segments", "xxh3"], "DeltaBegin": ["delta-segments"], "Edge": ["origin"]}
WRITE_FEATURES = ["tags", "file-milestones", "settings", "xxh3", "origin"]
FEATURES_OF_FIELD = {
    "File.segments": ["segments", "delta-segments"],
    "File.plain_hash": ["segments", "delta-segments"],
    "Chain.tags": ["tags"],
    "FileRetention.keep_every": ["file-milestones"],
    "Chain.settings": ["settings"],
    "Edge.origin": ["origin"],
    "Edge.borrowed": ["origin"],
    "Edge.origin_files": ["origin"],
    "Chain.origin": ["origin"],
    "EdgeRecord.borrowed_size": ["origin"],
}


def counts(field: str, named: Collection[str]) -> bool:
    """FEA-1."""
    return any(name in named for name in FEATURES_OF_FIELD[field])


def check_read_features(root_type: str, named: list[str]) -> None:
    for name in named:
        require(name in READ_FEATURES.get(root_type, []), f"VER-2, FEA-11: it needs {name!r}", "unsupported")


def check_write_features(named: list[str]) -> None:
    for name in named:
        require(name in WRITE_FEATURES, f"VER-4, FEA-11: writing needs {name!r}", "unsupported")
