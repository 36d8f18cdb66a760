"""A resumed agent that also sends telemetry, which may arrive before its file."""

import json
from types import SimpleNamespace

import pytest

from tests.importers.desk import Desk
from tests.otlp import emitters
from tests.otlp.conftest import otlp, otlp_on_both  # noqa: F401
from tests.otlp.receiver import counted
from tests.projections.entries import assistant, session_with, user
from tests.resuming.files import append, lines


def resumed_in(receiver, harness):
    parent = session_with(receiver.book, user("Hi"), assistant("Hello"), user("Later"))
    return receiver.book.resume_session(parent, at_version=3, harness=harness)


def telemetry(resumed):
    is_codex = resumed.harness == "codex"
    sent = json.dumps(emitters.codex() if is_codex else emitters.claude_code_without_spans())
    named = '"c"' if is_codex else f'"{emitters.SESSION}"'
    return json.loads(sent.replace(named, f'"{resumed.harness_session_id}"'))


def said(book, session_id):
    context = book.transcript(session_id, view="context")
    return [it.text for it in context if it.text and it.role in ("user", "assistant")]


@pytest.mark.parametrize("harness", ["claude-code", "codex"])
def test_telemetry_alone_begins_a_fork(otlp_on_both, harness):  # noqa: F811
    book, resumed = otlp_on_both.book, resumed_in(otlp_on_both, harness)

    otlp_on_both.deliver(*telemetry(resumed))

    [fork] = book.sessions(parent_id=resumed.session_id)
    assert (fork.relation, fork.forked_at_version) == ("fork", 3)
    assert said(book, fork.id)[:3] == ["Hi", "Hello", emitters.PROMPT]


@pytest.mark.parametrize("story", ["otlp file", "file otlp", "untouched otlp file"])
def test_in_any_order_they_make_one_fork_that_counts_once(otlp, tmp_path, story):  # noqa: F811
    book, resumed = otlp.book, resumed_in(otlp, "claude-code")
    first, *rest = lines(SimpleNamespace(path=emitters.claude_file(tmp_path)))
    turn = [first | {"parentUuid": lines(resumed)[-1]["uuid"]}, *rest]

    for step in story.split():
        if step == "otlp":
            otlp.deliver(*telemetry(resumed))
            continue
        if step == "file":
            append(resumed, *(it | {"sessionId": resumed.harness_session_id} for it in turn))
        Desk(book, tmp_path).run(resumed.path)
        otlp.wait()

    [fork] = book.sessions(parent_id=resumed.session_id)
    assert (fork.relation, fork.forked_at_version, fork.tool_call_count) == ("fork", 3, 1)
    assert said(book, fork.id) == ["Hi", "Hello", emitters.PROMPT, emitters.ANSWER]
    assert (counted(book, "input_tokens"), counted(book, "tool_calls")) == (200, 1)
    assert book.reparse_session(fork.id).status == "unchanged"


def test_an_id_that_another_store_minted_forks_nothing(otlp):  # noqa: F811
    resumed = resumed_in(otlp, "codex")
    foreign = "00000000" + resumed.harness_session_id[8:]

    otlp.deliver(*telemetry(resumed._replace(harness_session_id=foreign)))

    assert otlp.book.get_session(key=f"codex:{foreign}").parent_id is None
