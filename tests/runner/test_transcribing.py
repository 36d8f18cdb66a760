import json
from typing import get_args

import pytest
from acp.schema import SessionNotification
from hypothesis import given
from hypothesis import strategies as st

from minutebook.domain import limits
from minutebook.domain.messages import Usage
from minutebook.runner import asks, frames
from minutebook.runner.eavesdropping import Eavesdropper
from minutebook.runner.options import Options
from minutebook.runner.scribe import Batch
from minutebook.runner.spending import Spending
from minutebook.runner.transcriber import UPDATES, Transcriber


def frame(**body):
    return frames.parse(json.dumps(body).encode() + b"\n")


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return frame(method="session/update", params=params)


def chunk(text, kind="agent_message_chunk", **more):
    return update(kind, content={"type": "text", "text": text}, **more)


def entries(*heard):
    transcriber = Transcriber()
    for each in heard:
        transcriber.hear(each)
    transcriber.end_turn({})
    return transcriber.take()


def test_every_update_of_the_sdk_is_mapped():
    variants = get_args(SessionNotification.model_fields["update"].annotation)
    assert {it.model_fields["session_update"].default for it in variants} == set(UPDATES)


def test_an_unknown_update_is_kept_as_it_came():
    unknown = update("mood_update", mood={"level": 10**30})
    [kept] = entries(unknown)
    assert (kept.name, kept.parts[0].text) == ("mood_update", unknown.raw.decode().strip())


def test_unknown_fields_of_a_known_update_are_kept():
    call = update("tool_call", toolCallId="c", kind="teleport", status="completed", to="Mars")
    called, _, spoken, _ = entries(call, odd := chunk("Hi", _meta={"a": 1}))
    assert (called.parts[0].name, called.original.data) == ("teleport", call.raw)
    assert spoken.original.data == odd.raw


def test_chunks_coalesce_until_their_kind_or_their_message_changes():
    heard = [chunk("Hm", "agent_thought_chunk"), chunk("a"), chunk(""), chunk("b")]
    found = entries(*heard, chunk("c", messageId="2"))
    assert [(it.type, getattr(it, "text", None)) for it in found] == [
        ("output_chunk", "Hm"),
        ("output_chunk", "ab"),
        ("output_end", None),
        ("output_chunk", "c"),
        ("output_end", None),
    ]


def test_an_answer_too_long_for_one_message_goes_on_in_the_next(book):
    text = "é" * limits.OUTPUT_BYTES.value
    session = book.create_session().id
    book.append(session, entries(chunk(text)))
    messages = [message.text for message in book.transcript(session)]
    assert (len(messages), "".join(messages)) == (3, text)


def test_a_pending_call_waits_for_its_arguments_and_keeps_only_its_last_progress():
    transcriber = Transcriber()
    transcriber.hear(update("tool_call", toolCallId="c", title="bash", rawInput={"cwd": "/"}))
    assert transcriber.take() == []
    progress = {"toolCallId": "c", "status": "in_progress", "title": "ls"}
    for number in range(50):
        transcriber.hear(
            update("tool_call_update", **progress, rawInput={"run": "ls"}, rawOutput=number)
        )
    transcriber.hear(update("tool_call_update", toolCallId="c", status="failed"))
    call, result = transcriber.take()
    assert (call.parts[0].name, call.parts[0].arguments) == ("bash", '{"run": "ls"}')
    assert (result.parts[0].text, result.parts[0].failed) == ("49", True)
    assert result.original.data.count(b"\n") == 2


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"name": "Read", "title": "notes"}, "Read"),
        ({"_meta": {"claudeCode": {"toolName": "Bash"}}, "title": "ls"}, "Bash"),
        ({"title": "files/touch", "rawInput": {"name": "a"}}, "files/touch"),
        ({"title": "salaries", "kind": "read", "locations": [{"path": "/hr/salaries"}]}, "read"),
        ({"title": "rm -rf secrets", "kind": "execute"}, "execute"),
    ],
)
def test_a_title_that_may_be_content_is_not_made_the_tools_name(fields, name):
    assert entries(update("tool_call", toolCallId="c", **fields))[0].parts[0].name == name


