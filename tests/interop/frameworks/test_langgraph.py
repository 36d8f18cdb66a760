import operator
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, Send

from minutebook import AsyncClient
from minutebook.client.langgraph import MinutebookSaver
from minutebook.domain import errors
from tests.importers.desk import ROOT
from tests.interop.frameworks import graphs
from tests.interop.frameworks.graphs import THREAD, agent, delta_agent, nested_agent
from tests.interop.frameworks.record import holding, redact, shown, texts

pytestmark = pytest.mark.interop

KEY = "langgraph:t"
GRAPHS = pytest.mark.parametrize("build", [agent, delta_agent, nested_agent])
UNTIL_THE_INTERRUPT = """
from minutebook.client.langgraph import MinutebookSaver
from tests.interop.frameworks.graphs import THREAD, agent

graph = agent(MinutebookSaver())
graph.invoke({"messages": "Hello"}, THREAD)
print(graph.invoke({"messages": "pay 5"}, THREAD)["__interrupt__"][0].value)
"""


def say(graph, text, config=THREAD, **options):
    return graph.invoke({"messages": [HumanMessage(text, id=text)]}, config, **options)


def state_texts(graph, config=THREAD):
    return [it.text for it in graph.get_state(config).values.get("messages", [])]


def history(graph):
    """Without the ids that LangGraph mints at random."""
    return [
        (
            [(it.type, it.content) for it in state.values.get("messages", [])],
            state.next,
            state.metadata["step"],
            [it.value for it in state.interrupts],
        )
        for state in graph.get_state_history(THREAD)
    ]


def stored_bytes(book):
    return sum(len(it.original or b"") for it in book.events(book.get_session(key=KEY).id))


async def test_the_conformance_suite_passes_with_every_optional_capability(newcomer):
    @checkpointer_test(name="Minutebook")
    async def saver():
        yield MinutebookSaver(newcomer())

    results = (await validate(saver)).results

    assert [failure for result in results.values() for failure in result.failures] == []
    for capability in ("delete_for_runs", "copy_thread", "prune"):
        assert (results[capability].detected, results[capability].passed) == (True, True)
    assert sum(result.tests_passed for result in results.values()) == 81


def test_an_interrupt_resumes_in_a_new_process_and_replays_from_before_it(server):
    command = [sys.executable, "-c", UNTIL_THE_INTERRUPT]
    asked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (asked.stdout, asked.stderr) == ("Pay 5?\n", "")
    graph = agent(MinutebookSaver())

    graph.invoke(Command(resume="yes"), THREAD)
    assert state_texts(graph) == ["Hello", "Heard 1", "pay 5", "", "Paid 5", "Heard 5"]

    earlier = next(it for it in graph.get_state_history(THREAD) if it.next == ("tools",))
    assert graph.invoke(None, earlier.config)["__interrupt__"]
    graph.invoke(Command(resume="no"), THREAD)

    assert state_texts(graph) == ["Hello", "Heard 1", "pay 5", "", "Not paid", "Heard 5"]
    with server.client() as book:
        assert texts(book, KEY, "branch") == state_texts(graph)
        assert shown(book, KEY)[2:5] == [
            ("user", ("text", "pay 5")),
            ("assistant", ("tool_call", '{"amount": 5}')),
            ("tool", ("tool_result", "Paid 5")),
        ]
        [row] = book.sessions(harness="langgraph", tool="pay")
        assert [it.input_tokens for it in book.usage(model="fake")] == [400]
        assert row.id in {hit.session_id for hit in book.search("paid")}


@GRAPHS
@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_gives_the_history_of_the_in_memory_saver(book, build, seed):
    dice, theirs = random.Random(seed), build(InMemorySaver())
    processes = [build(MinutebookSaver(book)), build(MinutebookSaver(book))]
    for step in range(14):
        choice, back = dice.random(), dice.random()
        durability = dice.choice(["sync", "async", "exit"])
        for graph in (theirs, dice.choice(processes)):
            if graph.get_state(THREAD).interrupts:
                graph.invoke(Command(resume="yes"), THREAD, durability=durability)
            elif choice < 0.7 or not step:
                say(
                    graph, f"pay {step}" if choice < 0.25 else f"text {step}", durability=durability
                )
            else:
                ended = [it for it in graph.get_state_history(THREAD) if not it.next]
                say(graph, f"again {step}", ended[int(back * len(ended))].config)
        assert history(graph) == history(theirs), step
    if not graph.get_state(THREAD).interrupts:
        assert texts(book, KEY, "branch") == state_texts(graph)


@GRAPHS
async def test_an_async_graph_records_each_message_once(shared_server, book, build):
    async with AsyncClient(shared_server.grpc, book.settings.token) as client:
        graph = build(MinutebookSaver(client))
        for text in "abcd":
            state = await graph.ainvoke({"messages": [HumanMessage(text)]}, THREAD)

        with pytest.raises(errors.Misconfigured, match="cannot serve a blocking call"):
            graph.get_state(THREAD)
    assert texts(book, KEY) == [it.text for it in state["messages"]]
    assert len(state["messages"]) == 8


