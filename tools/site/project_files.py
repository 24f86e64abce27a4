"""A MkDocs hook that takes the pages from where they lie in the project, so that their links work in both."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("docs", "spec", "conformance", "compatibility", "fuzz")


def linked_files(page: Path) -> list[Path]:
    """Pictures and source code. A link that leads nowhere is left for MkDocs to report."""
    links = re.findall(r"\]\(([^)#\s:]+)[)#]", page.read_text(encoding="utf-8"))
    return [path.resolve() for link in links if (path := page.parent / link).is_file()]


def on_files(files: Files, config: MkDocsConfig, **_: Any) -> Files:
    pages = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))]
    pages = [page for page in pages if not any(part.startswith(".") for part in page.relative_to(ROOT).parts)]
    for path in sorted({*pages, *(linked for page in pages for linked in linked_files(page))}):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files
