"""Relative links in the Markdown files lead to a file, and to a heading in it."""

import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).resolve().parents[2]


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ +(.*?) *$", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    return not url.fragment or target.suffix != ".md" or unquote(url.fragment) in anchors_of(target)


def broken_links(page):
    text = re.sub(r"(?m)`[^`\n]*`|(?<=\n\n)(?:    .*\n)+", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)", text) if not leads_somewhere(page, link)]


def test_every_link_in_the_project_resolves():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    broken = {name: broken_links(ROOT / name) for name in names if (ROOT / name).is_file()}
    assert broken, "git lists no Markdown files"
    assert {name: links for name, links in broken.items() if links} == {}


def test_broken_links_are_found(tmp_path):
    (tmp_path / "a b.md").write_text("# The `pull` command\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[ok](a%20b.md#the-pull-command) [ok](#top) [ok](https://example.org/x) `x[i](code)`\n\n"
        "    x[i](code)\n\n```\nx[i](code)\n```\n[`bad`](gone.md) ![bad](a%20b.md#push)\n"
    )
    assert broken_links(page) == ["gone.md", "a%20b.md#push"]
