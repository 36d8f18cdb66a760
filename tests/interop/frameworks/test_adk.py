import asyncio
import copy
import random

import pytest
from google.adk.agents import LlmAgent
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.platform import time as platform_time
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai import types

from minutebook import AsyncClient
from minutebook.client.adk import MinutebookSessionService
from minutebook.client.adk.service import key_of
from minutebook.domain import errors
from tests.interop.frameworks.record import holding, redact, shown, texts

pytestmark = pytest.mark.interop

ADA = {"app_name": "shop", "user_id": "ada"}
HERS = ADA | {"session_id": "s"}
KEY = key_of("shop", "ada", "s")
PARTS = [
    types.Part(text="Hello \x00 😀"),
    types.Part(text="Hmm", thought=True, thought_signature=b"\xff\x00"),
    types.Part(text="long text. " * 20_000),
    types.Part(inline_data=types.Blob(mime_type="image/png", data=bytes(range(256)) * 600)),
    types.Part(function_call=types.FunctionCall(id="c", name="look", args={"n": None})),
    types.Part(function_response=types.FunctionResponse(name="look", response={"error": "no"})),
    types.Part(executable_code=types.ExecutableCode(code="1", language="PYTHON")),
]


class Scripted(BaseLlm):
    steps: list[types.Part]
    seen: list[list[types.Content]] = []

    async def generate_content_async(self, llm_request, stream=False):
        self.seen.append(copy.deepcopy(llm_request.contents))
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=100, cached_content_token_count=40, candidates_token_count=7
        )
        content = types.ModelContent([self.steps.pop(0)])
        yield LlmResponse(content=content, usage_metadata=usage, model_version="gemini")


def weather(city: str, tool_context) -> dict:
    """The weather in a city."""
    tool_context.state["user:city"] = city
    return {"sky": "sleet"}


def runner(service, *steps):
    steps = [types.Part(text=it) if isinstance(it, str) else it for it in steps]
    model = Scripted(model="gemini", steps=steps)
    agent = LlmAgent(name="guide", model=model, tools=[weather], output_key="answer")
    return Runner(app_name="shop", agent=agent, session_service=service, auto_create_session=True)


async def say(runner, text):
    hers = {"user_id": "ada", "session_id": "s", "new_message": types.UserContent(text)}
    return [event async for event in runner.run_async(**hers)]


def event(text="Hello", **state):
    return Event(author="user", content=types.UserContent(text), state=state)


def any_state(dice):
    keys = dice.sample(
        ["a", "b", "app:a", "app:b", "user:a", "user:b", "temp:a"], dice.randint(0, 3)
    )
    return {key: dice.choice([1, None, "é", [1.5], {"x": {}}, "big " * 40_000]) for key in keys}


def any_event(dice, number):
    parts = dice.choices(PARTS, k=dice.randint(0, 2))
    return Event(
        id=f"event-{number}",
        invocation_id=f"invocation-{number // 3}",
        author=dice.choice(["user", "guide"]),
        content=types.Content(role="model", parts=parts) if dice.random() < 0.8 else None,
        partial=dice.random() < 0.1 or None,
        timestamp=1_700_000_000 + dice.random() * 100,
        long_running_tool_ids=dice.choice([None, {"c"}]),
        actions=EventActions(state_delta=any_state(dice), escalate=dice.choice([None, True])),
    )


async def outcome(work):
    try:
        answer = await work
    except (AlreadyExistsError, SessionNotFoundError) as error:
        return type(error)
    return answer.model_dump() if hasattr(answer, "model_dump") else answer


async def appended(service, where, events):
    session = await service.get_session(**where)
    session = session or Session(id=where.pop("session_id"), **where)
    returned = await service.append_events(session, events)
    return session.model_dump(), [it.model_dump() for it in returned]


def any_operation(dice, number):
    who = {"app_name": dice.choice(["shop", "shop", 'a"b']), "user_id": dice.choice(["ada", "bo"])}
    where = who | {"session_id": dice.choice(["s", " s ", "t"])}
    state, whose = any_state(dice), dice.choice([None, who["user_id"]])
    events = [any_event(dice, 2 * number + n) for n in range(dice.randint(1, 2))]
    config = GetSessionConfig(
        num_recent_events=dice.choice([None, 0, 1, 9]),
        after_timestamp=dice.choice([None, 1_700_000_050]),
    )
    return dice.choice(
        [lambda it: it.create_session(**where, state=copy.deepcopy(state))] * 4
        + [lambda it: appended(it, dict(where), copy.deepcopy(events))] * 8
        + [lambda it: it.get_session(**where, config=config)] * 4
        + [lambda it: it.list_sessions(app_name=who["app_name"], user_id=whose)] * 2
        + [lambda it: it.get_user_state(**who), lambda it: it.delete_session(**where)]
    )


