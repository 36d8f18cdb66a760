"""What goes on, and what catches up, when a service that the cluster depends on is away."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from infra.service import HOST, free_port
from minutebook import Client
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.store.database.postgres import Postgres
from minutebook.stream import relay
from minutebook.stream.group_member import Member
from minutebook.stream.publisher import Publisher
from tests.api.calls import projected_texts, refused, replayed, text_in, texts, user
from tests.cluster.answers import metric
from tests.operating.conftest import run_sql
from tests.processes import wait_until


def test_commands_and_watches_go_on_without_kafka_and_queries_catch_up_after(
    database_url, own_kafka, cluster_of, lower
):
    cluster = cluster_of(database_url=database_url, kafka_bootstrap=own_kafka.bootstrap)
    node = cluster.start("gateway,relay,projector")
    book = cluster.client(node)
    session = book.create_session("Outage")
    assert book.list_sessions().total == 1
    watch = book.watch(session.id)
    replayed(watch)

    lower(PUBLISH_SECONDS=1)
    threads = threading.active_count()
    with opened(Settings.load(), read_models=False) as store:
        publisher = Publisher(Settings.load().topic("unheard"), lanes=1, after=0)
        Settings.load().topic("unheard").ensure()
        publisher.publish(store.log.rows.from_position(1, 1))
        own_kafka.kill()
        with pytest.raises(relay.KafkaError), closing(publisher):
            publisher.publish(store.log.rows.from_position(2, 1))
    assert publisher.position == 1
    wait_until(lambda: threading.active_count() <= threads)

    book.append(session.id, user("while it is down"))
    assert text_in(next(watch)) == "while it is down"
    assert book.get_session(session.id).message_count == 1
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(projected_texts, book, session.id)
        assert metric(node, "relay_lag_events") >= 1
        assert not reading.done()
        own_kafka.start()
        assert reading.result() == ["while it is down"]
    assert [hit.session_id for hit in book.search("down")] == [session.id]


def test_failing_to_reach_kafka_leaves_no_thread_behind(book):
    book.create_session()
    before = set(threading.enumerate())
    topic = Settings.load(kafka_bootstrap=f"{HOST}:{free_port()}").topic()
    topic.options["bootstrap_timeout_ms"] = 100
    with opened(Settings.load(), read_models=False) as store:
        with pytest.raises(errors.KafkaUnavailable):
            list(relay.backfill(store.log.rows, topic, 0, 1))
        with pytest.raises(relay.KafkaError):
            Member(topic, "group")
    wait_until(lambda: not any("kafka-io" in t.name for t in set(threading.enumerate()) - before))


def test_a_watch_and_its_gateway_outlive_a_crash_of_postgres(own_postgres, cluster_of):
    cluster = cluster_of(database_url=own_postgres.url)
    watcher = cluster.client(cluster.start("gateway"))
    writer = cluster.client(cluster.start("gateway,projector"))
    session = writer.create_session()
    watch = watcher.watch(session.id)
    replayed(watch)
    writer.append(session.id, user("before"))
    assert text_in(next(watch)) == "before"

    own_postgres.kill()
    with refused("unavailable"):
        cluster.client(cluster.nodes[1], timeout_seconds=0).append(session.id, user("refused"))
    own_postgres.start()

    writer.append(session.id, user("after"))
    assert text_in(next(watch)) == "after"
    assert texts(watcher, session.id) == ["before", "after"]


@pytest.fixture
def watched(database_url, monkeypatch):
    """Returns a function that writes through one stack and sees it arrive in another's watch."""
    monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", database_url)
    with Client() as watcher, Client() as writer:

        def start():
            session = writer.create_session()
            replayed(watch := watcher.watch(session.id))
            wait_until(lambda: len(listeners(database_url)) == 4)
            return lambda text: writer.append(session.id, user(text)) and text_in(next(watch))

        yield start


def listeners(database_url, column="pid"):
    where = "datname = current_database() AND query LIKE 'LISTEN%'"
    return run_sql(database_url, f"SELECT {column} FROM pg_stat_activity WHERE {where}")


def test_a_watch_finds_a_commit_that_no_notice_announced(watched, database_url):
    echo = watched()
    run_sql(database_url, "ALTER TABLE minutebook.events DISABLE TRIGGER events_leave_no_gap")
    assert echo("unannounced") == "unannounced"


def test_a_notice_wakes_a_watch_between_polls(watched, monkeypatch):
    monkeypatch.setattr("minutebook.store.database.postgres._POLL_SECONDS", 3600)
    assert watched()("announced") == "announced"


def test_a_watch_listens_again_after_its_connection_is_lost(watched, database_url):
    echo = watched()
    listeners(database_url, "pg_terminate_backend(pid, 5000)")
    assert echo("meanwhile") == "meanwhile"
    wait_until(lambda: len(listeners(database_url)) == 4)


def test_a_writer_that_freezes_while_sending_loses_the_lock(on_postgres, database_url, lower):
    lower(SILENCE_SECONDS=1, LOCK_SECONDS=2)
    with Client() as book, closing(Postgres(database_url)) as frozen:
        session = book.create_session()
        with pytest.raises(errors.Unavailable), frozen.write() as tx:  # noqa: PT012
            tx.execute("SELECT length(?)", [bytes(1_000_000)])
            wait_until(lambda: tx.raw.pgconn.flush() == 0)
            assert book.append(session.id, user("Hello")).version == 2


def test_an_append_whose_read_fails_says_that_it_is_stored(monkeypatch, lower):
    lower(CATCH_UP_SECONDS=0)
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "true")
    with Client(timeout_seconds=0) as book:
        session = book.create_session()
        with refused("projection_behind", stored_version="2"):
            book.append(session.id, user("Hello"), read_last=1, read_view="context")
