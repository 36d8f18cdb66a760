"""Plants a marker in every kind of content, erases it, and looks for it everywhere."""

import subprocess
from contextlib import ExitStack

import psycopg
import pytest

from infra.cluster import Cluster
from minutebook import Client
from minutebook.client.consumer import Consumer
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.projections.search.terms import Digests, key_for
from minutebook.wire.notes import PublicKey
from tests.api.calls import refused, replayed, texts
from tests.cluster.test_relay import published
from tests.projections.entries import call, result, user

MARKER, OTHER = "zqxjmarmotkv", "wvkpstoatzq"


def plant(book, word):
    session = book.create_session(f"About {word}", key="same key").id
    book.append(session, [user(word), call("c"), result("c", text=word), user(f"{word} " * 20_000)])
    fork = book.fork_session(session).id
    assert len(list(book.search(word))) >= 4
    return session, fork


def every_answer(book, sessions):
    found = [list(book.sessions()), replayed(book.watch()), book.read_log(page_size=1000)]
    found += [list(book.search(word)) for word in (MARKER, "About")]
    for session in sessions:
        found += [list(book.events(session)), book.get_session(session, at_version=1)]
        found += [texts(book, session, view=view) for view in ("transcript", "branch", "context")]
    return str(found)


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_the_marker_is_nowhere(dialect, request, kafka, topic, tmp_path, monkeypatch, cli):
    settings = {"kafka_bootstrap": kafka.bootstrap, "kafka_topic": topic}
    if dialect == "postgres":
        settings["database_url"] = request.getfixturevalue("database_url")
    with Cluster(tmp_path / "cluster", **settings) as cluster, ExitStack() as exits:
        node = cluster.start("gateway,relay,projector,jobs")
        for name, value in (cluster.variables | {"MINUTEBOOK_HOME": str(node.directory)}).items():
            monkeypatch.setenv(name, value)
        operator = exits.enter_context(Client(node.grpc, cluster.token))
        ours, theirs = (
            exits.enter_context(Client(node.grpc, issued.secret, latest=True))
            for issued in [operator.create_token("ada", tenant=name) for name in ("ours", "theirs")]
        )

        def stored_bytes():
            found = b"".join(p.read_bytes() for p in node.directory.rglob("*") if p.is_file())
            if dialect == "postgres":
                found += dump(settings["database_url"])
            for records in published(kafka, topic).values():
                found += b"".join((it.envelope or b"") + (it.sealed or b"") for _, it in records)
            return found

        def holds(data, needle):
            return needle in data or needle.hex().encode() in data

        def nothing_remains():
            assert MARKER not in every_answer(ours, sessions)
            assert len(list(theirs.search(OTHER))) >= 4
            data = stored_bytes()
            assert not holds(data, MARKER.encode())
            assert not holds(data, wrapped)
            assert not holds(data, digest.encode())
            assert holds(data, others[0].encode())
            assert not holds(data, OTHER.encode())
            with opened(Settings.load(), read_models=False) as store:
                assert store.log.open(saved) is None
            assert [list(theirs.events(session)) for session in others] == untouched
            cli("audit", "verify", "--checkpoint", tmp_path / "held", "--key", before.public_key)
            proof = ours.inclusion_proof(sessions[0], 2, tree_size=before.size)
            proof.event.verify(before.verified([PublicKey.parse(before.public_key)]))

        def read_the_topic():
            with Consumer(f"analytics-{topic}") as consumer:
                return list(consumer.events(until_caught_up=True))

        sessions, others = plant(ours, MARKER), plant(theirs, OTHER)
        with opened(Settings.load(), read_models=False) as store:
            sql = "SELECT wrapped FROM keys WHERE key_id = ?"
            [(wrapped,)] = store.log.database.rows(sql, sessions[:1])
            [saved] = store.log.fetch([(sessions[0], 2)]).values()
            assert MARKER in str(store.log.open(saved))
            [digest] = Digests(key_for(store.log, saved.tenant, saved.owner)).of_words([MARKER])
        assert MARKER in every_answer(ours, sessions)
        assert not holds(stored_bytes(), MARKER.encode())
        assert holds(stored_bytes(), digest.encode())
        assert holds(stored_bytes(), wrapped)
        untouched = [list(theirs.events(session)) for session in others]
        (tmp_path / "held").write_text((before := ours.checkpoint()).note)
        cli("store", "backup", tmp_path / "older")
        assert holds((tmp_path / "older").read_bytes(), wrapped)

        assert ours.erase_session(sessions[0]).checkpoint
        nothing_remains()

        cli("projections", "rebuild")
        nothing_remains()
        assert read_the_topic()

        node.stop()
        lose_the_log(node.directory, settings.get("database_url"))
        cli("store", "restore", tmp_path / "older")
        node.start()
        nothing_remains()
        with refused("epoch_changed"):
            read_the_topic()


def lose_the_log(home, url):
    for file in home.glob("log.db*"):
        file.unlink()
    if url:
        with psycopg.connect(url) as connection:
            connection.execute("DROP SCHEMA minutebook CASCADE")


def dump(url):
    return subprocess.run(["pg_dump", url], check=True, capture_output=True).stdout