def test_a_change_to_a_file_is_shown_as_a_diff():
    diff = {"type": "diff", "path": "a.py", "oldText": "x\ny\n", "newText": "x\nz\n"}
    _, result = entries(update("tool_call", toolCallId="c", status="completed", content=[diff]))
    assert result.parts[0].text.endswith(" x\n-y\n+z")


@pytest.mark.parametrize(
    ("reported", "counted"),
    [
        ({"input": 10, "output": 5, "cachedRead": 4, "total": 19}, (10, 5, 4)),
        ({"input": 10, "output": 5, "cachedRead": 4, "total": 15}, (6, 5, 4)),
        ({"input": 10, "output": 5, "thought": 3, "total": 18}, (10, 8, None)),
        ({"input": 10, "output": 5, "thought": 3, "total": 15}, (10, 5, None)),
        ({"input": 0, "output": 0, "total": 0}, None),
    ],
)
def test_tokens_are_counted_once_however_the_agent_overlaps_them(reported, counted):
    usage = Spending().take({f"{name}Tokens": count for name, count in reported.items()})
    assert counted == (usage and (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens))


@pytest.mark.parametrize(
    ("recorded", "totals", "spent"),
    [(0.0, [1, 3], 3), (2.0, [3], 1), (2.0, [0.5], 0.5), (None, [7, 8], 1)],
)
def test_a_running_total_of_cost_becomes_what_is_new(recorded, totals, spent):
    spending = Spending(recorded)
    for total in totals:
        spending.learn({"cost": {"amount": total, "currency": "USD"}})
    assert (spending.take({}), spending.take({})) == (Usage(cost_usd=spent), None)


@pytest.mark.parametrize(
    ("current", "own", "modes"),
    [
        (
            "yolo",
            ["default", "autoEdit", "yolo"],
            {"default": "default", "accept_edits": "autoEdit"},
        ),
        ("agent", ["agent"], {"default": "agent"}),
        ("plan", ["plan", "yolo"], {"plan": "plan"}),
    ],
)
def test_modes_are_known_by_name_and_never_guessed(current, own, modes):
    options = Options()
    options.learn({"modes": {"currentModeId": current, "availableModes": [{"id": i} for i in own]}})
    assert options.modes({}) == modes


def test_a_refusal_is_never_passed_on_as_anything_wider():
    params = {"options": [{"optionId": k, "kind": k} for k in ("allow_always", "reject_always")]}
    assert asks.selection(params, "deny") == {"outcome": {"outcome": "cancelled"}}


_NAMES = """
    content type text data uri resource toolCallId toolCall status kind title rawInput rawOutput
    entries plan summary sessionId state capabilities cost amount used options configOptions
    category availableCommands name _meta requestedSchema properties enum oneOf message oldText
"""
_KEYS = _NAMES.split()
_WORDS = ["text", "image", "diff", "completed", "idle", "running", "s", "c", "\ud800", "x" * 2000]
_anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(_WORDS + _KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner),
    max_leaves=8,
)
_fields = st.dictionaries(st.sampled_from(_KEYS), _anything, max_size=6)
_kinds = st.sampled_from([*UPDATES, *asks.UNANSWERED])


@given(st.lists(st.tuples(_kinds, _fields), max_size=8))
def test_no_frame_however_misshapen_stops_the_record(heard):
    ears = Eavesdropper(None, "it")
    ears.from_editor(frame(id=1, method="session/prompt", params={"sessionId": "s"}))
    for number, (kind, fields) in enumerate(heard):
        if kind in UPDATES:
            ears.from_agent(update(kind, **fields))
        else:
            ears.from_agent(frame(id=number, method=kind, params=fields | {"sessionId": "s"}))
            ears.from_editor(frame(id=number, result=fields))
    ears.hang_up()
    batches = [Batch.model_validate_json(it.model_dump_json()) for it in ears.take()]
    own = [entry.type for it in batches if not it.target.parent for entry in it.entries]
    assert (own[0], own[-1]) == ("run_start", "run_end")
