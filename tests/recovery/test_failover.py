"""Failovers between a real primary and its standby."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.api.calls import projected_texts, refused, replayed, text_in, texts, user
from tests.cluster.answers import fetch
from tests.operating.conftest import run_sql
from tests.processes import wait_until
from tests.recovery.conftest import findings, list_after, recoveries


def problems(node):
    try:
        return json.loads(fetch(node, "/readyz")[1]).get("problems", [])
    except OSError:
        return ["restarting"]


def leave_standby_behind(pair):
    pair.catch_up()
    pair.standby.stop()


def said(prefix, count):
    return [f"{prefix} {number}" for number in range(count)]


def append_each(book, session_id, words):
    return [book.append(session_id, user(text)) for text in words][-1]


@pytest.mark.parametrize("views", ["beside the log", "elsewhere"])
def test_a_cluster_recovers_by_itself_from_losing_an_unsigned_tail(
    pair, cluster_of, cli, new_database, views, tmp_path
):
    run_sql(pair.primary.url, "CREATE ROLE service LOGIN PASSWORD 'secret'")
    as_service = f"postgresql://service:secret@{pair.primary.url.partition('@')[2]}"
    elsewhere = {"views_database_url": new_database()} if views == "elsewhere" else {}
    cluster = cluster_of(database_url=pair.primary.url, checkpoint_seconds=0)
    cli("migrate", "--grant", "service")
    settings = {"database_url": as_service, **elsewhere}
    main = cluster.start("gateway,projector,jobs", **settings)
    other = cluster.start("gateway", checkpoint_folder=tmp_path / "none", **settings)
    book, watcher = cluster.client(main), cluster.client(other)
    first, second = book.create_session("First").id, book.create_session("Second").id
    book.append(first, user("kept"))
    book.checkpoint()
    replayed(watch := watcher.watch())
    early = replayed(book.watch(first))[-1].cursor
    leave_standby_behind(pair)
    lost = append_each(book, first, said("lost", 20))
    assert [text_in(frame) for frame in islice(watch, 20)] == said("lost", 20)
    assert len(list(book.search("lost"))) == 20

    pair.fail_over()
    writer = cluster.client(other)
    append_each(writer, second, said("new", 40))

    assert (
        projected_texts(writer, second)
        == projected_texts(cluster.client(main), second)
        == said("new", 40)
    )
    assert (texts(writer, first), list(writer.search("lost"))) == (["kept"], [])
    with refused("cursor_expired"):
        next(watch)
    with refused("token_expired"):
        list_after(writer, lost.token)
    assert writer.append(first, user("again")).version == 3
    assert [text_in(frame) for frame in replayed(writer.watch(first, after=early))] == ["again"]
    [stated] = recoveries(writer)
    assert (stated["lost_events"], stated["last_lost_position"]) == (20, lost.position)
    assert stated["automatic"]
    assert cluster.client(main).checkpoint().size == lost.position - 20 + 42
    assert cli("audit", "verify", "--json").rows[0]["unsigned_events"] == 0
    assert problems(main) == problems(other) == []


@pytest.mark.parametrize("tail", ["signed", "a delete that only its gateway knows of"])
def test_a_cluster_refuses_to_go_on_without_a_signed_tail_or_a_withdrawal(
    pair, cluster_of, cli, tmp_path, tail
):
    cluster = cluster_of(database_url=pair.primary.url, checkpoint_seconds=0)
    jobs = cluster.start("gateway,projector,jobs")
    gateway = cluster.start("gateway", checkpoint_folder=tmp_path / "none")
    book = cluster.client(gateway)
    kept, deleted = book.create_session().id, book.create_session().id
    cluster.client(jobs).checkpoint()
    leave_standby_behind(pair)
    if tail == "signed":
        book.append(kept, user("lost"))
        cluster.client(jobs).checkpoint()
    jobs.kill()
    if tail != "signed":
        book.delete_session(deleted)

    pair.fail_over()
    if tail == "signed":
        wait_until(lambda: problems(gateway) == ["log: unavailable"])
        with refused("unavailable"):  # It cannot know what was signed, so it decides nothing.
            cluster.client(gateway, timeout_seconds=2).append(kept, user("too soon"))
        with pytest.raises(Exception, match="log_went_back"):
            jobs.start()

    wait_until(lambda: problems(gateway) == ["log: log_went_back"])
    for call in (lambda: book.get_session(deleted), lambda: book.append(kept, user("refused"))):
        with refused("log_went_back"):
            call()
    assert findings(cli("doctor", "--json", status=1))["history"] == "failed"
    assert "--yes" in cli("store", "recover", status=1).errors

    [done] = cli("store", "recover", "--yes", "--json").rows
    jobs.start()

    book = cluster.client(gateway)
    assert book.append(kept, user("after")).version == 2
    assert {row.id for row in book.sessions()} == {kept, deleted if tail == "signed" else kept}
    [stated] = recoveries(book)
    assert (done["lost_checkpoints"], done["reapplied"]) == ((1, 0) if tail == "signed" else (0, 2))
    assert bool(stated.get("last_checkpoint")) == (tail == "signed")
    assert not stated.get("automatic")
    cluster.client(jobs).checkpoint()
    assert cli("audit", "verify", "--json").rows[0]["unsigned_events"] == 0
    assert findings(cli("doctor", "--json"))["history"] == "ok"


def test_a_failover_that_loses_nothing_keeps_the_epoch_and_every_watch(pair, cluster_of):
    pair.set_synchronous(True)
    cluster = cluster_of(database_url=pair.primary.url)
    node = cluster.start("gateway,projector,jobs")
    book = cluster.client(node)
    session = book.create_session().id
    replayed(watch := book.watch(session))
    book.append(session, user("before"))

    pair.fail_over()
    book.append(session, user("after"))

    frames = list(islice(watch, 2))
    assert list(map(text_in, frames)) == texts(book, session) == ["before", "after"]
    assert (frames[0].event.epoch, recoveries(book)) == (frames[1].event.epoch, [])
    assert len(node.logged("ready")) == 1


def test_a_server_waits_out_an_address_that_leads_to_a_standby(pair, cluster_of):
    cluster = cluster_of(database_url=pair.primary.url)
    node = cluster.start("gateway,projector,jobs")
    session = cluster.client(node).create_session().id
    pair.catch_up()
    pair.primary.stop()
    pair.standby.stop()
    pair.standby.move_to(pair.primary.port)
    pair.standby.start()

    with refused("unavailable"):
        cluster.client(node, timeout_seconds=2).get_session(session)
    assert "log: unavailable" in problems(node)
    with pytest.raises(Exception, match=r"misconfigured: database_url: .* standby"):
        cluster.start("gateway")

    pair.standby.promote()
    assert cluster.client(node).append(session, user("Hello")).version == 2
    assert "Traceback" not in node.log.read_text()


@pytest.mark.parametrize("how", ["restart", "cancel", "terminate"])
def test_nothing_is_acknowledged_that_the_synchronous_standby_lacks(pair, cluster_of, cli, how):
    pair.set_synchronous(True)
    cluster = cluster_of(database_url=pair.primary.url)
    node = cluster.start("gateway,projector,jobs")
    book = cluster.client(node)
    session = book.create_session().id
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    pair.standby.stop()

    with ThreadPoolExecutor(1) as pool:
        appending = pool.submit(book.append, session, user("Hello"))
        [(first,)] = wait_until(lambda: run_sql(pair.primary.url, f"SELECT pid {waiting}"))
        wait_until(lambda: problems(node) == ["log: commits wait for a synchronous standby"])
        assert "synchronous standby" in cli("doctor", status=1).output
        if how == "restart":
            pair.primary.kill()
            pair.primary.start()
        else:
            run_sql(pair.primary.url, f"SELECT pg_{how}_backend({first})")
        stored = "SELECT count(*) FROM minutebook.events WHERE type = 'session.message_appended'"
        wait_until(lambda: run_sql(pair.primary.url, stored) == [(1,)])
        wait_until(lambda: "log: commits wait for a synchronous standby" in problems(node))
        with pytest.raises(TimeoutError):
            appending.result(timeout=4)

        pair.standby.start()
        assert appending.result().version == 2
    pair.fail_over()
    assert texts(book, session) == ["Hello"]


def test_the_topic_shows_a_loss_that_no_process_lived_to_report(pair, kafka, topic, cluster_of):
    fed = {"kafka_bootstrap": kafka.bootstrap, "kafka_topic": topic}
    cluster = cluster_of(database_url=pair.primary.url, **fed)
    node = cluster.start("gateway,relay,projector")
    book = cluster.client(node)
    session = book.create_session().id
    assert projected_texts(book, session) == []
    leave_standby_behind(pair)
    append_each(book, session, said("lost", 3))
    assert projected_texts(book, session) == said("lost", 3)
    node.kill()
    pair.fail_over()

    book = cluster.client(node.start())

    assert [it["lost_events"] for it in wait_until(lambda: recoveries(book))] == [3]
    book.append(session, user("new"))
    assert projected_texts(book, session) == ["new"]
