"""`/metrics`, `/healthz`, `/readyz` and the server's log."""

import asyncio
import json
import threading
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from infra.service import free_port
from minutebook.host.monitoring import readiness
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from tests.cluster.answers import fetch
from tests.operating.conftest import name_of, run_sql
from tests.processes import wait_until

HELLO = {"role": "user", "text": "Hello"}


def scrape(node):
    return {
        " ".join([sample.name.removeprefix("minutebook_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(fetch(node, "/metrics")[1])
        for sample in family.samples
    }


def problems(node):
    status, body = fetch(node, "/readyz")
    found = json.loads(body).get("problems", [])
    assert status == (503 if found else 200)
    return found


def events_logged(node):
    """Fails on a line that is not JSON, but for the link that a gateway prints as its output."""
    lines = node.log.read_text().splitlines()
    return [json.loads(line)["event"] for line in lines if not line.startswith("Console: ")]


def test_without_kafka_a_gateway_is_ready_a_relay_is_not_and_the_metrics_show_the_lag(
    database_url, cluster_of
):
    cluster = cluster_of(database_url=database_url, kafka_bootstrap=f"127.0.0.1:{free_port()}")
    relay, gateway = cluster.start("relay,projector"), cluster.start("gateway,relay")
    book = cluster.client(gateway)
    session = book.create_session()
    book.append(session.id, [HELLO] * 3)
    watch = iter(book.watch(session.id))
    next(watch)
    [(search,)] = run_sql(database_url, "SELECT nspname FROM pg_namespace WHERE nspname ~ 'search'")
    run_sql(database_url, f"INSERT INTO {search}.parked VALUES ('s', 't', 'o', 1, 1, 'Bug')")

    measured = scrape(gateway)
    expected = {
        "append_seconds_count": 1,
        "commit_batch_events_count": 2,
        "commit_batch_events_sum": 4,
        "log_position": 5,
        "relay_active": 0,
        "relay_lag_events": 5,
        "projection_lag_events search": 5,
        "parked_streams search": 1,
        "parked_streams usage": 0,
        "watchers": 1,
        "store_up": 1,
    }
    assert {name: measured[name] for name in expected} == expected
    for name in ("append_seconds_sum", "relay_lag_seconds", "projection_lag_seconds search"):
        assert measured[name] > 0
    watch.close()
    wait_until(lambda: scrape(gateway)["watchers"] == 0)

    wait_until(lambda: "relay: kafka_unavailable" in problems(relay))
    wait_until(lambda: gateway.logged("relay_interrupted"))
    assert problems(gateway) == []
    assert fetch(relay, "/healthz")[0] == 200
    for node in (gateway, relay):
        assert "relay_interrupted" in events_logged(node)


def test_a_server_is_alive_but_not_ready_until_its_database_is_back(own_postgres, cluster_of):
    cluster = cluster_of(database_url=own_postgres.url)
    node = cluster.start("gateway,projector,jobs")
    book = cluster.client(node)
    session = book.create_session()
    assert problems(node) == []

    own_postgres.kill()
    wait_until(lambda: "log: unavailable" in problems(node))
    assert fetch(node, "/healthz")[0] == 200
    assert scrape(node)["store_up"] == 0

    own_postgres.start()
    wait_until(lambda: not problems(node))
    book.append(session.id, HELLO)
    assert [hit.session_id for hit in book.search("hello")] == [session.id]
    assert scrape(node)["store_up"] == 1
    node.stop()
    assert events_logged(node)[-1] == "stopped"


def test_a_gateway_is_not_ready_without_the_database_of_its_read_models(new_database, cluster_of):
    log, views = new_database(), new_database()
    node = cluster_of(database_url=log, views_database_url=views).start("gateway")

    run_sql(log, f"ALTER DATABASE {name_of(views)} ALLOW_CONNECTIONS false")
    connected = f"pg_stat_activity WHERE datname = '{name_of(views)}'"
    run_sql(log, f"SELECT pg_terminate_backend(pid) FROM {connected}")
    wait_until(lambda: "views: unavailable" in problems(node))

    run_sql(log, f"ALTER DATABASE {name_of(views)} ALLOW_CONNECTIONS true")
    wait_until(lambda: not problems(node))


async def test_a_database_that_does_not_answer_counts_as_down(monkeypatch):
    monkeypatch.setattr(readiness, "_ANSWER_SECONDS", 0.05)
    settings, answer = Settings.load(roles=[]), threading.Event()
    async with running(settings) as stack:
        silent = SimpleNamespace(head=lambda: answer.wait(60))
        monkeypatch.setattr(stack.store.log, "rows", silent)
        ready = readiness.Readiness(stack, settings)
        watching = asyncio.create_task(ready.watch_store())

        await asyncio.to_thread(wait_until, lambda: ready.problems() == ["store: no answer"])
        answer.set()
        await asyncio.to_thread(wait_until, lambda: not ready.problems())
        watching.cancel()
