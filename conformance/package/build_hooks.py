"""Builds the package from the folders where they lie. Some of them are outside that of pyproject.toml."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

PACKAGE = "pulsepack_conformance"
SUITE = [
    "VERSION",
    "audit",
    "cases",
    "generator",
    "minimal/adapter",
    "minimal/minipack",
    "requirements.txt",
    "runner",
]
BESIDE_THE_SUITE = ["schema", "spec"]


class Files(BuildHookInterface):  # type: ignore[type-arg]
    """They are forced in, so that no pattern of a .gitignore can drop a case's file."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        suite = Path(self.root)
        is_sdist = (suite / "PKG-INFO").exists()
        project = suite if is_sdist else suite.parent
        if self.target_name == "sdist":
            files = {suite / name: name for name in SUITE}
            files |= {project / name: name for name in BESIDE_THE_SUITE}
        else:
            # The code finds its data by relative paths, so the wheel has the repository's layout.
            files = {suite / name: f"{PACKAGE}/conformance/{name}" for name in SUITE}
            files |= {project / name: f"{PACKAGE}/{name}" for name in BESIDE_THE_SUITE}
            files |= {suite / "package" / PACKAGE: PACKAGE}
        build_data["force_include"] |= {str(source): target for source, target in files.items()}


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        lines = Path(self.root, "requirements.txt").read_text("utf-8").splitlines()
        metadata["dependencies"] = [line for line in lines if line and not line.startswith("#")]
