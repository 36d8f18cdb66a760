"""Watchers share what they can, and are woken only by what concerns them."""

import asyncio
import threading
from contextlib import AsyncExitStack, aclosing

import pytest

from minutebook import AsyncClient
from minutebook.stream import watch
from minutebook.stream.follower import Follower
from minutebook.stream.single_flight import SingleFlight
from tests.api.calls import text_in, user


@pytest.fixture
async def book():
    async with AsyncClient() as client:
        yield client


@pytest.fixture
async def live(book):
    """Opens a watch, and returns a task for its first live event."""

    async def live(*session_id):
        frames = await exits.enter_async_context(aclosing(book.watch(*session_id, from_now=True)))
        assert (await anext(frames)).event is None
        return asyncio.ensure_future(anext(frames))

    async with AsyncExitStack() as exits:
        yield live


def calls_of(monkeypatch, holder, name):
    calls, real = [], getattr(holder, name)
    monkeypatch.setattr(
        holder, name, lambda *given, **named: calls.append(given) or real(*given, **named)
    )
    return calls


async def test_an_event_is_opened_once_for_each_filter_and_has_that_filters_cursor(
    book, live, monkeypatch
):
    session_id = (await book.create_session()).id
    waiting = [await live(*wanted) for wanted in [[session_id], []] * 10]
    opened = calls_of(monkeypatch, watch, "open_events")

    await book.append(session_id, user("Hello"))

    frames = await asyncio.gather(*waiting)
    assert [text_in(frame) for frame in frames] == ["Hello"] * 20
    assert len(opened) == len({frame.cursor for frame in frames}) == 2


async def test_a_watcher_may_change_what_it_was_given(book, live):
    session_id = (await book.create_session()).id
    waiting = [await live(session_id), await live(session_id)]

    await book.append(session_id, user("Hello"))

    first, second = await asyncio.gather(*waiting)
    first.event.content.clear()
    assert text_in(second) == "Hello"


async def test_a_watch_that_begins_after_a_redaction_joins_no_earlier_opening(book, monkeypatch):
    session_id = (await book.create_session()).id
    await book.append(session_id, user("Secret"))
    opened, release, real = threading.Event(), threading.Event(), watch.open_events

    def stalled(*given, **named):
        records = real(*given, **named)
        if not opened.is_set():
            opened.set()
            release.wait(5)
        return records

    async def first_message():
        async with aclosing(book.watch(session_id)) as frames:
            await anext(frames)
            return (await anext(frames)).event

    monkeypatch.setattr(watch, "open_events", stalled)
    early = asyncio.create_task(first_message())
    await asyncio.to_thread(opened.wait, 5)
    await book.redact(session_id, 2)

    late = await first_message()
    release.set()

    assert (late.erased, (await early).erased) == (True, False)


async def test_the_watcher_of_a_quiet_session_looks_at_no_other_event(book, live, monkeypatch):
    quiet, busy = (await book.create_session()).id, (await book.create_session()).id
    waiting = await live(quiet)
    looked_at = calls_of(monkeypatch, watch.Filter, "admits")

    for _ in range(5):
        await book.append(busy, user("Elsewhere"))
    await book.append(quiet, user("Here"))

    assert text_in(await waiting) == "Here"
    assert [event.stream_id for _, event in looked_at] == [quiet]


async def test_a_watch_that_is_ahead_of_its_process_is_not_set_back(book):
    session_id = (await book.create_session()).id
    log = book._connection._transport._stack.store.log
    follower = Follower(log)
    seen = (await book.append(session_id, [user("One"), user("Two")])).position
    waiting = asyncio.create_task(follower.wait_for_stream(session_id, seen))
    await asyncio.sleep(0)

    await book.append(session_id, user("Three"))
    follower.publish(log.read(follower.head, 10))

    assert await waiting == seen


async def test_shared_work_outlives_the_one_who_began_it_and_is_not_kept():
    shared, release, runs = SingleFlight(), asyncio.Event(), []

    async def work():
        runs.append(len(runs) + 1)
        await release.wait()
        return runs[-1]

    first, second = (asyncio.create_task(shared.result("key", work)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    release.set()

    assert await second == 1
    assert await shared.result("key", work) == 2
