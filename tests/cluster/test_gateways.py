"""Several gateways on one log, each with its own cache of the aggregates."""

from concurrent.futures import ThreadPoolExecutor

from minutebook import Client
from tests.api.calls import projected_texts, user


def test_writers_on_both_lose_nothing_and_leave_no_gap(on_postgres, exits):
    gateways = [exits.enter_context(Client()) for _ in range(2)]
    session = gateways[0].create_session()

    def write(writer):
        book = gateways[writer % 2]
        own = book.create_session(key=f"pair {writer // 2}")
        for number in range(15):
            book.append(session.id, user(f"{writer} {number}"))
            book.append(own.id, user("own"))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))

    said = projected_texts(gateways[1], session.id)
    for writer in range(6):
        assert [t for t in said if t[0] == str(writer)] == [f"{writer} {n}" for n in range(15)]
    events = gateways[0].read_log(page_size=1000).events
    assert [event.position for event in events] == list(range(1, 1 + 1 + 4 + 2 * 6 * 15))
    assert [event.recorded_at for event in events] == sorted(e.recorded_at for e in events)
