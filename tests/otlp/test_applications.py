"""Applications that are unlike the emitters' own examples."""

import json
from dataclasses import replace

import pytest

from minutebook.client.ids import session_id
from minutebook.domain.session.commands import DeleteSession
from tests.otlp.exports import CALL, assistant, chat, export, result, span, turns, user
from tests.otlp.receiver import counted, tokens
from tests.otlp.test_conversations import TEXTS, agent, as_lines, tool

LONG_TEXTS = [(prompt, f"{answer}, which goes on for a while. " * 3) for prompt, answer in TEXTS]


def all_lines(otlp):
    return sorted(otlp.lines(it.id) for it in otlp.sessions())


@pytest.mark.parametrize("pause", [False, True])
def test_a_trimmed_history_without_a_conversation_id_is_one_session(otlp, pause):
    otlp.deliver(*turns(LONG_TEXTS, None, lambda history: history[-3:]), pause=pause)

    assert all_lines(otlp) == [as_lines(LONG_TEXTS)]


def test_an_answer_that_two_conversations_have_joins_neither(otlp):
    canned = assistant(LONG_TEXTS[0][1])
    for start, name in enumerate(["Ann", "Bob"]):
        otlp.deliver(export(chat(f"{name}/chat", start, [user(name)], canned, None)))

    otlp.deliver(export(chat("t/chat", 3, [canned, user("Why?")], assistant("Because"), None)))

    assert sorted(map(len, all_lines(otlp))) == [2, 2, 3]


def test_side_requests_do_not_divide_a_conversation_without_an_id(otlp):
    history = []
    for n, (prompt, answer) in enumerate(TEXTS):
        history += [user(prompt), assistant(answer)]
        spans = [
            chat(f"t{n}/http/check", 9 * n, [user(f"Is {n} safe?")], assistant("Yes"), None),
            chat(f"t{n}/http/chat", 9 * n + 1, history[:-1], history[-1], None),
            chat(f"t{n}/http/title", 9 * n + 2, [user(f"Name {n}")], assistant("Chat"), None),
        ]
        otlp.deliver(export(*spans, span(f"t{n}/http", 9 * n, 9 * n + 3)))

    [lines] = all_lines(otlp)
    assert [it for it in lines if it in as_lines(TEXTS)] == as_lines(TEXTS)


def test_many_conversations_that_begin_alike_each_continue_one(otlp):
    greeting, names = [user("Hi"), assistant("Hello")], "ABCD"
    otlp.deliver(export(*(chat(f"{it}1/chat", 0, greeting[:1], greeting[1], None) for it in names)))

    second = (chat(f"{it}2/chat", 1, [*greeting, user(it)], assistant("Ok"), None) for it in names)
    otlp.deliver(export(*second))

    assert all_lines(otlp) == [as_lines([("Hi", "Hello"), (it, "Ok")]) for it in names]


def test_a_server_span_ends_its_trace_although_its_caller_exports_nothing(otlp):
    request = chat("t/http/chat", 1, [user("Hi")], assistant("Hello"), None)

    otlp.deliver(export(request, span("t/browser/http", 0, 2, kind=2)))

    assert all_lines(otlp) == [as_lines([("Hi", "Hello")])]


@pytest.mark.parametrize("pause", [False, True])
@pytest.mark.parametrize("has_agents", [False, True])
def test_each_turn_under_a_long_root_span_fails_by_itself(otlp, pause, has_agents):
    bodies = []
    for n, error in enumerate(["Down", "Down", None, "Down"]):
        answer = None if error else assistant(f"A{n}")
        spans = [chat(f"t/agent{n}/chat{n}", 9 * n, [user(f"Q{n}")], answer, error=error)]
        spans += [agent(f"t/root/agent{n}", 9 * n, 9 * n + 1, error=error)] * has_agents
        bodies.append(export(*spans))

    otlp.deliver(*bodies, export(span("t/root", 0, 40)), pause=pause)

    assert otlp.runs() == ["failed", "failed", "completed", "failed"]


