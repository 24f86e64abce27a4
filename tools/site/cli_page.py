"""Prints docs/reference/cli.md, from the help of the programs in a build folder."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

INTRODUCTION = """<!-- tools/build-site writes this page from the programs' help. -->

# Command line

This is what `pulsepack VERB --help` prints.
[Values, output and JSON](conventions.md) has the rules that all verbs share."""

SHARED_HEADINGS = ("General options", "Network options")


def paragraphs_of(command: list[str], environment: dict[str, str] | None = None) -> list[str]:
    text = subprocess.check_output([*command, "--help"], text=True, env=environment)
    return re.split(r"\n\n+", re.sub(r"(?m) +$", "", text).strip())


def fenced(*paragraphs: str) -> str:
    return "```text\n" + "\n\n".join(paragraphs) + "\n```"


def page_of(build: Path) -> str:
    program = str(build / "bin" / "pulsepack")
    index, sections, shared = ["| To | Use |", "|---|---|"], [], set()
    for paragraph in paragraphs_of([program]):
        task, _, listing = paragraph.partition(":\n")
        verbs = re.findall(r"(?m)^  ([a-z][a-z-]*)  ", listing)
        if not verbs:
            continue
        index.append(f"| {task.lower()} | {', '.join(f'[`{verb}`](#{verb})' for verb in verbs)} |")
        sections.append(f"## {task}")
        for verb in verbs:
            first, *rest = paragraphs_of([program, verb])
            summary, usage = first.split("\n", 1)
            common = {part for part in rest if part.startswith(SHARED_HEADINGS)}
            shared |= common
            note = " It takes the [network options](#shared-options)." if len(common) > 1 else ""
            sections += [
                f"### {verb}",
                f"{summary}.{note}",
                fenced(usage, *(it for it in rest if it not in common)),
            ]
    environment = os.environ | {"PYTHONPATH": str(build / "python"), "COLUMNS": "100"}
    sync = paragraphs_of([sys.executable, "-m", "pulsepack.engines"], environment)
    sections += ["## Shared options", "Every verb takes the general options.", fenced(*sorted(shared))]
    return "\n\n".join([INTRODUCTION, "\n".join(index), *sections, "## pulsepack-sync", fenced(*sync)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    print(page_of(parser.parse_args().build))
