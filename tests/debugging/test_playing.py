"""What a playback would send, without its process."""

from minutebook.playback.player import Player
from minutebook.playback.recording import Recording
from tests.debugging.test_comparing import turn


def player(book, session, updates):
    async def allow(_method, _params):
        return {"outcome": {"outcome": "selected", "optionId": "allow"}}

    return Player(Recording(book, session), 0, updates.append, allow)


async def test_an_abandoned_branch_is_no_part_of_the_turn_before_it(book):
    session = book.create_session().id
    failed = [
        *turn("Left", verdict="deny", tokens=900)[:-1],
        {"type": "run_end", "outcome": "failed"},
    ]
    book.append(session, turn() + failed)
    book.append(session, {"type": "rewind", "to": list(book.transcript(session))[3].id})

    result = await player(book, session, []).prompt([{"text": "Go"}])

    assert (result["stopReason"], result["usage"]["outputTokens"]) == ("end_turn", 5)
