"""Several gateways on one log, each with its own cache of the aggregates."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook import Client
from tests.api.calls import refused, texts, user


@pytest.fixture
def gateways(database_url, monkeypatch):
    """Two whole stacks, with workers that follow the log."""
    monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", database_url)
    with Client() as one, Client() as other:
        yield one, other


def test_an_overtaken_cache_causes_no_wrong_refusal(gateways):
    one, other = gateways
    session = one.create_session()
    run_id = other.begin_run(session.id).run_id
    assert one.end_run(session.id, run_id=run_id).version == 3
    assert other.append(session.id, user("Hello"), expected_version=3).version == 4


def test_an_overtaken_cache_causes_no_wrong_acceptance(gateways):
    one, other = gateways
    session = one.create_session()
    other.begin_run(session.id)
    with refused("run_active"):
        one.begin_run(session.id)
    other.append(session.id, user("Hello"))
    with refused("version_conflict", current_version="3"):
        one.append(session.id, user("Stale"), expected_version=2)
    other.delete_session(session.id)
    for command in (one.fork_session, lambda id_: one.append(id_, user("Late"))):
        with refused("session_not_found"):
            command(session.id)


def test_a_retry_through_another_gateway_gets_the_first_receipt(gateways):
    session = gateways[0].create_session()
    receipts = [book.append(session.id, user("Once"), idempotency_key="k") for book in gateways]
    assert receipts[0] == receipts[1]
    assert texts(gateways[1], session.id) == ["Once"]


def test_writers_on_both_lose_nothing_and_leave_no_gap(gateways):
    session = gateways[0].create_session()

    def write(writer):
        book = gateways[writer % 2]
        own = book.create_session(key=f"pair {writer // 2}")
        for number in range(15):
            book.append(session.id, user(f"{writer} {number}"))
            book.append(own.id, user("own"))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))

    said = texts(gateways[1], session.id)
    for writer in range(6):
        assert [t for t in said if t[0] == str(writer)] == [f"{writer} {n}" for n in range(15)]
    events = gateways[0].read_log(page_size=1000).events
    assert [event.position for event in events] == list(range(1, 1 + 1 + 4 + 2 * 6 * 15))
    assert [event.recorded_at for event in events] == sorted(e.recorded_at for e in events)
