"""The launcher patches the product from outside, so a change there could leave it idle."""

import json
import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from faults.bugs import BUGS
from faults.launcher import BUG_VARIABLE, CLOCK_VARIABLE, Clock
from faults.servers import Member
from minutebook import Client

ROOT = Path(__file__).parents[2]


def launch(clock_file, *arguments, **variables):
    ran = subprocess.run(
        [sys.executable, "-m", "faults.launcher", *arguments],
        env=os.environ | {CLOCK_VARIABLE: str(clock_file), **variables},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout


@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_finds_what_it_patches(bug, database_url, tmp_path):
    variables = {BUG_VARIABLE: bug, "MINUTEBOOK_DATABASE_URL": database_url}
    launch(tmp_path / "clock", "whoami", **variables)


def test_a_logged_defect_is_told_from_an_outage(tmp_path):
    member = Member(tmp_path / "worker-1", "projector", {}, bug="")
    member.directory.mkdir()
    defects = ["KeyError", "MinutebookError", "StoreCorrupt", "ValidationError"]
    errors = ["Unavailable", "KafkaTimeoutError", "TimeoutError", *defects]
    member.log.write_text("".join(json.dumps({"error": error}) + "\n" for error in errors))

    assert member.defects() == defects
    member.close()


def test_the_store_reads_the_skewed_clock(tmp_path):
    with Client() as book:
        session = book.create_session()
    (clock := Clock(tmp_path / "clock")).skew(3600)

    fork = json.loads(launch(tmp_path / "clock", "--json", "sessions", "fork", session.id))

    assert datetime.fromisoformat(fork["created_at"]).timestamp() > time.time() + 3000
    assert clock.skewed_readings
