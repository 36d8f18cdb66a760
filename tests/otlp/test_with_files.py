"""Telemetry beside an export of it, and a reparse of a session that has telemetry and a file."""

import json
from datetime import UTC, datetime

import pytest

from minutebook import Client
from minutebook.formats import claude_code
from tests.importers import records
from tests.importers.desk import Desk
from tests.otlp import emitters
from tests.otlp.emitters import (
    LINES,
    SESSION,
    claude_code_without_spans,
    claude_event,
    claude_file,
    claude_usage,
)
from tests.otlp.exports import START, export, log
from tests.otlp.receiver import counted
from tests.otlp.test_captures import CAPTURES, bodies_of

THREAD = "019c0000-1000-7000-8000-00000000c0de"
NAMES = ("input_tokens", "output_tokens", "tool_calls", "runs")


def codex_telemetry():
    return json.loads(json.dumps(emitters.codex()).replace('"c"', f'"{THREAD}"'))


def codex_file(desk):
    lines = [
        records.codex("session_meta", id=THREAD),
        records.event("task_started"),
        records.said("user", emitters.PROMPT),
        records.item("function_call", call_id="call_1", name="get_order", arguments="{}"),
        records.token_count(total=(1100, 1000, 10), last=(1100, 1000, 10)),
        records.token_count(total=(2201, 2001, 20), last=(1101, 1001, 10)),
    ]
    times = (datetime.fromtimestamp(START + it, UTC) for it in (0, 0, 0, 0.5, 0.5, 1.5))
    dated = (it | {"timestamp": at.isoformat()} for it, at in zip(lines, times, strict=True))
    return desk.write(*dated, name="rollout.jsonl")


def totals(book):
    return [counted(book, name) for name in NAMES]


@pytest.mark.parametrize("form", ["jsonl", "atif"])
def test_an_export_of_telemetry_counts_once_beside_it_or_the_file(otlp, cli, tmp_path, form):
    otlp.deliver(*codex_telemetry())
    [session], desk = otlp.sessions(), Desk(otlp.book, tmp_path)
    exported = desk.write(cli("sessions", "export", session.id, "--format", form).data)
    otlp.book.delete_session(session.id)

    assert [it.status for it in desk.run(exported)] == ["imported"]
    assert totals(otlp.book) == [200, 20, 1, 1]

    for order in (1, -1):
        with Client(home=tmp_path / f"home{order}") as book:
            for path in [exported, codex_file(desk)][::order]:
                Desk(book, tmp_path).run(path)
            assert totals(book) == [200, 20, 1, 1]


@pytest.mark.parametrize("order", [1, -1])
def test_telemetry_and_a_file_count_once_even_in_two_sessions(otlp, tmp_path, order):
    path = codex_file(Desk(otlp.book, tmp_path))
    first, second = [lambda: otlp.deliver(*codex_telemetry()), lambda: otlp.import_file(path)][
        ::order
    ]
    first()
    otlp.book.delete_session(THREAD)
    second()

    assert otlp.sessions()[0].tool_call_count == 1
    assert totals(otlp.book) == [200, 20, 1, 1]


@pytest.mark.parametrize("story", ["otlp 4", "4 otlp", "otlp 3", "3 otlp", "1 otlp 4"])
def test_a_reparse_corrects_the_files_part_of_a_session(otlp, tmp_path, story):
    """A number is an import of that many messages, by an importer that loses a result's text."""
    whole = claude_code._message_of

    def garbled(record):
        return json.loads(json.dumps(whole(record)).replace("in full", "lost"))

    for step in story.split():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(claude_code, "_message_of", garbled)
            if step == "otlp":
                otlp.deliver(*claude_code_without_spans())
            else:
                otlp.import_file(claude_file(tmp_path, int(step)))
        otlp.wait()
    [session] = otlp.sessions()
    assert "tool: lost" in otlp.lines(SESSION)

    done = otlp.book.reparse_session(session.id)
    otlp.wait()

    assert (done.status, done.messages_revised, done.messages_removed) == ("corrected", 1, 0)
    for view in ("transcript", "context"):
        assert otlp.lines(SESSION, view=view) == [*LINES[:2], "tool: in full", LINES[3]]
    assert otlp.book.reparse_session(session.id).status == "unchanged"
    otlp.import_file(claude_file(tmp_path))
    otlp.wait()
    [session] = otlp.sessions()
    assert otlp.lines(SESSION) == [*LINES[:2], "tool: in full", LINES[3]]
    assert (session.message_count, session.tool_call_count) == (4, 1)
    assert totals(otlp.book) == [200, 20, 1, 1]


def test_a_reparse_does_not_count_again_what_telemetry_counted_without_an_id(otlp, tmp_path):
    otlp.deliver(*codex_telemetry())
    [report] = otlp.import_file(codex_file(Desk(otlp.book, tmp_path)))
    otlp.wait()

    assert otlp.book.reparse_session(report.session_id).status == "unchanged"
    assert totals(otlp.book) == [200, 20, 1, 1]


