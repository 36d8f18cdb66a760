import asyncio
import random

import pytest
from agents import Agent, RunConfig, Runner, SQLiteSession, Usage, function_tool
from agents.memory import Session
from agents.testing import ScriptedModel, assistant_message, function_call

from minutebook import AsyncClient
from minutebook.client.openai_agents import MinutebookSession
from minutebook.domain import errors
from tests.interop.frameworks.record import holding, redact, shown, texts

pytestmark = pytest.mark.interop

KEY = "openai-agents:s"
UNTRACED = RunConfig(tracing_disabled=True)
ITEMS = [
    {"role": "user", "content": "Hello \x00 \ud83d 😀\u2028"},
    {"role": "developer", "content": [{"type": "input_text", "text": ""}]},
    {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
    {
        "role": "user",
        "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}],
    },
    {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "A" * 200_000},
    {"type": "function_call", "call_id": "c 1", "name": "é", "arguments": "{not json"},
    {"type": "function_call_output", "call_id": "c 1", "output": "long text. " * 30_000},
    {"type": "mcp_call", "id": "m", "name": "look", "arguments": "{}", "error": "down"},
    {"type": "computer_call_output", "call_id": "k", "output": {"type": "computer_screenshot"}},
    {"type": "from_the_future", "big": 2**70, "float": 0.1, "none": None},
    {"role": 7, "content": [3]},
    {},
]


@function_tool
def weather(city: str) -> str:
    if city == "Atlantis":
        raise ValueError("no such city")
    return f"Sleet in {city}"


def guide(*steps):
    usage = Usage(requests=1, input_tokens=100, output_tokens=7, total_tokens=107)
    return Agent(name="Guide", model=ScriptedModel(steps, default_usage=usage), tools=[weather])


def asking(city):
    return [function_call("weather", {"city": city}, call_id=f"call-{city}")]


def said(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("seed", range(6))
async def test_any_sequence_gives_the_answers_of_sqlite_session(book, seed):
    dice = random.Random(seed)
    settings = dice.choice([None, {"limit": 3}])
    theirs = {name: SQLiteSession(name, session_settings=settings) for name in ("a", "b ü/")}
    assert isinstance(MinutebookSession("a", book), Session)
    for step in range(80):
        name = dice.choice(list(theirs))
        method, *arguments = dice.choice(
            [("add_items", dice.choices(ITEMS, k=dice.randint(0, 4)))] * 5
            + [("get_items", dice.choice([None, 0, 1, 2, 50, -1]))] * 4
            + [("pop_item",)] * 3
            + [("clear_session",)]
        )
        ours = MinutebookSession(name, book, session_settings=settings)
        expected = await getattr(theirs[name], method)(*arguments)
        assert await getattr(ours, method)(*arguments) == expected, (step, method)


async def test_a_runner_continues_across_a_restart_of_the_server(server):
    session = MinutebookSession("s", model="gpt", project="travel")
    first = guide(asking("Oslo"), [assistant_message("Take a coat.")])
    await Runner.run(first, "What to wear?", session=session, run_config=UNTRACED)
    before = await session.get_items()

    server.stop()
    server.start()
    second = guide(asking("Atlantis"), [assistant_message("Stay home.")])
    await Runner.run(second, "And there?", session=MinutebookSession("s"), run_config=UNTRACED)

    assert second.model.calls[0].input == [*before, said("And there?")]
    with server.client() as book:
        assert shown(book, KEY)[:4] == [
            ("user", ("text", "What to wear?")),
            ("assistant", ("tool_call", '{"city":"Oslo"}')),
            ("tool", ("tool_result", "Sleet in Oslo")),
            ("assistant", ("text", "Take a coat.")),
        ]
        [row] = book.sessions(harness="openai-agents", project="travel", failed_tool="weather")
        [total] = book.usage()
        assert (total.input_tokens, total.output_tokens, total.tool_calls) == (400, 28, 2)
        assert [hit.session_id for hit in book.search("sleet")] == [row.id]


async def test_a_streamed_run_reports_each_request_once(book):
    agent = guide(asking("Oslo"), [assistant_message("Take a coat.")])
    run = Runner.run_streamed(
        agent, "Hi", session=MinutebookSession("s", book), run_config=UNTRACED
    )
    async for _ in run.stream_events():
        pass

    assert book.get_session(key=KEY).usage.input_tokens == 200


async def test_what_is_popped_or_cleared_stays_in_the_record(book):
    session = MinutebookSession("s", book)
    await session.add_items([said("one"), said("two")])
    await session.pop_item()
    await session.clear_session()
    await session.add_items([said("three")])

    assert texts(book, KEY) == ["one", "two", "three"]
    assert texts(book, KEY, "branch") == ["three"]


async def test_reading_creates_nothing(book):
    session = MinutebookSession("s", book)

    assert (await session.get_items(), await session.pop_item()) == ([], None)
    await session.clear_session()
    assert list(book.sessions()) == []


async def test_pops_that_race_each_get_another_item(book):
    await MinutebookSession("s", book).add_items([said(str(n)) for n in range(8)])

    popped = await asyncio.gather(*(MinutebookSession("s", book).pop_item() for _ in range(8)))

    assert sorted(item["content"] for item in popped) == list("01234567")


async def test_more_items_than_one_commit_holds_are_all_added(book):
    session, items = MinutebookSession("s", book), [said(str(n)) for n in range(2100)]
    await session.add_items(items)

    assert await session.get_items() == items


async def test_a_cancelled_add_has_ended_before_the_next_call(book):
    session = MinutebookSession("s", book)
    adding = asyncio.create_task(session.add_items([said("one")]))
    await asyncio.sleep(0)
    adding.cancel()

    with pytest.raises(asyncio.CancelledError):
        await adding
    assert await session.get_items() == [said("one")]


async def test_a_redacted_result_takes_its_call_and_the_reasoning_before_it(book):
    session = MinutebookSession("s", book)
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "a secret"}
    await session.add_items([said("one"), {"type": "reasoning"}, call, result, said("two")])

    redact(book, KEY, "secret")

    assert await session.get_items() == [said("one"), said("two")]
    assert holding(book, KEY, "secret") == []


async def test_a_deleted_session_begins_again_and_an_erased_one_does_not(book):
    session = MinutebookSession("s", book)
    await session.add_items([said("one")])
    book.delete_session(book.get_session(key=KEY).id)
    await session.add_items([said("two")])
    assert await session.get_items() == [said("two")]

    book.erase_session(book.get_session(key=KEY).id)

    assert await session.get_items() == []
    with pytest.raises(errors.SessionErased):
        await session.add_items([said("three")])


async def test_it_takes_an_async_client(shared_server):
    async with AsyncClient(shared_server.grpc, shared_server.token) as client:
        session = MinutebookSession("async", client)
        await session.add_items([said("one")])

        assert await session.pop_item() == said("one")


async def test_what_a_compaction_adds_again_counts_once_and_is_redacted_with_the_first(book):
    session, summary = MinutebookSession("s", book), {"type": "compaction"}
    await session.add_items([said("a secret"), said("two")])
    for _ in range(2):
        await session.clear_session()
        await session.add_items([said([{"type": "input_text", "text": "a secret"}]), summary])
    assert book.get_session(key=KEY).message_count == 3

    redact(book, KEY, "secret")

    assert (holding(book, KEY, "secret"), await session.get_items()) == ([], [summary])


@pytest.mark.parametrize("given", [{"db_path": "x.db"}, {"client": "x.db"}, {"server": "host:1"}])
def test_an_argument_that_would_be_ignored_is_refused(given):
    with pytest.raises(TypeError):
        MinutebookSession("s", **given)
