"""Runs the security guide's commands in order, and checks the output that the guide shows.

Each line of an `sh` block is a command. `minutebook` runs in this process, and its output may
be piped, redirected or assigned, as in `NAME=$(minutebook ... | jq ...)`. Each line of a `text`
block must be a line of the preceding block's output, where `…` stands for any text.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
GUIDE = ROOT / "docs" / "auditors" / "security.md"
ASSIGNMENT = re.compile(r"(?:export )?(\w+)=\$\((.*)\)")


def in_bash(command, given=""):
    command = ["bash", "-eo", "pipefail", "-c", command]
    return subprocess.run(
        command, input=given, text=True, stdout=subprocess.PIPE, check=True
    ).stdout


def run(line, cli):
    if not line.startswith("minutebook "):
        return in_bash(line)
    command, _, rest = line.replace(" > ", " | cat > ").partition(" | ")
    ran = cli(*map(os.path.expandvars, shlex.split(command, comments=True)[1:]))
    return in_bash(rest, ran.output) if rest else ran.output + ran.errors


def test_the_guides_commands_give_the_output_that_it_shows(cli, monkeypatch, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    blocks = re.findall(r"^```(sh|text)\n(.*?)^```", GUIDE.read_text(), re.DOTALL | re.MULTILINE)
    output = ""
    for kind, block in blocks:
        if kind == "text":
            for line in block.splitlines():
                pattern = ".*".join(map(re.escape, line.split("…")))
                assert re.search(f"^{pattern}$", output, re.MULTILINE), (
                    f"{line}\nis not in\n{output}"
                )
            continue
        output = ""
        for line in block.replace("\\\n", "").splitlines():
            if assignment := ASSIGNMENT.fullmatch(line):
                value = run(assignment[2], cli).strip()
                assert value, line
                monkeypatch.setenv(assignment[1], value)
            else:
                output += run(line, cli)

    assert {kind for kind, _ in blocks} == {"sh", "text"}