@pytest.mark.parametrize("within_root", [1, 2])
def test_a_root_that_names_its_conversation_after_a_long_silence_keeps_it_whole(otlp, within_root):
    said = [it for prompt, answer in TEXTS for it in (user(prompt), assistant(answer))]

    def request(path, n, conversation=None):
        return chat(path, 400 * n, said[: 2 * n + 1], said[2 * n + 1], conversation)

    for n in range(within_root):
        otlp.wait(350)
        otlp.deliver(export(request(f"t/root/{n}", n)))
    otlp.wait(310 if within_root == 1 else 0)
    otlp.deliver(export(span("t/root", 0, 401, {"session.id": "c"})))
    otlp.deliver(export(request("u/chat", within_root, "c")))

    [session], count = otlp.sessions(), within_root + 1
    assert (otlp.lines(), tokens(session)) == (
        as_lines(TEXTS[:count]),
        (100 * count, 0, 0, 10 * count),
    )


def test_every_remote_agent_in_a_trace_is_recorded(otlp):
    remote = {"more": {"gen_ai.operation.name": "invoke_agent"}, "kind": 3}
    spans = [
        chat(f"t/root/{n}", n, [user(prompt)], assistant(answer), **remote)
        for n, (prompt, answer) in enumerate(TEXTS)
    ]

    otlp.deliver(export(*spans, span("t/root", 0, 9)))

    assert (otlp.lines(), tokens(otlp.book.get_session("c"))) == (as_lines(TEXTS), (400, 0, 0, 40))


def test_the_end_of_an_agent_within_a_tool_does_not_end_the_turn(otlp):
    asked = [user("Compare"), assistant(CALL)]
    inner = chat("t/scout/look", 1.1, [user("Look")], assistant("Sun"))
    last = chat("t/agent/last", 30, [*asked, result("Sun")], assistant("Go"))

    otlp.deliver(export(chat("t/agent/first", 0, asked[:1], asked[1])))
    otlp.deliver(export(inner, agent("t/tool/scout", 1, 2)))
    otlp.deliver(export(tool("t/agent/tool", 1, "Sun", seconds=28), last, agent("t/agent", 0, 31)))

    assert otlp.runs() == ["completed"]


def test_a_tool_that_fails_before_its_request_ends_blames_no_earlier_call(otlp):
    asked = [user("Where?"), assistant(CALL), result("Shipped")]
    again = assistant(CALL | {"id": "call_2", "arguments": {"id": "9"}})

    otlp.deliver(
        export(chat("t/agent/first", 0, asked[:1], asked[1]), tool("t/agent/one", 1, "Shipped")),
        export(tool("t/agent/two", 2.1, None, error="No such order", call_id="call_2")),
        export(chat("t/agent/second", 2, asked, again), agent("t/agent", 0, 3)),
        pause=True,
    )

    results = [it.parts[0] for it in otlp.book.transcript("c") if it.role == "tool"]
    assert [(it.call_id, it.failed) for it in results] == [("call_1", False), ("call_2", True)]


@pytest.mark.parametrize("pause", [False, True])
@pytest.mark.parametrize("has_content", [False, True])
def test_parallel_calls_of_one_tool_count_once_each(otlp, pause, has_content):
    calls = [CALL | {"id": f"call_{n}", "arguments": {"id": n}} for n in range(3)]
    asked = [user("Where?"), assistant(*calls), *(result(f"R{n}", f"call_{n}") for n in range(3))]
    more = {} if has_content else dict.fromkeys(["gen_ai.input.messages", "gen_ai.output.messages"])
    spans = [
        chat("t/agent/first", 0, asked[:1], asked[1], more=more),
        *(tool(f"t/agent/{n}", 1, f"R{n}", call_id=f"call_{n}", seconds=3 - n) for n in (2, 1, 0)),
        chat("t/agent/last", 5, asked, assistant("Here"), more=more),
        agent("t/agent", 0, 6),
    ]

    otlp.deliver(*map(export, spans), pause=pause)

    assert sorted(it for it in otlp.lines() if "tool:" in it) == [f"tool: R{n}" for n in range(3)]
    assert (counted(otlp.book, "tool_calls"), otlp.runs()) == (3, ["completed"])


STATES = {
    "numbered": lambda said: {
        f"llm.input_messages.{n}.message.content": it for n, it in enumerate(said)
    },
    "printed": lambda said: {
        "input.value": json.dumps([f"content='{it}' additional_kwargs={{}}" for it in said])
    },
    "items": lambda said: {
        "input.value": json.dumps([{"type": "function_call_output", "output": it} for it in said])
    },
    "nested": lambda said: {"input.value": json.dumps({"state": json.dumps([*map(user, said)])})},
}


