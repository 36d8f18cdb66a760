import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.projections.engine import builder
from minutebook.projections.engine import rebuild as rebuilding
from minutebook.projections.engine.rebuild import rebuild
from tests.api.calls import projected_texts
from tests.projections.entries import session_with, user


@pytest.fixture
def operator(book, monkeypatch):
    """The store, as another process has it, with a live inventory that has lost a row."""
    monkeypatch.setattr(builder, "BATCH_EVENTS", 2)
    lost, *_ = (session_with(book, user(text)) for text in ("lost", "kept", "kept too"))
    assert book.list_sessions().total == 3
    with opened(Settings.load()) as store:
        with store.builders["inventory"].tables.write() as tx:
            tx.execute("DELETE FROM sessions WHERE id = ?", [lost])
        yield store


def test_the_live_model_answers_and_advances_until_the_switch(book, operator):
    steps = rebuild(operator.builders["inventory"], operator.log)
    assert (next(steps), next(steps)) == ((2, 7), (4, 7))
    session_with(book, user("meanwhile"))
    assert [row.title for row in book.sessions()] == ["meanwhile", "kept too", "kept"]
    with pytest.raises(errors.RebuildRunning):
        next(rebuild(operator.builders["inventory"], operator.log))

    list(steps)

    assert [row.title for row in book.sessions()] == ["meanwhile", "kept too", "kept", "lost"]
    assert not operator.builders["inventory"].tables.beside().exists()


def test_a_rebuild_that_is_cut_short_leaves_the_live_model_alone(book, operator):
    steps = rebuild(operator.builders["inventory"], operator.log)
    next(steps)
    steps.close()
    assert [row.title for row in book.sessions()] == ["kept too", "kept"]
    assert not operator.builders["inventory"].tables.beside().exists()


def test_no_query_sees_a_switch(book, cli):
    session, done = session_with(book), threading.Event()

    def write_and_read():
        count = 0
        while not done.is_set():
            book.append(session, user("marmot"))
            count += 1
            assert [row.message_count for row in book.sessions()] == [count]
            assert len(projected_texts(book, session)) == len(list(book.search("marmot"))) == count
        return count

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(write_and_read)
        try:
            for _ in range(4):
                rebuilt = cli("projections", "rebuild", "--json").rows
        finally:
            done.set()
        assert reading.result() > 0
    assert [row["name"] for row in rebuilt] == [
        "inventory",
        "transcript",
        "search",
        "usage",
        "actions",
        "secrets",
    ]
    assert "inventory, transcript" in cli("projections", "rebuild", "nothing", status=1).errors


def test_what_a_killed_rebuild_left_is_removed(book, operator):
    live = operator.builders["search"]
    with closing(live.tables.beside()) as tables:
        builder.Builder(live.projection, tables, operator.log).open()
        assert tables.exists()
        with opened(Settings.load()):
            assert not tables.exists()


def test_a_long_reader_delays_the_switch_and_no_query(book, operator, monkeypatch):
    monkeypatch.setattr(rebuilding, "_SWITCH_AGAIN_SECONDS", 0.2)
    live, refused = operator.builders["inventory"], threading.Event()
    switch = live.tables.replace_with

    def noting(tables):
        try:
            switch(tables)
        finally:
            refused.set()

    live.tables.replace_with = noting
    with ThreadPoolExecutor(1) as pool:
        with live.tables.read() as backup:
            assert backup.execute("SELECT count(*) FROM sessions").fetchone()[0] == 2
            rebuilt = pool.submit(list, rebuild(live, operator.log))
            assert refused.wait(20)
            assert book.list_sessions().total in (2, 3)
        rebuilt.result()
    assert book.list_sessions().total == 3
