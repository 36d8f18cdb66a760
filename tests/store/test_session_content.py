"""The walk over everything that a session says."""

import random

from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.store.lookups.session_content import walk, windows
from tests.projections.entries import call, result, user


def test_the_walk_gives_each_text_whole_and_with_its_kind(book):
    long = "long " * 60_000
    session = book.create_session("Title", labels={"team": "red"}).id
    asked = {**user("Hello"), "original": {"data": b"raw " * 60_000}}
    book.append(session, [asked, call("c"), result("c", text=long)])
    chunks = [{"type": "output_chunk", "message_id": "m", "text": it} for it in ("Go", "od")]
    book.append(session, [*chunks, {"type": "output_end", "message_id": "m"}])

    with opened(Settings.load(), read_models=False) as store:
        found = [(it.kind, b"".join(it.chunks(store.log))) for _, it in walk(store.log, session)]

    assert found[:3] == [
        ("other", b"team=red\nTitle"),
        ("prompt", b"Hello"),
        ("original", b"raw " * 60_000),
    ]
    assert ("tool_result", long.encode()) in found
    assert found[-1] == ("answer", b"Good")


def test_each_byte_belongs_to_one_window_which_has_its_surroundings():
    rng = random.Random(1)
    chunks = [rng.randbytes(rng.randrange(60)) for _ in range(100)]
    whole, owned = b"".join(chunks), []
    for offset, data, own in windows(chunks, 8):
        assert data == whole[offset : offset + len(data)]
        assert offset == 0 or own.start == 8
        assert offset + len(data) == len(whole) or len(data) - own.stop == 8
        owned += range(offset + own.start, offset + own.stop)
    assert owned == list(range(len(whole)))
