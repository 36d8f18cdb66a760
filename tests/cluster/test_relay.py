import os
import signal
from collections import defaultdict
from contextlib import closing

from kafka import KafkaAdminClient

from minutebook.stream.lanes import lane_of
from minutebook.wire import cloudevents
from tests.api.calls import projected_texts, user
from tests.cluster.answers import metric
from tests.processes import wait_until
from tests.stream_contract.conftest import records_in


def published(kafka, topic):
    """By partition, as (key, record)."""
    found = defaultdict(list)
    for it in records_in(kafka.bootstrap, topic):
        found[it.partition].append((it.key, cloudevents.decode(it.value, it.headers, it.partition)))
    return found


def test_a_standby_takes_over_and_each_stream_stays_whole_and_in_order(cluster, kafka, topic):
    first = cluster.start("relay")
    wait_until(lambda: metric(first, "relay_active"))
    standby, book = cluster.start("relay"), cluster.client(cluster.start("gateway"))
    sessions = [book.create_session().id for _ in range(8)]

    def write():
        receipts = [book.append(id_, [user("x")] * 3) for id_ in sessions]
        return receipts[-1].position

    write()
    wait_until(lambda: metric(standby, "relay_lag_events") == 0)
    assert not metric(standby, "relay_active")
    with closing(KafkaAdminClient(bootstrap_servers=kafka.bootstrap)) as admin:
        admin.create_partitions({topic: 9})
    write()
    first.kill()
    head = write()

    def all_told():
        found = published(kafka, topic)
        return found if {records[-1][1].position for records in found.values()} == {head} else None

    found = wait_until(all_told)
    assert metric(standby, "relay_active")
    assert set(found) == set(range(6))
    positions = []
    for partition, records in found.items():
        assert {lane_of(key.decode(), 6) for key, _ in records if key} <= {partition}
        first_seen = list(dict.fromkeys(record.position for key, record in records if key))
        assert first_seen == sorted(first_seen)
        positions += first_seen
    assert sorted(positions) == list(range(1, head + 1))


def test_a_frozen_relay_and_a_frozen_worker_are_replaced_and_do_no_harm_when_they_wake(cluster):
    frozen = cluster.start("relay,projector")
    book = cluster.client(cluster.start("gateway"))
    session = book.create_session()

    def turn(text):
        book.append(session.id, [user(text), {"type": "usage", "usage": {"input_tokens": 1}}])

    turn("one")
    assert projected_texts(book, session.id) == ["one"]
    turn("two")
    os.kill(frozen.pid, signal.SIGSTOP)
    cluster.start("relay,projector")
    turn("three")
    assert projected_texts(book, session.id) == ["one", "two", "three"]

    os.kill(frozen.pid, signal.SIGCONT)
    wait_until(lambda: frozen.logged("relay_interrupted"))
    turn("four")
    assert projected_texts(book, session.id) == ["one", "two", "three", "four"]
    assert [row.input_tokens for row in book.usage()] == [4]
    assert [row.message_count for row in book.sessions()] == [4]


def test_a_token_from_one_gateway_is_honoured_by_another_though_most_partitions_are_idle(cluster):
    cluster.start("relay,projector")
    one, other = (cluster.client(cluster.start("gateway")) for _ in range(2))
    session = one.create_session()
    for count in range(1, 21):
        other._client._note_write_token(
            one.append(session.id, user("x" * 120_000 * (count == 5) + " word")).token
        )
        assert [row.message_count for row in other.sessions()] == [count]
    assert len(list(other.search("word"))) == 20