@pytest.mark.parametrize("shape", STATES)
def test_a_frameworks_state_does_not_keep_the_history_again(otlp, shape):
    said = [f"message-{n} " + "x" * 200 for n in range(5)]
    named = {"openinference.span.kind": "CHAIN", "session.id": "c"}

    for n in range(5):
        otlp.send(export(span(f"t{n}/chain", n, n + 1, named | STATES[shape](said[: n + 1]))))
    otlp.wait()

    stored = otlp.stored()
    assert [stored.count(f"message-{n}") for n in range(5)] == [1] * 5


def test_any_conversation_id_names_its_session(otlp):
    names = [
        "4411",
        "team/ada:7?x=1",
        "Grüße 😀",
        "8D0C7A52-1B1F-4C59-9E1A-0A6B5F3C2D11",
        "x" * 200,
    ]
    otlp.deliver(*(turns([(name, "Hello")], name)[0] for name in names))

    for name in names:
        assert otlp.lines(name) == otlp.lines(session_id(otlp.book, name))
        assert otlp.lines(otlp.book.fork_session(name).id)[0].startswith(f"user: {name}")
        otlp.book.erase_session(name)


def test_odd_ids_names_and_times_leave_nothing_waiting(otlp):
    def request(name, conversation, start=0, **options):
        return chat(
            f"{name}/chat", start, [user(name)], assistant("Hello"), conversation, **options
        )

    otlp.deliver(
        export(request("nul", "a\0b"), request("half", "a\ud83d"), request("long", "é" * 5000)),
        export(request("future", "f", 10**10), request("past", "p", 1 - 1_790_000_000)),
        export(request("service", "s"), service="a\0\ud83d" * 200),
        export(request("huge", "h", more={"app.page": "x" * 900_000})),
    )

    assert otlp.log.otlp.waiting().records == 0
    assert [lines[1:] for lines in all_lines(otlp)] == [["assistant: Hello"]] * 7


@pytest.mark.parametrize("role", ["collector", None])
def test_a_conversation_goes_on_after_its_owner_deletes_it(otlp, role):
    first, second = turns(TEXTS[:2])
    otlp.deliver(first, role=role)

    delete = DeleteSession(session_id=otlp.book.get_session("c").id)
    otlp.run(
        otlp.stack.api.backend.sessions.delete(replace(otlp.stack.owner, role="member"), delete)
    )
    otlp.deliver(second, role=role)

    assert otlp.lines() == as_lines(TEXTS[:2])


def embedding(path, start, conversation=None):
    attributes = {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 7}
    return span(path, start, start + 0.1, attributes | {"session.id": conversation, "q": "secret"})


@pytest.mark.parametrize("conversation", [None, "c"])
def test_embeddings_alone_count_and_make_no_conversation(otlp, conversation):
    bodies = [export(embedding(f"t{n}/embed", n, conversation)) for n in range(3)]

    otlp.deliver(*bodies * 2, pause=True)
    otlp.wait(300)

    assert [it.title for it in otlp.book.sessions()] == ["Opens the store"]
    assert (counted(otlp.book, "input_tokens"), counted(otlp.book, "runs")) == (21, 0)
    [side] = otlp.book.sessions(archived="only")
    assert (side.project, otlp.log.otlp.waiting().records) == ("shop", 0)
    assert "secret" not in otlp.stored(side.id)


def test_an_embedding_that_comes_before_its_conversation_counts_in_it(otlp):
    otlp.deliver(export(embedding("e/embed", -1, "c")))
    otlp.deliver(*turns(TEXTS[:1]))
    otlp.wait(60)

    assert (tokens(otlp.book.get_session("c")), otlp.runs()) == ((107, 0, 0, 10), ["completed"])


def test_a_failure_that_comes_after_the_next_turn_marks_its_own_run(otlp):
    asked = [user("Where?"), assistant(CALL)]
    later = chat("u/chat", 10, [*asked, result("Lost"), user("Again")], assistant("Here"))

    otlp.deliver(export(chat("t/agent/first", 0, asked[:1], asked[1])), export(later), pause=True)
    otlp.deliver(export(agent("t/agent", 0, 2, error="Down")))

    assert (otlp.runs(), counted(otlp.book, "failed_runs")) == (["failed", "completed"], 1)
