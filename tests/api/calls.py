"""Short ways to say what these tests keep saying."""

from contextlib import contextmanager
from itertools import takewhile

import pytest

from minutebook import MinutebookError


def user(text):
    return {"role": "user", "text": text}


def texts(book, session_id, **query):
    return [message.text for message in book.transcript(session_id, **query)]


def replayed(watch):
    """The frames before the live marker, which is taken too."""
    return list(takewhile(lambda frame: frame.event, watch))


def text_in(frame):
    return frame.event.content["parts"][0]["text"]


@contextmanager
def refused(code, **details):
    with pytest.raises(MinutebookError) as caught:
        yield caught
    assert caught.value.code == code
    assert {name: caught.value.details.get(name) for name in details} == details
