import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.fuzz.planted import SEED
from tests.fuzz.targets import TARGETS

ROOT = Path(__file__).parents[2]
SLOW = ["atif", "own-jsonl", "documents", "otlp-dump", "zstd", "import", "acp-stored", "spool"]
SLOW += ["resume"]


class Row(NamedTuple):
    accepted: int
    refused: int
    faults: int
    codes: list[str]


def run(module, *options):
    command = [sys.executable, "-m", module, "--seed", "1", *map(str, options)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def table(ran):
    rows = (line.split() for line in ran.stdout.splitlines()[2:])
    return {name: Row(*map(int, rest[:3]), rest[3:]) for name, _, *rest in rows}


@pytest.mark.parametrize(
    ("names", "inputs"),
    [(SLOW, 10), ([name for name in TARGETS if name not in SLOW], 40)],
    ids=["slow targets", "quick targets"],
)
def test_spoiled_input_gives_a_result_or_a_coded_error(names, inputs, tmp_path):
    ran = run("tests.fuzz", *names, "--inputs", inputs, "--save", tmp_path)

    assert (ran.returncode, list(table(ran))) == (0, names), ran.stderr
    for name, row in table(ran).items():
        # No changed cursor is good, but one that has expired has passed its checksum.
        assert row.accepted or "cursor_expired" in row.codes, f"{name} stops at its first check"
        # Markdown that is not understood is shown as typed, and such a tool call is still listed.
        assert row.refused or name in ("markdown", "actions"), f"{name} gets nothing bad"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    caps = ["--cpu-seconds", 0.3, "--memory-mib", 512]
    return run(
        "tests.fuzz.planted", "--inputs", 3, *caps, "--save", tmp_path_factory.mktemp("kept")
    )


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("raises", "KeyError"),
        ("is-vague", "MinutebookError"),
        ("loops", "cap on processor time"),
        ("allocates", "MemoryError"),
        ("exits", "status 3"),
    ],
)
def test_a_planted_fault_is_named_with_its_seed_and_its_input_is_saved(planted, target, cause):
    report = rf"^{target} fails on input \d of seed 1: (.*?)--replay (\S+)"
    what, saved = re.search(report, planted.stderr, re.DOTALL | re.MULTILINE).groups()

    assert (planted.returncode, cause in what) == (1, True)
    assert Path(saved).read_bytes() != SEED


def test_a_coded_refusal_is_no_fault_unless_the_input_is_valid(planted):
    rows = table(planted)

    assert (rows["refuses"].faults, rows["refuses"].codes) == (0, ["cursor_malformed"])
    assert rows["refuses-all"].faults == 1


def test_a_saved_input_fails_again(planted, tmp_path):
    saved = re.search(r"raises --replay (\S+)", planted.stderr)[1]

    ran = run("tests.fuzz.planted", "raises", "--replay", saved, "--save", tmp_path)

    assert table(ran) == {"raises": Row(accepted=0, refused=0, faults=1, codes=[])}
    assert (tmp_path / "raises-1-1").read_bytes() == Path(saved).read_bytes()
