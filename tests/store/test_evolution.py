"""A store outlives the release that wrote it: old shapes, new types and new tables."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook.domain import errors, event_types
from minutebook.domain.events import Change, Content, Facts, UnknownFacts
from minutebook.domain.session.events import MessageAppended
from minutebook.store.database import schema
from tests.store.writing import said, texts

CALL = {"type": "tool_call", "call_id": "not an identifier!", "name": "read"}
LATER = "CREATE TABLE later (n INTEGER);\nINSERT INTO later VALUES (1);\n"


class OldContent(Content):
    body: str


class OldNote(Facts):
    type = "session.noted"
    content_model = OldContent

    seconds: int


class NewContent(Content):
    upcasts = {2: lambda old: {"lines": [old["body"]]}}

    lines: list[str]


class NewNote(Facts):
    type = "session.noted"
    schema_version = 3
    content_model = NewContent
    upcasts = {
        1: lambda old: {"millis": old["seconds"] * 1000},
        2: lambda old: {"micros": old["millis"] * 1000},
    }

    micros: int


OLD = Change(OldNote(seconds=2), OldContent(body="Hi"))
NEW = Change(NewNote(micros=2_000_000), NewContent(lines=["Hi"]))


def test_an_old_shape_is_upcast_step_by_step_and_a_current_one_is_not(log, writer, monkeypatch):
    key = writer.stream(OLD, NEW)
    monkeypatch.setitem(event_types.EVENT_TYPES, NewNote.type, NewNote)
    read = [(event.facts, log.open(event)) for event in log.stream(key.id, after=1)]
    assert read == [(NEW.facts, NEW.content)] * 2


@pytest.mark.parametrize("known", [{}, {OldNote.type: OldNote}], ids=["type", "schema version"])
def test_an_event_from_a_newer_release_is_read_whole_and_folded_over(
    log, writer, monkeypatch, known
):
    for event_type, model in known.items():
        monkeypatch.setitem(event_types.EVENT_TYPES, event_type, model)
    key = writer.stream(NEW, said("after"))
    [event] = log.stream(key.id, types=[NewNote.type])

    assert isinstance(event.facts, UnknownFacts)
    assert event.facts.model_dump() == {"micros": 2_000_000}
    assert log.open(event).model_dump(exclude_none=True) == {"lines": ["Hi"]}
    assert (log.load(key.id).version, log.load(key.id).message_count) == (3, 1)


def test_a_sessions_row_is_built_past_a_message_from_a_newer_release(book, monkeypatch):
    session = book.create_session().id
    book.append(session, {"role": "assistant", "parts": [CALL]})
    with monkeypatch.context() as newer_release:
        newer_release.setattr(MessageAppended, "schema_version", 2)
        book.append(session, {"role": "user", "text": "Hello"})

    assert book.get_session(session).open_call_ids == ["not an identifier!"]


def test_a_later_migration_is_applied_once_and_keeps_the_log(backend, log, writer):
    key, scripts = writer.stream(said("Hello")), [*backend.migrations(), LATER]
    assert [schema.migrate(backend.connect(), scripts) for _ in range(2)] == [1, 0]
    assert (log.database.rows("SELECT n FROM later"), texts(log, key)) == ([(1,)], ["Hello"])


def test_a_migration_that_fails_leaves_nothing_behind(backend):
    with pytest.raises(errors.MinutebookError):
        schema.migrate(backend.connect(), [*backend.migrations(), LATER + "SELECT * FROM absent;"])
    scripts = [*backend.migrations(), LATER]
    assert schema.migrate(backend.connect(), scripts) == len(scripts)


def test_of_processes_that_migrate_at_once_exactly_one_does_the_work(backend):
    scripts, barrier = backend.migrations(), threading.Barrier(6)

    def migrate(database):
        barrier.wait()
        return schema.migrate(database, scripts)

    with ThreadPoolExecutor(6) as pool:
        applied = list(pool.map(migrate, [backend.connect() for _ in range(6)]))
    assert sorted(applied) == [0] * 5 + [len(scripts)]


def test_a_newer_store_is_refused(backend, open_log):
    schema.migrate(backend.connect(), [*backend.migrations(), LATER])
    with pytest.raises(errors.StoreTooNew):
        open_log()