def sending(saver):
    builder = StateGraph(MessagesState).add_node("model", graphs.model)
    builder.add_conditional_edges(START, lambda state: [Send("model", state)])
    return builder.compile(checkpointer=saver)


def overwriting(saver):
    def replace(state):
        return {"messages": Overwrite(state["messages"] + graphs.model(state)["messages"])}

    return StateGraph(MessagesState).add_node(replace).add_edge(START, "replace").compile(saver)


@pytest.mark.parametrize(
    "build", [agent, nested_agent, sending, overwriting, graphs.modelled_agent]
)
def test_a_late_turn_stores_no_more_than_an_early_one(book, build):
    graph, sizes = build(MinutebookSaver(book)), []
    for turn in range(24):
        graph.invoke({"messages": [HumanMessage(f"{turn:02} " * 300)]}, THREAD)
        sizes.append(stored_bytes(book))

    # A step that gets ahead of its checkpoint spells out one more message. That may be so in
    # every turn or in none, whereas storing the list again would add 16 messages or more.
    turns = [after - before for before, after in pairwise(sizes)]
    assert min(turns[-6:]) < min(turns[2:8]) + 5 * len(texts(book, KEY)[0])
    assert state_texts(build(MinutebookSaver(book))) == texts(book, KEY)


def test_plain_dictionaries_are_messages_even_when_they_are_equal(book):
    class Plain(TypedDict):
        chat: Annotated[list, operator.add]

    yes, okay = {"role": "user", "content": "Yes"}, {"role": "assistant", "content": "OK"}
    builder = StateGraph(Plain).add_node("answer", lambda _: {"chat": [okay, None]})
    graph = builder.add_edge(START, "answer").compile(MinutebookSaver(book))
    for _ in range(2):
        graph.invoke({"chat": [yes]}, THREAD)

    assert graph.get_state(THREAD).values == {"chat": [yes, okay, None] * 2}
    assert texts(book, KEY) == ["Yes", "OK", "Yes", "OK"]


def test_an_edit_or_a_removal_is_a_rewind_and_new_metadata_is_no_message(book):
    graph = agent(MinutebookSaver(book))
    say(graph, "a")
    last = say(graph, "b")["messages"][-1]
    marked = last.model_copy(update={"additional_kwargs": {"cached": True}})

    graph.update_state(THREAD, {"messages": [marked]})
    assert graph.get_state(THREAD).values["messages"][-1] == marked
    graph.update_state(THREAD, {"messages": [AIMessage("Edited", id=last.id)]})
    assert texts(book, KEY, "branch") == ["a", "Heard 1", "b", "Edited"]
    graph.update_state(THREAD, {"messages": [RemoveMessage(last.id), RemoveMessage("b")]})

    assert texts(book, KEY, "branch") == state_texts(graph) == ["a", "Heard 1"]
    assert texts(book, KEY) == ["a", "Heard 1", "b", "Heard 3", "Edited"]


@pytest.mark.parametrize(
    "build", [agent, delta_agent, nested_agent, sending, overwriting, graphs.modelled_agent]
)
def test_a_redacted_message_is_nowhere_and_the_graph_goes_on(book, build):
    graph = build(MinutebookSaver(book))
    for text in ("a", "a secret", "b", "c", "d"):
        graph.invoke({"messages": [{"role": "user", "content": text}]}, THREAD)

    redact(book, KEY, "secret")
    redact(book, KEY, "Heard 5")

    assert holding(book, KEY, "secret") == holding(book, KEY, "Heard 5") == []
    assert "secret" not in repr(list(graph.get_state_history(THREAD)))
    say(graph, "e")
    assert state_texts(graph)[:5] == ["a", "Heard 1", "Heard 3", "b", "c"]


def test_a_message_is_redacted_from_writes_that_overtook_its_checkpoint(book):
    saver, place = MinutebookSaver(book), {"thread_id": "t", "checkpoint_ns": ""}
    later = {"configurable": place | {"checkpoint_id": "later"}}
    saver.put_writes(later, [("messages", [{"role": "user", "content": "a secret"}])], "task")
    values = {"channel_values": {"messages": [HumanMessage("a secret", id="m")]}}
    checkpoint = empty_checkpoint() | values | {"channel_versions": {"messages": 1}}
    saver.put({"configurable": place}, checkpoint, {}, {"messages": 1})

    redact(book, KEY, "secret")

    assert holding(book, KEY, "secret") == []


def test_a_redacted_call_takes_its_result_and_the_question_about_it(book):
    graph = agent(MinutebookSaver(book))
    graph.invoke({"messages": "pay 0987654"}, THREAD)
    graph.invoke(Command(resume="no"), THREAD)

    redact(book, KEY, '"amount"')

    assert holding(book, KEY, "Pay 987654") == []
    assert state_texts(graph) == ["pay 0987654", "Heard 3"]


