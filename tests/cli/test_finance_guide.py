"""Runs the guide for finance as a reader would, and compares the tables that it shows."""

import csv
import json
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_guide_runs_and_shows_what_it_says(cli, home, tmp_path, monkeypatch, capsysbinary):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/finance/guide.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    Path("examples").symlink_to(ROOT / "examples")
    printed = {}

    for kind, text in blocks:
        if kind == "sh":
            for line in text.splitlines():
                command, _, file = line.partition(" > ")
                printed[command] = output = cli(*shlex.split(command)[1:]).output
                if file:
                    Path(file).write_text(output)
        elif kind == "text":
            for shown, real in zip(text.splitlines(), output.splitlines(), strict=True):
                assert real.split()[: len(shown.split())] == shown.split()
        elif kind == "toml":
            (home / "minutebook.toml").write_text(text)
        else:
            exec(text, {})
            assert b"platform gpt-5-codex 0.005662 0\n" in capsysbinary.readouterr().out

    [alerts] = (it for command, it in printed.items() if "audit log" in command)
    assert [json.loads(it)["facts"]["percent"] for it in alerts.splitlines()] == [50, 80]
    assert any(re.search(r"^acme +\$0.0525", it, re.M) for it in printed.values())
    rows = csv.DictReader(Path("march.csv").read_text().splitlines())
    assert round(sum(float(row["spend_usd"]) for row in rows), 4) == 0.0427
    assert len([*Path("warehouse/_tables").glob("*.parquet")]) == 3