@pytest.mark.parametrize("seed", range(6))
async def test_any_sequence_gives_the_answers_of_the_in_memory_service(book, seed):
    dice, theirs = random.Random(seed), InMemorySessionService()
    processes = [MinutebookSessionService(book), MinutebookSessionService(book)]
    try:
        for step in range(100):
            platform_time.set_time_provider(lambda step=step: 1_700_000_000.1 + step)
            operation = any_operation(dice, step)
            expected = await outcome(operation(theirs))
            assert await outcome(operation(dice.choice(processes))) == expected, step
    finally:
        platform_time.reset_time_provider()


async def test_a_runner_continues_across_a_restart_of_the_server(server):
    call = types.Part.from_function_call(name="weather", args={"city": "Oslo"})
    await say(runner(MinutebookSessionService(), call, "Take a coat."), "What to wear?")

    server.stop()
    server.start()
    second = runner(service := MinutebookSessionService(), "Yes, boots.")
    await say(second, "Boots too?")

    [seen] = second.agent.model.seen
    assert [it.parts[0].text for it in seen] == [
        *("What to wear?", None, None, "Take a coat.", "Boots too?")
    ]
    state = (await service.get_session(**HERS)).state
    assert state == {"answer": "Yes, boots.", "user:city": "Oslo"}
    with server.client() as book:
        assert shown(book, KEY)[:4] == [
            ("user", ("text", "What to wear?")),
            ("assistant", ("tool_call", '{"city": "Oslo"}')),
            ("tool", ("tool_result", '{"sky": "sleet"}')),
            ("assistant", ("text", "Take a coat.")),
        ]
        [row] = book.sessions(harness="adk", project="shop", tool="weather")
        [total] = book.usage(model="gemini")
        assert (total.input_tokens, total.cache_read_tokens, total.output_tokens) == (180, 120, 21)
        assert [hit.session_id for hit in book.search("sleet")] == [row.id]


async def test_an_overtaken_session_is_stale_and_changes_no_shared_state(book):
    one, other = MinutebookSessionService(book), MinutebookSessionService(book)
    first = await one.create_session(**HERS)
    second = await other.get_session(**HERS)
    await one.append_event(first, event("first"))

    for stale in (second, Session.model_validate_json(second.model_dump_json())):
        with pytest.raises(StaleSessionError):
            await other.append_event(stale, event("second", **{"user:x": 1, "app:x": 1}))

    assert (second.events, second.state) == ([], {})
    assert (await one.get_session(**HERS)).state == {}
    await one.append_event(first, event("third"))
    await other.append_event(await one.get_session(**HERS), event("fourth"))
    assert texts(book, KEY) == ["first", "third", "fourth"]


async def test_of_writers_that_race_from_one_revision_only_one_wins(book):
    services = [MinutebookSessionService(book) for _ in range(6)]
    await services[0].create_session(**HERS)
    read = [(it, await it.get_session(**HERS)) for it in services]

    racing = (service.append_event(session, event()) for service, session in read)
    outcomes = [type(it) for it in await asyncio.gather(*racing, return_exceptions=True)]

    assert (outcomes.count(Event), outcomes.count(StaleSessionError)) == (1, 5)


async def test_a_rename_a_retry_or_its_own_appends_do_not_make_a_session_stale(book):
    service = MinutebookSessionService(book)
    session, first = await service.create_session(**HERS), event("one")
    book.update_session(book.get_session(key=KEY).id, title="Renamed")

    await service.append_event(session, first)
    await service.append_event(session, first)
    await asyncio.gather(*(service.append_event(session, event(it)) for it in ("two", "three")))

    assert texts(book, KEY) == ["one", "two", "three"]
    assert (await service.get_session(**HERS)).model_dump() == session.model_dump()


async def test_many_sessions_change_the_apps_state_at_once(book):
    service = MinutebookSessionService(book)
    sessions = [await service.create_session(**ADA) for _ in range(12)]

    await asyncio.gather(
        *(service.append_event(it, event(**{f"app:{it.id}": 1})) for it in sessions)
    )

    assert len((await service.create_session(app_name="shop", user_id="bo")).state) == 12


