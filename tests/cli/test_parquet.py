import fcntl
import json
import shutil
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from minutebook import Client
from minutebook.cli.analytics.parquet_columns import batch
from minutebook.store.log.event_log import Log
from tests.processes import COMMAND
from tests.projections.entries import call, result, session_with, user
from tests.projections.spending import every_event, report

# Files of four events, and a kill at the Nth `fsync`: just before or just after a rename.
KILLED = """
import os, signal
from minutebook.cli.main import main
from minutebook.domain import limits

object.__setattr__(limits.PAGE_MESSAGES, "value", 2)
object.__setattr__(limits.EXPORT_FILE_EVENTS, "value", 4)
lives = iter(range({syncs} - 1, -1, -1))
os.fsync = lambda _: next(lives) or os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "events"


def read(folder):
    paths = sorted(folder.glob("*.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def positions(folder):
    return [row["position"] for row in read(folder)]


def test_a_later_export_writes_only_what_is_new(cli, book, session, folder):
    [first] = cli("export", "--parquet", folder, "--json").rows
    assert cli("export", "--parquet", folder) == (b"", "There are no new events to export.\n")
    book.append(session, user("More"))
    [second] = cli("export", "--parquet", folder, "--json").rows

    assert (first["events"], second["events"]) == (6, 2)
    assert positions(folder) == list(range(1, 9))
    assert [row["type"] for row in read(folder)].count("access.exported") == 2


def test_facts_are_typed_and_no_content_is_opened(cli, book, folder, monkeypatch):
    entries = [call("a", arguments="walrus"), result("a", text="walrus", failed=True)]
    session_with(book, *entries, report(input_tokens=3), title="walrus", project="a walrus")
    book.close()
    with Client() as settled:
        list(settled.search("walrus"))
    monkeypatch.delattr(Log, "open")

    cli("export", "--parquet", folder)

    *_, answered, spent, _exported = rows = read(folder)
    assert "walrus" not in str(rows)
    assert answered["results"] == [{"id": "a", "tool": "bash", "failed": True}]
    assert (spent["usage"]["input_tokens"], spent["usage"]["cost_usd"]) == (3, None)
    assert json.loads(spent["facts"])["usage"] == {"input_tokens": 3}


@pytest.mark.parametrize("newer", [{"type": "session.noted"}, {"schema_version": 99}])
def test_an_event_from_a_newer_release_passes_through(book, session, newer):
    facts = {"usage": "heavy", "model": [1]}
    [row] = batch([every_event(book)[-1].changed(newer | {"facts": facts})]).to_pylist()
    assert (row["usage"], row["model"], json.loads(row["facts"])) == (None, None, facts)


def test_files_and_row_groups_are_bounded(cli, book, folder, lower):
    session_with(book, *[user("Hi")] * 8)
    lower(PAGE_MESSAGES=2, EXPORT_FILE_EVENTS=6, EXPORT_GROUP_BYTES=1)

    files = cli("export", "--parquet", folder, "--json").rows

    assert [pq.read_metadata(file["path"]).num_row_groups for file in files] == [3, 3]
    assert positions(folder) == list(range(1, 12))


@pytest.mark.parametrize(("syncs", "kept"), [(1, 0), (2, 4), (3, 4)])
def test_a_killed_export_leaves_whole_files_and_is_resumed(cli, book, folder, syncs, kept):
    session_with(book, *[user("Hi")] * 8)
    script = KILLED.format(syncs=syncs)

    killed = subprocess.run([sys.executable, "-c", script, "export", "--parquet", folder])

    assert (killed.returncode, len(read(folder))) == (-signal.SIGKILL, kept)
    cli("export", "--parquet", folder)
    assert positions(folder) == list(range(1, 13))
    assert [path.name for path in folder.glob(".*")] == [".lock"]


def test_exports_at_once_write_each_event_once(server, folder):
    with server.client() as book:
        session_with(book, *[user("Hi")] * 998)
    exports = [subprocess.Popen([*COMMAND, "export", "--parquet", folder]) for _ in range(2)]
    assert [export.wait() for export in exports] == [0, 0]
    assert positions(folder) == list(range(1, 1002))


def test_the_wait_for_another_export_is_bounded(cli, folder, lower):
    lower(EXPORT_LOCK_SECONDS=0)
    folder.mkdir()
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "overloaded" in cli("export", "--parquet", folder, status=1).errors


def test_another_log_and_a_lost_history_are_refused(cli, home, folder, tmp_path):
    cli("info")
    shutil.copytree(home, tmp_path / "backup")
    for place, text in ((home, "Lost"), (tmp_path / "backup", "Written since")):
        with Client(home=place) as book:
            session_with(book, user(text))
    cli("export", "--parquet", folder)

    for name, code in (("backup", "cursor_expired"), ("other", "cursor_malformed")):
        ran = cli("--home", tmp_path / name, "export", "--parquet", folder, status=1)
        assert code in ran.errors
    assert positions(folder) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (lambda files: files[1].unlink(), "does not continue"),
        (lambda files: files[2].write_bytes(b"PAR1"), "is damaged"),
        (lambda files: files[0].with_name("mine.parquet").touch(), "not from an export"),
    ],
)
def test_a_harmed_folder_is_refused(cli, session, folder, lower, harm, complaint):
    lower(PAGE_MESSAGES=2, EXPORT_FILE_EVENTS=2)
    cli("export", "--parquet", folder)
    harm(sorted(folder.glob("*.parquet")))
    assert complaint in cli("export", "--parquet", folder, status=1).errors


def test_without_pyarrow_the_extra_is_named(cli, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "parquet extra" in cli("export", "--parquet", folder, status=1).errors


def test_the_tables_follow_prices_and_groups_and_hold_no_content(cli, book, folder, monkeypatch):
    me = book.identity().principal.id
    session = session_with(book, report(model="house", input_tokens=10**6), project="a walrus")
    book.add_to_group(group="Payments", owner=me)
    book.close()

    def tables():
        cli("export", "--parquet", folder)
        return {it.stem: pq.read_table(it).to_pylist() for it in (folder / "_tables").iterdir()}

    before = tables()
    monkeypatch.setenv(
        "MINUTEBOOK_PRICES", '[{"model": "house", "input_mtok": 2, "output_mtok": 2}]'
    )
    [spend] = tables()["spend"]

    assert (before["spend"][0]["spend_usd"], before["spend"][0]["unpriced_tokens"]) == (None, 10**6)
    assert (spend["session_id"], spend["spend_usd"], spend["unpriced_tokens"]) == (session, 2, 0)
    assert [(it["owner"], it["group"], it["until"]) for it in before["groups"]] == [
        (me, "Payments", None)
    ]
    assert [(it["owner"], bool(it["name"])) for it in before["people"]] == [(me, True)]
    assert "walrus" not in str(before)
    assert (spend["unreported_responses"], spend["doubtful_copies"]) == (0, 0)
    assert pq.read_table(folder).num_rows == len(read(folder))
