"""ACP frames. A talk with a line that is no frame counts as refused; no frame may be refused."""

import asyncio
import io
import json
from contextlib import contextmanager, suppress
from itertools import count

from minutebook import Client, MinutebookError
from minutebook.playback.player import Failure, Player
from minutebook.playback.recording import Recording
from minutebook.runner.acp import frames
from minutebook.runner.editor.editor_observer import EditorObserver
from minutebook.runner.recording import permission_requests
from minutebook.runner.recording.frame_router import Batch
from minutebook.runner.recording.writer import Writer, spooled
from tests.fuzz.harness import Parser, Refused
from tests.fuzz.mutations import spoil_jsonl
from tests.fuzz.reading_back import read_back
from tests.fuzz.samples import TALK

_OF_THE_AGENT = ("session/update", permission_requests.PERMISSION, permission_requests.QUESTION)


def overheard(_scratch):
    def feed(data):
        with _frames(data) as heard:
            for batch in spool_of(heard):
                Batch.model_validate_json(batch)

    return Parser([TALK], spoil_jsonl, feed)


def stored(_scratch):
    book, numbers = Client(latest=True), count()

    def feed(data):
        with _frames(data) as heard:
            for session_id in write(book, spool_of(heard, f"agent-{next(numbers)}")):
                read_back(book, session_id)

    return Parser([TALK], spoil_jsonl, feed)


def played(_scratch):
    """The editor's side of the talk, against a playback of that talk."""
    with Client() as book, _frames(TALK) as heard:
        recording = Recording(book, write(book, spool_of(heard))[0])

    async def play(heard):
        answers = (
            it.body.get("result") for it in heard if isinstance(it.id, str) and not it.method
        )

        async def request(_method, _params):
            return frames.fields(next(answers, None))

        player = Player(recording, 0, json.dumps, request)
        for frame in heard:
            if frame.method == "session/prompt":
                with suppress(Failure):  # It is sent as the prompt's error.
                    await player.prompt(frame.params.get("prompt"))

    def feed(data):
        with _frames(data) as heard:
            asyncio.run(play(heard))

    lines = TALK.splitlines(keepends=True)
    own = [line for line in lines if frames.parse(line).method in ("", "session/prompt")]
    return Parser([b"".join(own)], spoil_jsonl, feed)


def spool_of(heard, harness=None):
    """A response goes to both sides, and the one that did not ask ignores it."""
    ears = EditorObserver(harness, "agent")
    for frame in heard:
        if frame.method not in _OF_THE_AGENT:
            ears.from_editor(frame)
        if frame.method in ("", *_OF_THE_AGENT):
            ears.from_agent(frame)
    ears.hang_up()
    return [spooled(batch)[1] for batch in ears.take()]


def write(book, batches):
    async def work(client):
        writer = Writer(client)
        for batch in batches:
            await writer.write_spooled(batch)
        return list(writer.ids.values())

    return book.submit(work).result()


@contextmanager
def _frames(data):
    heard = [frames.parse(line) for line in io.BytesIO(data)]
    try:
        yield [frame for frame in heard if frame]
    except MinutebookError as error:
        raise AssertionError("a frame is lost") from error.__cause__ or error
    if None in heard:
        raise Refused
