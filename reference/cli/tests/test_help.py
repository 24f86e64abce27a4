"""The help, and completion in real shells."""

import re
import shutil
import subprocess

import pytest


def test_the_help_groups_the_verbs_and_each_has_an_example(cli):
    groups = {
        heading: re.findall(r"^  ([a-z-]+) ", lines, re.MULTILINE)
        for heading, lines in re.findall(r"^(\S.*):\n((?:  .*\n)+)", cli("--help").stdout, re.MULTILINE)
        if not heading.endswith(("ptions", "Example"))
    }
    assert groups["Get weights back"] == ["restore", "pull"] and len(groups) == 7
    for verbs in groups.values():
        for verb in verbs:
            assert f"Example:\n  pulsepack {verb} " in cli(verb, "--help").stdout


# Each takes the line as its first argument, and prints what the script in `completions` offers.
ASK = {
    "bash": """source completions; COMP_WORDS=(${1% *} "${1##* }"); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _pulsepack; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": 'source completions; complete --do-complete "$argv[1]" | string split --fields 1 \\t',
    # zsh completes only on a terminal. Ctrl-D lists the matches, between two showings of the line.
    "zsh": r"""zmodload zsh/zpty; TERM=dumb zpty shell zsh -f -i
        zpty -w shell 'autoload compinit; compinit -D -u; source ./completions; PS1="is""ready "'
        zpty -r -m shell seen '*isready*2004h'
        zpty -w -n shell "$1"$'\C-d'
        zpty -r -m shell seen "*isready*$1"
        print -r -- $seen | sed '1d;$d' """,
}


@pytest.mark.parametrize("shell", ASK)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pulsepack re", {"rewind", "restore", "repair"}),
        ("pulsepack pull store out --fo", {"--follow"}),
        ("pulsepack prune store --keep-a", {"--keep-anchors"}),
        ("pulsepack publish store out --containers o", {"on", "off"}),
    ],
)
def test_shells_complete_verbs_options_and_values(cli, tmp_path, shell, line, offered):
    assert shutil.which(shell), f"{shell} is missing; tools/test installs it"
    (tmp_path / "completions").write_text(cli("completion", shell).stdout)
    command = [shell, "-c", ASK[shell], *([] if shell == "fish" else [shell]), line]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True)
    assert set(done.stdout.split()) == offered, done.stderr


def test_an_unknown_shell_is_refused(cli):
    assert "bash, zsh or fish" in cli("completion", "csh", fails="usage").stderr