async def test_events_that_do_not_fit_one_commit_are_all_refused(book):
    service = MinutebookSessionService(book)
    session = await service.create_session(**HERS)

    with pytest.raises(errors.LimitExceeded):
        await service.append_events(session, [event() for _ in range(501)])

    assert (await service.get_session(**HERS)).events == session.events == []


async def test_a_rewind_is_one_in_the_transcript_too(book):
    guide = runner(MinutebookSessionService(book), "Red.", "Blue.", "Green.")
    await say(guide, "One?")
    [second] = await say(guide, "Two?")

    await guide.rewind_async(
        user_id="ada", session_id="s", rewind_before_invocation_id=second.invocation_id
    )
    await say(guide, "Three?")

    assert texts(book, KEY, "branch") == ["One?", "Red.", "Three?", "Green."]
    assert [it.parts[0].text for it in guide.agent.model.seen[-1]] == ["One?", "Red.", "Three?"]


async def test_a_redacted_answer_leaves_the_state_that_copied_it(book):
    guide = runner(service := MinutebookSessionService(book), "Red.", "A secret.", "Green.")
    await say(guide, "One?")
    await say(guide, "Two?")

    redact(book, KEY, "secret")

    assert holding(book, KEY, "secret") == []
    assert (await service.get_session(**HERS)).state == {"answer": "Red."}
    await say(guide, "Three?")
    assert "secret" not in repr(guide.agent.model.seen[-1])


async def test_erasing_what_has_a_users_label_reaches_their_state(book):
    service = MinutebookSessionService(book)
    await service.create_session(**HERS, state={"user:name": "Ada", "app:open": True})

    for row in book.sessions(labels={"adk.user": "ada"}):
        book.erase_session(row.id)

    assert await service.get_session(**HERS) is None
    assert (await service.list_sessions(**ADA)).sessions == []
    again = await service.create_session(**ADA, state={"user:city": "Oslo"})
    assert again.state == {"app:open": True, "user:city": "Oslo"}


async def test_a_delete_under_a_hold_keeps_the_content_and_is_no_erasure(book, admin):
    service = MinutebookSessionService(book)
    await service.append_event(await service.create_session(**HERS), event("evidence"))
    held = book.get_session(key=KEY).id
    admin.place_hold("A dispute", session_id=held)

    await service.delete_session(**HERS)

    assert await service.get_session(**HERS) is None
    assert [message.text for message in admin.transcript(held)] == ["evidence"]
    assert list(book.erasures()) == []
    assert (await service.create_session(**HERS)).events == []


async def test_a_redacted_answer_leaves_the_rewind_that_restored_it(book):
    guide = runner(service := MinutebookSessionService(book), "A secret.", "Blue.")
    await say(guide, "One?")
    [second] = await say(guide, "Two?")
    await guide.rewind_async(
        user_id="ada", session_id="s", rewind_before_invocation_id=second.invocation_id
    )
    rewound = await MinutebookSessionService(book).get_session(**HERS)
    assert rewound.state == rewound.events[-1].actions.state_delta == {"answer": "A secret."}

    redact(book, KEY, "secret")

    assert holding(book, KEY, "secret") == []
    assert (await service.get_session(**HERS)).events[-1].actions.rewind_before_invocation_id


async def test_a_redaction_leaves_a_long_running_call_waiting(book):
    service = MinutebookSessionService(book)
    call = Event(
        author="guide", content=types.ModelContent([PARTS[4]]), long_running_tool_ids={"c"}
    )
    await service.append_events(await service.create_session(**HERS), [call, event("a secret")])

    redact(book, KEY, "secret")

    assert [it.id for it in (await service.get_session(**HERS)).events] == [call.id]


async def test_a_session_that_is_written_to_during_a_long_listing_is_listed(book, monkeypatch):
    service, ask = MinutebookSessionService(book), AsyncClient.list_sessions
    oldest, *_ = [await service.create_session(**ADA) for _ in range(5)]

    async def overtaken(client, **query):
        if query.get("page_token"):
            await service.append_event(oldest, event())
        return await ask(client, **query | {"page_size": 2})

    monkeypatch.setattr(AsyncClient, "list_sessions", overtaken)

    assert len((await service.list_sessions(**ADA)).sessions) == 5
