"""Staged records are durable, bounded, and within the reach of erasure."""

import asyncio
import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from minutebook.commands.otlp import assembly, stored
from minutebook.domain import errors
from minutebook.formats.otlp import genai, timeline, traces
from minutebook.gateways.otlp.exports import Body, observe
from minutebook.store.otlp_staging import OtlpStaging
from minutebook.store.owner_directory import caller_for
from tests.otlp.exports import assistant, chat, export, turns, user
from tests.otlp.receiver import tokens

TEXTS = [("My key is sk-1234", "Noted"), ("Thanks", "Welcome"), ("Bye", "Goodbye")]
LINES = [it for prompt, answer in TEXTS for it in (f"user: {prompt}", f"assistant: {answer}")]


def version_of(otlp, text):
    return next(it.version for it in otlp.book.transcript("c") if it.text == text)


def test_several_assemblers_at_once_record_a_conversation_once(otlp_on_both):
    otlp = otlp_on_both
    otlp.send(*turns(TEXTS))
    otlp._now += 2 * 10**6

    async def race():
        return await asyncio.gather(*(otlp.new_assembly().tick() for _ in range(3)))

    assert otlp.run(race()) == [[], [], []]
    assert (otlp.lines(), tokens(otlp.book.get_session("c"))) == (LINES, (300, 0, 0, 30))
    assert otlp.log.otlp.waiting().records == 0


def test_an_assembler_that_dies_after_its_append_does_no_harm(otlp, monkeypatch):
    def die(*_):
        raise errors.Unavailable

    with monkeypatch.context() as patch:
        patch.setattr(OtlpStaging, "save", die)
        otlp.send(*turns(TEXTS))
        otlp._now += 2 * 10**6
        assert len(otlp.run(otlp.assembly.tick())) == 1
        version = otlp.book.get_session("c").version

    otlp.wait()

    assert (otlp.book.get_session("c").version, otlp.log.otlp.waiting().records) == (version, 0)


STAGES = {
    "read": (genai, "read_messages"),
    "join": (traces, "_request"),
    "merge": (timeline, "essence"),
}


@pytest.mark.parametrize("where", STAGES.values(), ids=STAGES)
def test_a_record_that_breaks_the_mapping_is_kept_and_blocks_nothing(otlp, monkeypatch, where):
    works = getattr(*where)

    def breaks(*arguments):
        if "poison" in repr(arguments):
            raise KeyError
        return works(*arguments)

    monkeypatch.setattr(*where, breaks)

    otlp.deliver(*turns([("poison", "antidote")], "bad"), *turns(TEXTS))

    assert (otlp.lines(), otlp.lines("bad"), otlp.log.otlp.waiting().records) == (LINES, [], 0)
    assert [word in otlp.stored("bad") for word in ("poison", "antidote")] == [True, True]


def test_an_owner_whose_records_pile_up_is_told_to_retry(otlp_on_both, lower):
    otlp, (first, second, _) = otlp_on_both, turns(TEXTS)
    lower(OTLP_WAITING_BYTES=100)
    otlp.send(first)

    with pytest.raises(errors.Overloaded, match="otlp_waiting_bytes"):
        otlp.send(second)
    otlp.wait()
    otlp.deliver(second)

    assert otlp.lines() == LINES[:4]


