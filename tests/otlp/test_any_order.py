"""Any order of the bodies, with any of them repeated, gives the same messages, runs and usage.

Set MINUTEBOOK_TEST_ORDERS to try more orders.
"""

import os
import random
from collections import Counter
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import pytest

from minutebook import Client
from minutebook.api.sessions import GET_TRANSCRIPT, LIST_SESSIONS
from minutebook.api.usage import GET_USAGE
from minutebook.store import owner_directory
from tests.otlp.emitters import EMITTERS
from tests.otlp.exports import CALL, assistant, chat, export, result, span, user
from tests.otlp.receiver import Receiver, line, tokens
from tests.otlp.test_captures import CAPTURES, bodies_of
from tests.otlp.test_conversations import agent, tool

ORDERS = int(os.environ.get("MINUTEBOOK_TEST_ORDERS", "2"))
CAPTURED = ["claude-code", "claude-code-json", "openai-v2", "openinference", "openllmetry"]
CAPTURED += ["pydantic-ai", "pydantic-ai-failed pydantic-ai-anthropic", "strands", "vercel-ai-7"]
SILENT = dict.fromkeys(["gen_ai.input.messages", "gen_ai.output.messages"])
TENANTS = (f"t{number}" for number in count())


@pytest.fixture(scope="module")
def otlp(tmp_path_factory):
    """The tests share one store, since each has tenants of its own."""
    folder = tmp_path_factory.mktemp("orders")
    kept = {name: it for name, it in os.environ.items() if not name.startswith("MINUTEBOOK_")}
    with (
        patch.dict(os.environ, kept | {"HOME": str(folder)}, clear=True),
        Client(home=folder / "home", latest=True) as book,
    ):
        yield Receiver(book)


def three_turns(more=None, fails=False):
    said, spans = [], []
    for n in range(3):
        call, start = CALL | {"id": f"call_{n}"}, 10 * n
        said.append(user(f"Q{n}"))
        if fails and n == 1:
            spans += [chat(f"t{n}/agent/first", start, said, None, error="Down")]
            spans += [agent(f"t{n}/agent", start, start + 1, error="Down")]
            continue
        spans += [chat(f"t{n}/agent/first", start, said, assistant(call), more=more)]
        said += [assistant(call), result(f"R{n}", call["id"])]
        spans += [tool(f"t{n}/agent/tool", start + 1, f"R{n}", call_id=call["id"])]
        spans += [chat(f"t{n}/agent/last", start + 2, said, assistant(f"A{n}"), more=more)]
        said.append(assistant(f"A{n}"))
        spans += [agent(f"t{n}/agent", start, start + 3)]
    return list(map(export, spans))


def long_root_without_content():
    final = SILENT | {"gen_ai.response.finish_reasons": ["stop"]}
    spans = [chat(f"t/root/{n}", 60 * n, [], assistant(""), more=final) for n in range(3)]
    return list(map(export, [*spans, span("t/root", 0, 200)]))


def retried_request():
    spans = [
        chat("t/agent/first", 0, [user("Where?")], None, error="Overloaded"),
        chat("t/agent/second", 30, [user("Where?")], assistant("Here")),
    ]
    return list(map(export, [*spans, agent("t/agent", 0, 31)]))


WRITTEN = {
    **{it.__name__: (it, 1) for it in EMITTERS},
    "three turns": (three_turns, 3),
    "three turns without content": (lambda: three_turns(SILENT), 3),
    "three turns of which one fails": (lambda: three_turns(fails=True), 3),
    "a long root without content": (long_root_without_content, 3),
    "a retried request": (retried_request, 1),
}


def recorded(otlp, caller):
    def ask(method, **fields):
        asked = method.request(token="latest", **fields)
        reply = otlp.run(otlp.stack.api.call(caller, method, asked))
        return method.response.model_validate_json(reply.model_dump_json(), extra="ignore")

    [row] = ask(LIST_SESSIONS).sessions
    messages, total = ask(GET_TRANSCRIPT, session_id=row.id).messages, ask(GET_USAGE).total
    types = Counter(it.type for it in otlp.log.stream(row.id, sealed=False))
    answers = {it.run_id for it in messages if it.role == "assistant"}
    return {
        "messages": list(map(line, messages)),
        "runs": (total.runs, total.failed_runs, types["session.run_started"], row.state),
        "runs with answers": len(answers),
        "usage": (tokens(row), total.input_tokens, total.output_tokens, total.tool_calls),
    }


def check_orders(otlp, bodies, runs):
    """Each order goes to a tenant of its own, and its bodies are assembled one by one."""
    chance = random.Random(len(bodies))
    numbers, orders = list(range(len(bodies))), []
    for _ in range(ORDERS):
        repeated = numbers + chance.choices(numbers, k=2)
        orders.append(chance.sample(repeated, len(repeated)))
    whole, *callers = (
        replace(owner_directory.caller_for(otlp.log, next(TENANTS), "home", "ada"), role="member")
        for _ in range(len(orders) + 1)
    )

    otlp.send(*bodies, caller=whole)
    for step in range(len(bodies) + 2):
        for caller, order in zip(callers, orders, strict=True):
            otlp.send(*(bodies[index] for index in order[step : step + 1]), caller=caller)
        otlp.wait()
    otlp.wait()

    expected = recorded(otlp, whole)
    assert expected["runs"][0] == runs
    found = ((order, recorded(otlp, it)) for it, order in zip(callers, orders, strict=True))
    differing = [
        (order, {name: it for name, it in got.items() if it != expected[name]})
        for order, got in found
        if got != expected
    ]
    assert not differing, "\n".join(map(str, [expected, *differing]))


@pytest.mark.skipif(not CAPTURES.is_dir(), reason=f"{CAPTURES} is absent")
@pytest.mark.parametrize("names", CAPTURED)
def test_a_capture_in_any_order(otlp, names):
    bodies = [it for name in names.split() for it in bodies_of(name) if "metrics" not in it.name]

    check_orders(otlp, bodies, runs=1 + len(names.split()))


@pytest.mark.parametrize("name", WRITTEN)
def test_a_written_conversation_in_any_order(otlp, name):
    bodies, runs = WRITTEN[name]

    check_orders(otlp, bodies(), runs)