def test_a_run_that_came_late_is_not_counted_again_from_the_file(otlp, tmp_path):
    later = {"event.name": "codex.user_prompt", "conversation.id": THREAD, "prompt": "And now?"}
    otlp.deliver(export(log("", 30, later, name="event otel/src/events.rs:1")))
    otlp.deliver(*codex_telemetry())

    otlp.import_file(codex_file(Desk(otlp.book, tmp_path)))

    assert any(it.facts.get("late") for it in otlp.book.events(THREAD))
    assert totals(otlp.book) == [200, 20, 1, 2]


def test_a_reparse_keeps_a_call_whose_plain_id_later_telemetry_used_again(otlp, tmp_path):
    [report] = otlp.import_file(codex_file(Desk(otlp.book, tmp_path)))
    named = {"conversation.id": THREAD, "tool_name": "ls", "call_id": "call_1", "prompt": "More"}
    for time, name in ((30, "user_prompt"), (31, "tool_result")):
        fields = named | {"event.name": f"codex.{name}"}
        otlp.deliver(export(log("", time, fields, name="event otel/src/events.rs:1")))
    before = totals(otlp.book)

    assert otlp.book.reparse_session(report.session_id).status == "unchanged"
    assert totals(otlp.book) == before


def claude_turn(number):
    """A turn's lines and its bodies. The second turn is interrupted, and the third fails."""
    start, named = 10 * number, {"prompt.id": f"p{number}"}
    request = f"req_011AbCdEfGhIjKlMnOpQr{number}"
    asked = records.user(f"u{number}", f"a{number - 1}" if number else None, f"Q{number}")
    answered = records.assistant(f"a{number}", f"u{number}", f"A{number}", requestId=request)
    lines = [
        line | {"sessionId": SESSION, "timestamp": (START + start + after) * 1000}
        for after, line in ((0, asked), (2, answered))
    ]
    bodies = [claude_event(start, "user_prompt", prompt=f"Q{number}", **named)]
    if number == 2:
        bodies.append(claude_event(start + 2, "api_error", error="Overloaded", **named))
    elif number != 1:
        bodies.append(claude_usage(start + 2, request, stop_reason="end_turn", **named))
    return lines, bodies


@pytest.mark.parametrize(
    "story",
    ["0123 file", "file 0123", "file 0 1 2 3", "0 1 file 2 3", "file 3 0 2 1", "0123 file 1 2"],
)
def test_a_claude_code_session_has_the_same_runs_wherever_its_file_comes(otlp, tmp_path, story):
    """A digit is the telemetry of that turn."""
    turns = [claude_turn(number) for number in range(4)]
    lines = (line for own, _ in turns for line in own)
    path = Desk(otlp.book, tmp_path).write(*lines, name=f"{SESSION}.jsonl")

    for step in story.split():
        if step == "file":
            otlp.import_file(path)
        else:
            otlp.deliver(*(body for it in step for body in turns[int(it)][1]))
        otlp.wait()

    assert otlp.runs(SESSION) == ["completed", "completed", "failed", "completed"]
    assert [counted(otlp.book, it) for it in ("runs", "failed_runs")] == [4, 1]
    assert len(otlp.lines(SESSION)) == 8


@pytest.mark.parametrize("order", [1, -1])
def test_a_gemini_session_has_its_run_whether_its_file_is_first_or_last(otlp, tmp_path, order):
    def dated(seconds, **fields):
        time = datetime.fromtimestamp(START + seconds, UTC).isoformat()
        return {"id": f"m{seconds}", "timestamp": time, **fields}

    tokens = {"input": 1100, "cached": 1000, "output": 10}
    messages = [dated(0, type="user", content=emitters.PROMPT)]
    messages += [dated(it, type="gemini", content="Said", tokens=tokens) for it in (0.5, 1.5)]
    chat = {"sessionId": "c", "projectHash": "p", "messages": messages}
    path = Desk(otlp.book, tmp_path).write(chat, name="session-1.json")

    steps = [lambda: otlp.deliver(*emitters.gemini_cli()), lambda: otlp.import_file(path)]
    for step in steps[::order]:
        step()
        otlp.wait()

    assert (otlp.runs(), counted(otlp.book, "runs")) == (["completed"], 1)


@pytest.mark.skipif(not CAPTURES.is_dir(), reason=f"{CAPTURES} is absent")
def test_a_run_that_a_span_began_is_not_begun_again_by_its_prompt_after_the_file(otlp):
    bodies = bodies_of("claude-code")
    [file] = (CAPTURES / "claude-code/transcript").iterdir()

    otlp.send(*(bodies[it - 1] for it in (8, 7, 2)), pause=True)
    otlp.import_file(file)
    otlp.send(*(bodies[it - 1] for it in (9, 4, 5, 1, 3)), pause=True)

    assert counted(otlp.book, "runs") == 2
