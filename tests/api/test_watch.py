"""A watch has no holes."""

import shutil
from itertools import islice
from random import Random

from minutebook import Client
from tests.api.calls import refused, replayed, text_in, user


def test_a_watch_of_one_session_replays_it_and_then_follows_it_alone(book, session):
    other = book.create_session().id
    book.append(session, user("Before"))
    watch = book.watch(session)
    assert [frame.event.version for frame in replayed(watch)] == [1, 2]

    book.append(other, user("Elsewhere"))
    book.append(session, user("After"))

    frame = next(watch)
    assert (frame.phase, text_in(frame)) == ("live", "After")


def test_a_watch_of_one_run_leaves_out_the_others(book, session):
    runs = []
    for text in ("First", "Second", "Third"):
        runs.append(book.begin_run(session).run_id)
        book.append(session, [user(text), {"type": "run_end"}])

    started, said, ended = replayed(book.watch(session, run_id=runs[1]))

    assert (started.event.type, ended.event.type) == ("session.run_started", "session.run_ended")
    assert text_in(said) == "Second"


def test_a_watch_of_everything_follows_new_sessions_too(book, session):
    watch = book.watch(from_now=True)
    assert replayed(watch) == []

    new = book.create_session().id
    book.append(session, user("Hello"))

    assert [frame.event.stream_id for frame in islice(watch, 2)] == [new, session]


def test_a_watch_resumes_after_any_frame_even_within_a_batch(book, session):
    book.append(session, [user("One"), user("Two"), user("Three")])
    frames = list(islice(book.watch(session), 5))

    for index, frame in enumerate(frames):
        assert replayed(book.watch(session, after=frame.cursor)) == frames[index + 1 : 4]


def test_a_damaged_cursor_or_one_from_another_filter_is_malformed(book, session):
    cursor = next(book.watch(session)).cursor
    flipped = cursor[:30] + ("A" if cursor[30] != "A" else "B") + cursor[31:]

    for watch in (
        *(book.watch(session, after=bad) for bad in ("?", "é", cursor[:-4], flipped)),
        book.watch(after=cursor),
        book.watch(session, run_id="run-1", after=cursor),
        book.watch(book.create_session().id, after=cursor),
    ):
        with refused("cursor_malformed"):
            next(watch)


def test_deleting_the_session_ends_its_watch_live_or_resumed(book, session):
    watch = book.watch(session)
    [created] = replayed(watch)

    book.delete_session(session)

    [deleted] = watch
    assert deleted.event.type == "session.deleted"
    assert [frame.event for frame in book.watch(session, after=created.cursor)] == [deleted.event]
    assert list(book.watch(session, after=deleted.cursor)) == []
    with refused("session_not_found"):
        next(book.watch(session))


def test_a_cursor_from_a_lost_tail_has_expired_even_once_it_is_overtaken(home, tmp_path):
    with Client() as book:
        session = book.create_session().id
    shutil.copytree(home, tmp_path / "backup")
    with Client() as book:
        book.append(session, user("Lost"))
        kept, lost = replayed(book.watch(session))

    with Client(home=tmp_path / "backup") as book:
        with refused("cursor_expired"):
            next(book.watch(session, after=lost.cursor))
        book.append(session, [user("New"), user("Newer")])
        with refused("cursor_expired"):
            next(book.watch(session, after=lost.cursor))
        resumed = replayed(book.watch(session, after=kept.cursor))
    assert list(map(text_in, resumed)) == ["New", "Newer"]


def test_a_watcher_that_falls_behind_the_tail_misses_nothing_and_holds_nobody_up(address):
    random = Random(1)
    with Client(*address) as book:
        session = book.create_session().id
        watches = [book.watch(session, from_now=True), book.watch(from_now=True)]
        assert list(map(replayed, watches)) == [[], []]

        def noise():
            media = {"type": "media", "data": random.randbytes(90_000)}
            return {"type": "harness", "parts": [media]}

        # 27 MB that do not compress: past the tail's 16 MiB, and what gRPC holds in flight.
        for _ in range(6):
            book.append(session, [noise() for _ in range(50)])

        for watch in watches:
            assert [frame.event.version for frame in islice(watch, 300)] == list(range(2, 302))
