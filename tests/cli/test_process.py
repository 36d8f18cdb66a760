"""What only a real process shows: terminals, pipes, signals and start-up."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.importers.desk import EXAMPLES, ROOT
from tests.importers.records import chat, jsonl
from tests.processes import COMMAND, output_of

pytestmark = [pytest.mark.new_interpreter, pytest.mark.usefixtures("plain_terminal")]
STYLE = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture
def plain_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def running(*arguments, **streams):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | streams) as process:
        try:
            yield process
        finally:
            process.kill()


def on_terminal(*arguments, streams=("stdout", "stderr")):
    """What reached the terminal, without its colours, and what reached a piped standard output."""
    ours, theirs = pty.openpty()
    with running(*arguments, **dict.fromkeys(streams, theirs)) as process, open(ours, "rb", 0) as f:
        os.close(theirs)
        screen = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := f.read(65536):
                screen += chunk
        piped, _ = process.communicate()
    assert process.returncode == 0, screen
    return STYLE.sub("", screen.decode()), piped


def test_help_imports_neither_pydantic_nor_grpc():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]

    ran = subprocess.run(command, capture_output=True, text=True, check=True)

    packages = {line.split()[-1].partition(".")[0] for line in ran.stderr.splitlines()}
    assert "typer" in packages
    assert packages.isdisjoint({"pydantic", "grpc"})


def test_a_terminal_gets_a_progress_bar_that_no_line_lands_on():
    screen, _ = on_terminal("import", EXAMPLES)

    after_erasing = [line.rpartition("\x1b[2K")[2] for line in screen.split("\r\n")]
    assert "Importing" in screen
    assert sum(line.startswith("imported") for line in after_erasing) == 6


def test_the_progress_bar_stays_out_of_a_pipe():
    screen, piped = on_terminal("import", EXAMPLES, "--json", streams=["stderr"])

    assert "Importing" in screen
    assert [json.loads(line)["status"] for line in piped.splitlines()] == ["imported"] * 6


def test_a_terminal_gets_text_broken_between_words(book, session):
    book.append(session, {"role": "user", "text": "several words " * 20})

    screen, _ = on_terminal("sessions", "show", session, "--last", 1)

    body = screen.splitlines()[-4:]
    assert all(line.startswith("  ") and len(line) <= 80 for line in body)
    assert " ".join(body).split() == ["several", "words"] * 20


def test_an_original_is_made_harmless_only_for_a_terminal(cli, tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(jsonl(*chat("one"), b"\x1b[2J\n"))
    session = cli("import", path, "--json").rows[0]["session_id"]
    export = ("sessions", "export", session, "--format", "original")

    assert on_terminal(*export)[0].endswith("\\x1b[2J\r\n")
    assert cli(*export).data.endswith(b"\x1b[2J\n")


@pytest.mark.parametrize("command", [("show",), ("show", "--json"), ("export",)])
def test_a_closed_pipe_ends_the_command_quietly(session, command):
    reader, writer = os.pipe()
    os.close(reader)

    with running("sessions", *command, session, stdout=writer) as process:
        os.close(writer)
        _, errors = process.communicate()

    assert (process.returncode, errors) == (1, b"")


def test_a_character_that_the_output_cannot_encode_is_replaced(book, session, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    book.append(session, {"role": "user", "text": "café 日本"})

    with running("sessions", "show", session) as process:
        output, errors = process.communicate()

    assert (output.splitlines()[-1], errors) == (b"  caf\xe9 ??", b"")


def test_follow_keeps_up_with_files_that_grow_and_appear(book, tmp_path):
    (folder := tmp_path / "files").mkdir()
    one, two = map(jsonl, chat("one", "two"))
    (folder / "a.jsonl").write_bytes(one)

    with running("import", folder, "--follow", "--json") as process:
        reports = map(json.loads, process.stdout)
        first = next(reports)
        with (folder / "a.jsonl").open("ab") as file:
            file.write(two)
        grown = next(reports)
        (tmp_path / "b").write_bytes(jsonl(*(r | {"sessionId": "b"} for r in chat("three"))))
        (tmp_path / "b").rename(folder / "b.jsonl")
        new = next(reports)
        process.terminate()
        assert process.wait() == 0

    assert [it["status"] for it in (first, grown, new)] == ["imported", "updated", "imported"]
    assert [message.text for message in book.transcript(first["session_id"])] == ["one", "two"]


def test_a_watch_replays_goes_live_and_ends_cleanly_when_stopped(book, session):
    cursor = next(book.watch(session)).cursor

    with running("watch", session[:8], "--after", cursor, "--json") as process:
        frames = map(json.loads, process.stdout)
        *replayed, marker = [next(frames) for _ in range(4)]
        book.append(session, {"role": "user", "text": "live"})
        live = next(frames)
        process.terminate()
        assert process.wait() == 0

    assert [frame["event"]["version"] for frame in [*replayed, live]] == [2, 3, 4, 5]
    assert (marker["phase"], marker["event"]) == ("live", None)


def test_the_demo_shows_every_step_and_leaves_the_users_home_alone(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "demo.py"]

    shown = output_of(*demo, cwd=tmp_path)

    assert re.findall(r"^\$ minutebook (?:sessions )?(\w+)", shown, re.MULTILINE) == [
        *("serve", "import", "list", "show", "show", "fork", "search", "watch", "rename", "watch"),
        *("run", "approvals", "diff", "audit", "audit"),
        *("import", "groups", "groups", "usage", "actions", "export", "audit"),
        *("erase", "show", "audit"),
    ]
    assert shown.splitlines()[-2].endswith("minutebook import")
    assert list(tmp_path.iterdir()) == []
