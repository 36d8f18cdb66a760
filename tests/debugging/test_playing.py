"""What a playback would send, without its process."""

import json
import time

import pytest

from minutebook.playback.player import Departure, Player
from minutebook.playback.recording import Recording
from minutebook.playback.subagents import recording_with_subagents
from tests.debugging.test_comparing import turn
from tests.projections.entries import assistant, call, result, session_with, user


def player(book, session, updates):
    async def allow(_method, _params):
        return {"outcome": {"outcome": "selected", "optionId": "allow"}}

    return Player(Recording(book, session), 0, updates.append, allow)


async def test_an_abandoned_branch_is_no_part_of_the_turn_before_it(book):
    failed = [
        *turn("Left", verdict="deny", tokens=900)[:-1],
        {"type": "run_end", "outcome": "failed"},
    ]
    session = session_with(book, *turn(), *failed)
    book.append(session, {"type": "rewind", "to": list(book.transcript(session))[3].id})

    result = await player(book, session, []).prompt([{"text": "Go"}])

    assert (result["stopReason"], result["usage"]["outputTokens"]) == ("end_turn", 5)


@pytest.mark.parametrize("arguments", ['{"n": 1e400}', "[" * 500 + "]" * 500], ids=["huge", "deep"])
async def test_arguments_that_a_client_could_not_read_are_sent_as_text(book, arguments):
    session, updates = session_with(book, *turn(arguments=arguments)), []

    await player(book, session, updates).prompt([{"text": "Go"}])

    assert json.loads(json.dumps(updates, allow_nan=False))[0]["rawInput"] == arguments


async def test_a_prompt_of_very_many_blocks_is_compared_in_linear_time(book):
    session = session_with(book, *turn())
    started = time.thread_time()

    with pytest.raises(Departure):
        await player(book, session, []).prompt([{"text": "Stop"}] * 20_000)

    assert time.thread_time() - started < 2


async def heard(book, session, prompt="Go", *, shows_subagents=True):
    """What a client is told, as `SPEAKER: WHAT`, where a subagent is known by its title."""
    titles, lines = {"": "agent"}, []

    def notify_in(session_id, update):
        if update["sessionUpdate"] == "subagent_update":
            titles[update["sessionId"]] = update["title"]
            lines.append(f"{titles[session_id]}: {update['title']} is {update['state']['state']}")
        elif update["sessionUpdate"].endswith("_chunk"):
            lines.append(f"{titles[session_id]}: {update['content']['text']}")

    recording = recording_with_subagents(book, session)
    to_subagents = notify_in if shows_subagents else None
    played = Player(recording, 0, lambda it: notify_in("", it), None, to_subagents)
    await played.prompt([{"text": prompt}])
    return lines


def delegating(prompt, call_id, answer):
    return user(prompt), call(call_id, name="task"), result(call_id), assistant(answer)


async def test_subagents_are_played_at_any_depth_to_a_client_that_knows_them(book):
    session = session_with(book, *delegating("Go", "a", "Done"))
    helper = session_with(
        book, *delegating("Look", "b", "Seen"), parent_id=session, spawn_call_id="a", title="helper"
    )
    session_with(book, assistant("Dug"), parent_id=helper, spawn_call_id="b", title="digger")

    assert await heard(book, session) == [
        "agent: helper is running",
        "helper: Look",
        "helper: digger is running",
        "digger: Dug",
        "helper: digger is idle",
        "helper: Seen",
        "agent: helper is idle",
        "agent: Done",
    ]
    assert await heard(book, session, shows_subagents=False) == ["agent: Done"]


@pytest.mark.parametrize("is_linked", [True, False], ids=["by its call", "by its time"])
async def test_only_the_subagents_of_the_played_branch_are_played(book, is_linked):
    session = session_with(book)
    for prompt in ("Go", "Later"):
        book.append(session, [user(prompt), call(prompt, name="task")])
        link = {"parent_id": session, "spawn_call_id": prompt * is_linked}
        session_with(book, assistant(f"Helped with {prompt}"), title="helper", **link)
        book.append(session, [result(prompt), assistant("Done")])
    end_of_first_turn = list(book.transcript(session))[3]
    fork = book.fork_session(session, at_version=end_of_first_turn.version).id
    book.append(session, {"type": "rewind", "to": end_of_first_turn.id})

    for played in (session, fork):
        said = [it for it in await heard(book, played) if it.startswith("helper")]
        assert said == ["helper: Helped with Go"]


async def test_an_erased_subagent_is_left_out(book):
    session = session_with(book, *delegating("Go", "a", "Done"))
    book.erase_session(session_with(book, assistant("Hi"), parent_id=session, spawn_call_id="a"))

    assert await heard(book, session) == ["agent: Done"]
