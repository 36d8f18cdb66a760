"""Short ways to say what these tests keep saying."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile
from threading import Barrier

import pytest

from minutebook import MinutebookError
from tests.projections.entries import user  # noqa: F401


def texts(book, session_id, **query):
    return [message.text for message in book.transcript(session_id, **query)]


def projected_texts(book, session_id):
    """Waits for the transcript read model, which `texts` does not do for a linear session."""
    return texts(book, session_id, view="context")


def replayed(watch):
    """The frames before the live marker, which is taken too."""
    return list(takewhile(lambda frame: frame.event, watch))


def text_in(frame):
    return frame.event.content["parts"][0]["text"]


@contextmanager
def refused(code, saying=None, **details):
    with pytest.raises(MinutebookError, match=saying) as caught:
        yield caught
    assert caught.value.code == code
    assert {name: caught.value.details.get(name) for name in details} == details


def outcome(call, *arguments, **options):
    """What the call returns, or the code of its refusal."""
    try:
        return call(*arguments, **options)
    except MinutebookError as error:
        return error.code


def race(act, racers):
    """The outcome of `act` for each racer, from threads that start together."""
    barrier = Barrier(len(racers))

    def run(racer):
        barrier.wait(30)
        return outcome(act, racer)

    with ThreadPoolExecutor(len(racers)) as threads:
        return list(threads.map(run, racers))