def spans_of(bodies):
    return [it["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for it in bodies]


def test_one_owners_backlog_does_not_delay_another_owner(otlp_on_both):
    otlp = otlp_on_both
    lin = caller_for(otlp.log, "default", "https://issuer.example", "lin")
    otlp.send(*turns(TEXTS))
    otlp._now += 1000
    otlp.send(*turns(TEXTS), caller=lin)

    async def due():  # This blocks the event loop, so the stack's own job cannot come between.
        otlp._now += 2 * 10**6
        return otlp.log.otlp.due(2)

    assert [it.caller.owner for it in otlp.run(due())] == [otlp.stack.owner.owner, lin.owner]


def test_an_export_of_more_traces_than_one_round_takes_is_assembled_in_order(otlp, monkeypatch):
    monkeypatch.setattr(assembly, "_GROUPS_AT_ONCE", 2)
    texts = [(f"Q{n}", f"A{n}") for n in range(8)]

    otlp.send(export(*spans_of(turns(texts, None))))
    for _ in range(2):
        otlp.wait()

    assert [len(otlp.lines(it.id)) for it in otlp.sessions()] == [16]


def test_a_record_with_too_many_messages_is_rejected_alone(lower):
    lower(OTLP_MESSAGES=5)
    body = Body(json.dumps(export(*spans_of(turns(TEXTS)))).encode(), True)

    observed = observe("traces", body, 0)

    assert (len(observed.observations), observed.accepted, observed.rejected) == (2, 2, 1)


def test_a_huge_resource_is_not_copied_for_every_record(otlp, lower):
    lower(OTLP_RESOURCE_BYTES=2500)

    with pytest.raises(errors.LimitExceeded, match="otlp_resource_bytes"):
        otlp.send(export(*spans_of(turns(TEXTS)), service="x" * 1000))


def test_a_session_without_content_is_not_read_from_its_start(otlp, monkeypatch):
    silent = dict.fromkeys(["gen_ai.input.messages", "gen_ai.output.messages"])
    *earlier, last = (
        export(chat(f"t{n}/chat", 9 * n, [], assistant(""), system=None, more=silent))
        for n in range(20)
    )
    otlp.deliver(*earlier)
    read_back, read = stored.read, set()

    def backwards(*given):
        return (read.add(it.version) or it for it in otlp.log.backwards(*given))

    def watched(log, session, steps, since):
        # The store's own job may still be assembling the earlier requests, so ignore its reads.
        log = Mock(wraps=log, backwards=backwards) if len(steps) == 1 else log
        return read_back(log, session, steps, since)

    monkeypatch.setattr(stored, "SLACK_MESSAGES", 1)
    monkeypatch.setattr(stored, "read", watched)

    otlp.deliver(last)

    assert 0 < len(read) < 12
    assert tokens(otlp.book.get_session("c")) == (2000, 0, 0, 200)


def test_a_trace_past_the_limit_is_assembled_in_rounds(otlp, lower):
    lower(OTLP_GROUP_RECORDS=2)
    spans = [chat(f"t/root/{n}", n, [user(f"Q{n}")], assistant(f"A{n}")) for n in range(5)]

    otlp.deliver(export(*spans))
    for _ in range(3):
        otlp.wait()

    assert otlp.lines() == [it for n in range(5) for it in (f"user: Q{n}", f"assistant: A{n}")]


def test_redacted_text_does_not_come_back_with_the_next_history(otlp_on_both):
    otlp, (first, *rest) = otlp_on_both, turns(TEXTS)
    [span] = first["resourceSpans"][0]["scopeSpans"][0]["spans"]
    span["attributes"].append({"key": "app.input", "value": {"stringValue": TEXTS[0][0]}})
    otlp.deliver(first)

    otlp.book.redact("c", version_of(otlp, TEXTS[0][0]))
    assert otlp.staged() == (0, 0)
    otlp.deliver(*rest, first, pause=True)

    assert otlp.lines() == ["user:  [erased]", *LINES[1:]]
    assert "sk-1234" not in otlp.stored()


def test_a_redaction_reaches_a_superseded_copy_and_a_repeat(otlp):
    bodies = turns([TEXTS[1], TEXTS[0], TEXTS[0]], keep=lambda history: history[-1:])
    otlp.send(bodies[1], bodies[0], pause=True)
    assert otlp.stored().count("sk-1234") == 2

    otlp.book.redact("c", version_of(otlp, TEXTS[0][0]))
    otlp.deliver(bodies[2])

    assert otlp.lines()[2:] == ["user:  [erased]", LINES[1], "user: [redacted]", LINES[1]]
    assert "sk-1234" not in otlp.stored()


@pytest.mark.parametrize("conversation", ["c", None])
def test_an_erased_conversation_does_not_come_back(otlp_on_both, conversation):
    otlp, (first, *rest) = otlp_on_both, turns(TEXTS, conversation)
    otlp.deliver(first)
    [session] = otlp.sessions()

    otlp.book.erase_session(session.id)
    assert otlp.staged() == (0, 0)
    otlp.deliver(*rest, first, pause=True)

    assert ([it.id for it in otlp.sessions() if not it.erased], otlp.staged()) == ([], (0, 0))


def test_erasing_a_person_removes_what_waits(otlp_on_both):
    otlp = otlp_on_both
    lin = caller_for(otlp.log, "default", "https://issuer.example", "lin")
    otlp.send(*turns(TEXTS), caller=lin)

    otlp.book.erase_person(lin.owner)

    assert otlp.staged() == (0, 0)


def test_two_senders_with_one_conversation_id_have_a_session_each(otlp):
    lin = caller_for(otlp.log, "default", "https://issuer.example", "lin")

    otlp.deliver(*turns([("Lin's question", "Yes")]), caller=lin)
    otlp.deliver(*turns(TEXTS))

    [theirs] = otlp.book.sessions(owner=lin.owner)
    assert (theirs.title, otlp.lines()) == ("Lin's question", LINES)


def test_a_collectors_session_is_the_record_and_its_owners_telemetry_joins_it(otlp):
    first, second, _ = turns(TEXTS)

    otlp.deliver(first, role="collector")
    otlp.deliver(second, caller=replace(otlp.stack.owner, role="member"))

    assert (otlp.book.get_session("c").collected, otlp.lines()) == (True, LINES[:4])
    assert len(otlp.sessions()) == 1
