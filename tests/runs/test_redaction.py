"""Redacting one event reaches the copies that the server and the runner made of it."""

import json

import pytest

from minutebook.domain.messages import Blob
from tests.api.calls import refused
from tests.domain.running import ask, call
from tests.runs.playing import ending, events


def holding(book, session, word="swordfish"):
    """The types of the events that still have the word."""
    return [it.type for it in book.events(session) if word in json.dumps(it.content, default=str)]


@pytest.mark.parametrize("kind", ["steer_queued", "message_appended"])
def test_a_steer_and_its_message_go_together(kind, ada, run):
    ada.steer(run.session, "swordfish " * 20_000)
    run.finish()
    assert len(holding(ada, run.session)) == 2
    [blob] = [Blob(**part["blob"]) for part in events(ada, run.session, kind)[-1].content["parts"]]

    erasure = ada.redact(run.session, events(ada, run.session, kind)[-1].version)

    assert (holding(ada, run.session), list(ada.search("swordfish"))) == ([], [])
    assert erasure.survivors == []
    with refused("blob_not_found"):
        list(ada.read_blob(run.session, blob))


def test_a_steer_redacted_while_it_waits_reaches_no_agent(ada, run):
    ada.redact(run.session, ada.steer(run.session, "swordfish").version)
    assert run.finish() == []
    assert ending(ada, run.session)[0] == "completed"


def test_a_prompt_redacted_while_it_waits_reaches_no_agent(ada, session, runner):
    ada.redact(session, ada.prompt(session, "swordfish").version)
    assert runner.claim() is None
    assert ending(ada, session) == ("cancelled", "redacted")


def test_a_tool_call_takes_its_approval_and_the_continuations_prompt_with_it(ada, run):
    called = run.append(call("for-q", arguments="swordfish")).version
    run.append(ask(arguments="swordfish"), ask("other", arguments="tuna"))
    run.finish("failed")
    ada.answer(next(ada.interactions()), "allow_once")
    assert len(holding(ada, run.session)) == 3

    ada.redact(run.session, called)

    assert holding(ada, run.session) == []
    assert holding(ada, run.session, "tuna") == ["session.interaction_opened"]


def test_an_answer_takes_the_continuations_prompt_with_it(ada, run):
    run.append({"type": "ask", "id": "q", "kind": "question", "text": "The password?"})
    run.finish("failed")
    ada.answer(next(ada.interactions()), "allow_once", answer="swordfish")
    assert len(holding(ada, run.session)) == 2
    ada.redact(run.session, events(ada, run.session, "interaction_answered")[0].version)
    assert (holding(ada, run.session), list(ada.search("swordfish"))) == ([], [])


def test_an_agent_that_knew_something_redacted_is_released_and_not_resumed(ada, runner, run):
    run.finish()
    ada.redact(run.session, run.assignment.prompt[0].version)
    idle = [run.session]
    assert runner.book.offer(runner.name, ada.harnesses(), idle_session_ids=idle) == idle
    ada.prompt(run.session, "Next")
    assert runner.claim().assignment.agent_session_id == ""


@pytest.mark.parametrize("how", ["redact", "erase"])
def test_nor_is_a_forks_agent_that_was_handed_it(how, ada, runner, run):
    run.finish()
    fork = ada.fork_session(run.session).id
    ada.prompt(fork, "Go on")
    runner.start().finish()
    if how == "redact":
        ada.redact(run.session, run.assignment.prompt[0].version)
    else:
        ada.erase_session(run.session)

    assert runner.book.offer(runner.name, ada.harnesses(), idle_session_ids=[fork]) == [fork]
    ada.prompt(fork, "Next")
    afresh = runner.start()
    assert afresh.assignment.agent_session_id == ""
    afresh.finish()
    ada.prompt(fork, "And next")
    assert runner.claim().assignment.agent_session_id == "its-own"
