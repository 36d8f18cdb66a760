"""An event that a read model cannot handle holds up its own stream, and nothing else."""

from dataclasses import replace

import pytest

from minutebook.api.sessions import CREATE_SESSION, LIST_SESSIONS, ListSessions
from minutebook.domain import errors
from minutebook.domain.session.commands import CreateSession
from minutebook.host import store as host_store
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from minutebook.store.owner_directory import caller_for
from tests.api.calls import refused, texts
from tests.processes import wait_until
from tests.projections.entries import session_with, user


@pytest.fixture
def poison(monkeypatch):
    """Every projection fails on these (stream id, version), after it has written their rows."""
    poisoned = {}

    def fragile(projection):
        def project(tx, events, log):
            projection.project(tx, events, log)
            for event in events:
                if failure := poisoned.get((event.stream_id, event.version)):
                    raise failure

        return replace(projection, project=project)

    monkeypatch.setattr(host_store, "PROJECTIONS", tuple(map(fragile, host_store.PROJECTIONS)))
    return poisoned


@pytest.fixture
def parked(poison, book):
    """A session whose second message, version 3, is poison."""
    session = session_with(book)
    poison[session, 3] = ZeroDivisionError("the marmot said so")
    book.append(session, [user("one marmot"), user("two marmots"), user("three")])
    return session


def test_queries_that_need_the_stream_are_refused_and_the_others_go_on(parked, book):
    healthy = session_with(book, user("fine"))
    early, late = (book.fork_session(parked, at_version=version).id for version in (2, 3))

    for query in (book.list_sessions, book.usage_page, lambda: book.search_page("marmot")):
        with refused("stream_parked", stream_id=parked):
            query()
    for session in (parked, late):
        with refused("stream_parked", stream_id=parked):
            texts(book, session, view="context")
    assert texts(book, healthy, view="context") == ["fine"]
    assert texts(book, parked) == ["one marmot", "two marmots", "three"]
    assert texts(book, early) == texts(book, parked, view="context", at_version=2) == ["one marmot"]
    assert book.append(parked, user("four")).version == 5


async def test_another_owners_queries_go_on(parked):
    async with running(Settings.load()) as stack:
        other = caller_for(stack.store.log, "default", "home", "other")
        await stack.api.call(other, CREATE_SESSION, CreateSession(title="Mine"))
        page = await stack.api.call(other, LIST_SESSIONS, ListSessions(token="latest"))

    assert [row.title for row in page.sessions] == ["Mine"]


def test_a_parked_stream_is_shown_until_a_retry_succeeds(poison, parked, book, cli):
    head = book.append(parked, user("four")).position
    wait_until(lambda: {model.position for model in book.server_info().projections} == {head})
    status = cli("projections", "status", "--json")
    assert {
        (row["stream_id"], row["version"], row["error"])
        for model in status.rows
        for row in model["parked"]
    } == {(parked, 3, "ZeroDivisionError")}
    assert "marmot" not in status.output
    assert "stream_parked" in cli("projections", "retry", status=1).errors

    poison[parked, 5] = poison.pop((parked, 3))
    assert "parked at version 5" in cli("projections", "retry", status=1).output
    poison.clear()
    retried = cli("projections", "retry", "--stream", parked[:8])
    assert retried.output.count("is applied") == len(host_store.PROJECTIONS)

    book.append(parked, user("five"))
    assert texts(book, parked, view="context") == [
        "one marmot",
        "two marmots",
        "three",
        "four",
        "five",
    ]
    assert [row.message_count for row in book.sessions()] == [5]
    assert cli("projections", "retry").output == "No stream is parked.\n"


def test_deleting_a_parked_session_still_removes_its_words(parked, book):
    with refused("stream_parked"):
        book.search_page("marmot")
    book.delete_session(parked)
    assert (book.list_sessions().total, book.search_page("marmot").hits) == (0, [])
    with host_store.opened(Settings.load()) as store, store.builders["search"].tables.read() as tx:
        assert tx.execute("SELECT count(*) FROM documents").fetchone()[0] == 0


def test_a_failure_that_is_not_the_events_parks_nothing(poison, book):
    session = session_with(book)
    poison[session, 2] = errors.MasterKeyUnavailable(problem="is away")
    book.append(session, user("Hello"))
    with refused("master_key_unavailable"):
        book.list_sessions()
    poison.clear()
    wait_until(lambda: not any(model.error for model in book.server_info().projections))
    assert [row.message_count for row in book.sessions()] == [1]