@GRAPHS
def test_a_pruned_thread_and_a_copy_go_on_by_themselves(book, build):
    graph, other = build(saver := MinutebookSaver(book)), {"configurable": {"thread_id": "copy"}}
    for text in "abcd":
        say(graph, text, THREAD | {"metadata": {"run_id": f"run {text}"}})
    before = state_texts(graph)

    saver.copy_thread("t", "copy")
    saver.prune(["t"])

    assert (len(history(graph)), state_texts(graph)) == (1, before)
    say(graph, "e")
    assert texts(book, KEY) == [*before, "e", "Heard 9"]
    saver.delete_thread("t")
    assert texts(book, "langgraph:copy") == state_texts(graph, other) == before
    saver.delete_for_runs(["run d"])
    assert state_texts(graph, other) == before[:6]
    assert [it.input_tokens for it in book.usage()] == [500]
    with pytest.raises(errors.InvalidArgument, match="in use"):
        saver.copy_thread("copy", "copy")


def test_writers_in_several_processes_lose_no_write(book):
    savers = [MinutebookSaver(book) for _ in range(4)]
    say(agent(savers[0]), "a")
    place = savers[0].get_tuple(THREAD).config

    with ThreadPoolExecutor(4) as threads:
        list(
            threads.map(lambda n: savers[n % 4].put_writes(place, [("c", n)], f"{n:02}"), range(20))
        )

    assert [value for *_, value in savers[1].get_tuple(THREAD).pending_writes] == list(range(20))


def test_large_values_come_back_whole_in_a_new_process(book):
    picture = {"type": "image", "mime_type": "image/png", "base64": "QUJD" * 200_000}
    message = HumanMessage([{"type": "text", "text": "Look " * 50_000}, picture], id="m")
    agent(MinutebookSaver(book)).invoke({"messages": [message]}, THREAD)

    assert agent(MinutebookSaver(book)).get_state(THREAD).values["messages"][0] == message
    assert shown(book, KEY)[0][2] == ("media", b"ABC" * 200_000)


def test_a_delete_under_a_hold_keeps_the_content_and_is_no_erasure(book, admin):
    graph = agent(saver := MinutebookSaver(book))
    say(graph, "evidence")
    held = book.get_session(key=KEY).id
    admin.place_hold("A dispute", session_id=held)

    MinutebookSaver(book).delete_thread("t")

    assert [message.text for message in admin.transcript(held)] == ["evidence", "Heard 1"]
    assert (saver.get_tuple(THREAD), list(book.erasures())) == (None, [])
    assert len(say(graph, "again")["messages"]) == 2


def test_a_serializer_that_encrypts_is_refused():
    with pytest.raises(errors.InvalidArgument, match="would not hide the messages"):
        MinutebookSaver(serde=EncryptedSerializer(cipher=None))


@pytest.mark.parametrize("whole", [False, True], ids=["adding", "returning the list"])
def test_a_message_that_is_redacted_while_the_graph_runs_stays_so(book, whole):
    def node(state):
        redact(book, KEY, "secret")
        return {"messages": [*state["messages"] * whole, AIMessage("Done")]}

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    graph = builder.compile(MinutebookSaver(book))
    graph.invoke({"messages": "a secret"}, THREAD, durability="sync")

    assert (holding(book, KEY, "secret"), state_texts(graph)) == ([], ["Done"])


def test_bare_texts_in_a_delta_channel_are_recorded_in_order_and_once(book):
    graph = delta_agent(MinutebookSaver(book))
    for text in ("a secret", "yes", ("user", "yes"), "b", "c", "yes"):
        graph.invoke({"messages": [text] if isinstance(text, tuple) else text}, THREAD)
    assert texts(book, KEY) == state_texts(graph)

    redact(book, KEY, "secret")

    assert holding(book, KEY, "secret") == []


def test_a_model_whose_validator_reads_its_list_comes_back_as_it_was(book):
    saver, place = MinutebookSaver(book), {"thread_id": "t", "checkpoint_ns": ""}
    odd = {"role": "assistant", "content": "x", "tool_calls": ["a"]}
    values = {"counted": graphs.Counted(messages=[HumanMessage("a")]), "odd": [odd]}
    versions = dict.fromkeys(values, 1)
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": versions}

    saver.put({"configurable": place}, checkpoint, {}, versions)

    assert saver.get(THREAD)["channel_values"] == values


def test_a_redacted_call_leaves_the_task_that_a_later_step_sent(book):
    builder = StateGraph(MessagesState).add_sequence(
        [("model", graphs.model), ("hook", lambda _: None), ("check", lambda _: None)]
    )
    builder.add_node("tool", lambda _: None).add_edge(START, "model")
    builder.add_conditional_edges("check", lambda it: Send("tool", it["messages"][-1].tool_calls))
    builder.compile(MinutebookSaver(book)).invoke({"messages": "pay 5"}, THREAD, durability="sync")

    redact(book, KEY, '"amount"')

    assert holding(book, KEY, "amount") == []
