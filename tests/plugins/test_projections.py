"""What the host does for a plugin's projection, on both stores."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import requests

from minutebook import Client, MinutebookError
from minutebook.api.erasure import PLACE_HOLD, RELEASE_HOLD
from minutebook.api.projections import QUERY_PROJECTION
from minutebook.api.sessions import APPEND, CREATE_SESSION, DELETE_SESSION, FORK_SESSION
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from minutebook.host.store import leftovers_of, opened, wanted_projections
from minutebook.plugins import CustomProjection, Query, Table
from minutebook.projections.engine import unused_tables
from minutebook.projections.engine.builder import EventRange
from minutebook.store.owner_directory import caller_for
from tests.api.calls import refused
from tests.erasure.conftest import in_home
from tests.importers.agents import Turn, vscode_snapshot
from tests.importers.desk import Desk
from tests.installing import install
from tests.plugins.conftest import EXAMPLE, notes, say, texts
from tests.processes import wait_until


def files_with(word):
    return [f.name for f in in_home().rglob("*") if f.is_file() and word.encode() in f.read_bytes()]


def left_behind():
    """The texts in each build that no enabled plugin keeps."""
    with opened(settings := Settings.load(), read_models=False) as store, ExitStack() as exits:
        found = []
        for build in leftovers_of(settings, store.views, store.log.database):
            exits.callback(build.tables.close)
            with build.tables.read() as tx:
                found.append(sorted(text for (text,) in tx.execute("SELECT text FROM notes")))
        return found


def test_rows_go_with_a_delete_an_erasure_and_a_redaction(store, enable):
    enable(one=[notes()])
    with Client() as book:
        deleted, erased = say(book, "badger"), say(book, *["marmot " * 40] * 100)
        partly = say(book, "otter", "stoat")
        assert len(texts(book)) == 103

        book.delete_session(deleted)
        assert book.erase_session(erased).completed_at
        assert book.redact(partly, 3).completed_at

        assert [files_with(word) for word in ("badger", "marmot", "stoat")] == [[], [], []]
        assert texts(book) == ["otter"]


def test_handlers_get_streamed_and_large_messages_and_any_text(store, enable):
    enable(one=[notes()])
    with Client() as book:
        session = say(book, "a" * 200_000, "b'); DROP TABLE notes; --\0")
        with book.stream_output(session) as output:
            output.write("c1 ")
            output.write("c2")

        assert texts(book) == ["a" * 16_000, "b'); DROP TABLE notes; --\ufffd", "c1 c2"]


def test_rows_can_be_read_changed_added_to_and_deleted(store, enable):
    columns = {"word": str, "order": int, "share": float}
    tally = CustomProjection(
        "tally",
        tables=[Table("words", columns, key=["word"]), Table("last", {"word": str})],
        queries=[Query("all", "SELECT * FROM words", columns=columns, order=["-order"])],
    )

    @tally.on("session.message_appended")
    def count(rows, _event, content):
        if (word := content.parts[0].text) == "undo":
            return rows.delete("words", word=rows.get("last")["word"])
        rows.put("last", word=word)
        rows.add("words", word=word, order=1)
        if rows.get("words", word=word)["order"] > 1:
            rows.put("words", word=word, share=1)

    enable(one=[tally])
    with Client() as book:
        say(book, "b", "é" * 5000, "b", "c", "undo")

        assert list(book.query_projection("tally", "all")) == [
            {"word": "b", "order": 2, "share": 1.0},
            {"word": "é" * 200, "order": 1, "share": None},
        ]


def test_queries_are_paged_and_their_parameters_checked(store, enable, cli):
    sql = """
        WITH late AS (SELECT * FROM notes WHERE version >= :least) -- not :this
        SELECT text, ':nor' AS mark FROM late WHERE :but IS NULL OR text <> :but;
    """
    parameters, columns = {"least": int, "but": str | None}, {"text": str, "mark": str}
    enable(one=[notes(queries=[Query("late", sql, parameters=parameters, columns=columns)])])
    said = [f"{number:03}" for number in range(250)]
    with Client() as book:
        say(book, *said, "\x1b[2J")
        assert texts(book) == ["\x1b[2J", *said]

    query = ["projections", "query", "notes", "late"]
    assert cli(*query, "least=251", "but=\x1b[2J", "--json").rows == [
        {"text": "249", "mark": ":nor"}
    ]
    assert "\\x1b[2J" in cli(*query, "least=252").output
    assert "needs least" in cli(*query, status=1).errors
    assert "least must be a whole number" in cli(*query, "least=1e99", status=1).errors
    assert "only these: least, but" in cli(*query, "least=1", "x=1", status=1).errors
    assert "notes texts, notes late" in cli("projections", "query", "usage", "x", status=1).errors


def test_a_query_that_never_ends_is_stopped(store, enable, lower):
    sql = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) AS i FROM n"
    enable(one=[notes(queries=[Query("endless", sql, columns={"i": int})])])
    lower(PLUGIN_QUERY_SECONDS=1)
    with Client() as book, refused("limit_exceeded"):
        list(book.query_projection("notes", "endless"))


def test_each_caller_gets_only_their_own_rows(store, servers, exits, tmp_path, monkeypatch):
    install(monkeypatch, tmp_path / "site", links="minutebook_links:plugin")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE), prepend=os.pathsep)
    monkeypatch.setenv("MINUTEBOOK_PLUGINS", '{"links": {}}')
    server = servers(home=tmp_path / "served")
    operator = exits.enter_context(server.client())

    def person(name, role="member", tenant="acme"):
        secret = operator.create_token(name, role, tenant=tenant).secret
        say(book := exits.enter_context(Client(server.grpc, secret)), f"http://{name}.test/a")
        return book, secret

    def hosts(book, **whose):
        return [row["host"] for row in book.query_projection("links", "hosts", **whose)]

    (ada, secret), (bob, _) = person("ada"), person("bob")
    (boss, _), (other, _) = person("boss", "admin"), person("other", "admin", "rival")

    assert (hosts(ada), hosts(bob), hosts(boss)) == (["ada.test"], ["bob.test"], ["boss.test"])
    assert hosts(boss, owner="*") == ["ada.test", "bob.test", "boss.test"]
    assert hosts(other, owner="*") == ["other.test"]
    with pytest.raises(MinutebookError, match="may not"):
        hosts(ada, owner="*")
    url = f"http://{server.http}/v1/projections/links/queries/to_host?parameters=host="
    signed = {"authorization": f"Bearer {secret}"}
    [row] = requests.get(f"{url}ada.test", headers=signed).json()["rows"]
    assert row["url"] == "http://ada.test/a"
    assert requests.get(f"{url}bob.test", headers=signed).json()["rows"] == []
    assert 'projection="links"' in requests.get(f"http://{server.http}/metrics").text


def test_a_failing_handler_parks_its_stream_until_it_is_mended(store, enable, cli):
    enable(one=[notes(written=int)])
    with Client() as book:
        say(book, "otter")
        with refused("stream_parked"):
            texts(book)
    assert cli("projections", "status", "--json").rows[-1]["parked_count"] == 1
    assert "notes" in cli("doctor", status=1).errors

    enable(one=[notes()])
    cli("projections", "retry", "notes")
    cli("projections", "rebuild", "notes")
    with Client() as book:
        assert texts(book) == ["otter"]


@pytest.mark.parametrize("later", [{}, {"one": [notes(version=2)]}], ids=["off", "changed"])
def test_an_erasure_empties_tables_that_nobody_keeps(store, enable, cli, lower, later):
    enable(one=[notes()])
    with Client() as book:
        erased = say(book, "marmot")
        assert texts(book) == ["marmot"]
    enable(**later)
    lower(CATCH_UP_SECONDS=2)
    assert "projections prune" in cli("doctor").output

    # With another process on it, a home does not remove them as it starts.
    with opened(Settings.load(), read_models=False), Client() as book:
        assert left_behind() == [["marmot"]]
        assert book.erase_session(erased).completed_at
        assert (left_behind(), files_with("marmot")) == ([[]], [])

    assert [row["name"] for row in cli("projections", "prune", "--json").rows] == ["notes"]
    assert left_behind() == []


def test_tables_that_another_process_keeps_outlive_an_erasure(store, enable):
    enable(one=[notes()])
    with Client() as old:
        erased, _ = say(old, "marmot"), say(old, "otter")
        assert texts(old) == ["marmot", "otter"]
        enable()
        with Client() as new:
            assert new.erase_session(erased).completed_at
        assert left_behind() == [["otter"]]


def test_an_erasure_waits_for_another_processs_first_batch(store, enable, lower):
    writing, go_on = threading.Event(), threading.Event()
    enable(one=[notes(written=lambda text: (writing.set(), go_on.wait(30)) and text)])
    lower(CATCH_UP_SECONDS=2)
    with opened(Settings.load()) as other, ThreadPoolExecutor() as pool:
        enable()
        with Client() as book:
            erased = say(book, "marmot")
            pool.submit(other.builders["notes"].apply, [EventRange.of_log(other.log.read(0, 9))])
            assert writing.wait(30)
            erasing = pool.submit(book.erase_session, erased)
            with pytest.raises(TimeoutError):
                erasing.result(timeout=1)
            go_on.set()
            assert (bool(erasing.result().completed_at), left_behind()) == (True, [[]])


def test_a_batch_that_was_read_before_an_erasure_brings_no_word_back(store, enable):
    enable(one=[notes()])
    with opened(Settings.load()) as other:
        enable()
        with Client() as book:
            erased, redacted = say(book, "marmot"), say(book, "stoat", "otter")
            batch = EventRange.of_log(other.log.read(0, 9))
            other.log.key(erased)  # It stays in that process's cache.
            assert book.erase_session(erased).completed_at
            assert book.redact(redacted, 2).completed_at
            other.builders["notes"].apply([batch])
            assert left_behind() == [["otter"]]


def test_emptied_tables_are_refilled_when_the_plugin_is_back(store, enable, lower):
    enable(one=[notes()])
    with Client() as book:
        say(book, "otter")
        texts(book)
    lower(CATCH_UP_SECONDS=0)
    with opened(Settings.load()) as opened_:
        [build] = [b for b in opened_.builders["notes"].tables.builds() if b.is_from_plugin]
        unused_tables.clear_through(build, opened_.log, 1000)
        build.tables.close()
        assert opened_.builders["notes"].position() == 0
    lower(CATCH_UP_SECONDS=10)

    with Client() as book:
        assert texts(book) == ["otter"]


def test_a_home_removes_a_disabled_plugins_file(enable, home):
    enable(one=[notes()])
    with Client() as book:
        say(book, "otter")
        assert texts(book) == ["otter"]
    enable()

    with Client() as book:
        book.list_sessions()

    assert list(home.glob("views/notes*")) == []


def test_a_restore_brings_no_erased_row_back(enable, cli, home, tmp_path):
    enable(one=[notes()])
    with Client() as book:
        erased, _ = say(book, "marmot"), say(book, "otter")
    cli("store", "backup", tmp_path / "backup")
    with Client() as book:
        book.erase_session(erased)
    for file in home.glob("log.db*"):
        file.unlink()

    cli("store", "restore", tmp_path / "backup")

    with Client() as book:
        assert (texts(book), files_with("marmot")) == (["otter"], [])


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: [notes("../x")], "cannot name a projection"),
        (lambda: [notes("x" * 25)], "up to 24"),
        (lambda: [notes("search")], "Minutebook already uses"),
        (lambda: [notes("relay")], "Minutebook already uses"),
        (lambda: [notes(), notes()], "the plugin one already uses"),
        (lambda: notes(), "must be a list"),
        (lambda: [notes(more={"owner": str})], "host adds the column owner"),
        (lambda: [notes(more={'a" TEXT': str})], "cannot name a column"),
        (lambda: [notes(more={"when": bytes})], "must be a str"),
        (lambda: Table("parked", {}), "reserved"),
        (lambda: Table("t", {"a": str}, key="a"), "list of its columns"),
        (lambda: notes().on("session.message_apended"), "such as session.message_appended"),
        (lambda: notes().on("session.deleted"), "host handles"),
        (lambda: Query("q", "SELECT :a AS a", columns={"a": str}), "declare and use :a"),
        (lambda: Query("q", "SELECT 1; SELECT 2", columns={"a": str}), "one SELECT"),
        (lambda: notes(queries=[Query("texts", "SELECT 1", columns={"a": int})]), "texts twice"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(enable, declare, said):
    def load():
        enable(one=declare())
        wanted_projections(Settings.load())

    with pytest.raises(MinutebookError, match=said):
        load()


async def test_a_projections_tasks_never_share_a_name_with_another_task(home, enable):
    enable(one=[notes("housekeeping")])
    settings = Settings.load()
    settings.roles = ["projector", "jobs"]

    async with running(settings):
        names = [task.get_name() for task in asyncio.all_tasks()]

    assert {"housekeeping", "projection:housekeeping"} <= set(names)
    assert len(names) == len(set(names))


async def test_a_held_sessions_rows_stay_for_overseers_and_no_others(store, enable):
    enable(one=[notes()])

    async with running(Settings.load()) as stack:
        ada = caller_for(stack.store.log, "default", "home", "ada")

        def call(caller, method, **fields):
            return stack.api.call(caller, method, method.request(**fields))

        async def seen(caller, **whose):
            asked = {"projection": "notes", "query": "texts", "token": "latest", **whose}
            page = await call(caller, QUERY_PROJECTION, **asked)
            return [row["text"] for row in page.rows]

        session = (await call(ada, CREATE_SESSION)).session.id
        entries = [{"type": "message", "role": "user", "text": "marmot"}]
        await call(ada, APPEND, session_id=session, entries=entries)
        await call(ada, FORK_SESSION, session_id=session)  # It keeps the key.
        await call(ada, DELETE_SESSION, session_id=session)
        assert (await seen(ada), await seen(stack.owner, owner="*")) == ([], [])

        placed = await call(stack.owner, PLACE_HOLD, session_id=session, reason="7")
        assert (await seen(ada), await seen(stack.owner, owner="*")) == ([], ["marmot"])

        await call(stack.owner, RELEASE_HOLD, id=placed.hold.id)
        assert await seen(stack.owner, owner=ada.owner) == []


@pytest.mark.parametrize("process", ["stays", "ends"])
def test_a_deleted_sessions_words_leave_a_plugins_file_and_its_wal(enable, process):
    enable(one=[notes()])
    with Client() as other, Client() as book:  # While `other` is open, the WAL file stays.
        deleted, _ = say(book, *["marmot " * 40] * 100), say(book, "otter")
        assert len(texts(book)) == len(texts(other)) == 101

        book.delete_session(deleted)

        if process == "stays":
            wait_until(lambda: not files_with("marmot"))
        else:
            book.close()
        assert (files_with("marmot"), bool(files_with("otter"))) == ([], True)


def test_a_delete_empties_tables_that_nobody_keeps(store, enable, lower):
    enable(one=[notes()])
    with Client() as book:
        deleted = say(book, "marmot")
        assert texts(book) == ["marmot"]
    enable()
    lower(CATCH_UP_SECONDS=1)

    with opened(Settings.load(), read_models=False), Client() as book:
        assert left_behind() == [["marmot"]]
        book.delete_session(deleted)
        wait_until(lambda: left_behind() == [[]])


def test_the_example_follows_a_message_that_is_corrected(home, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLE)
    install(monkeypatch, tmp_path / "site", links="minutebook_links:plugin")
    monkeypatch.setenv("MINUTEBOOK_PLUGINS", '{"links": {}}')
    path = tmp_path / "chat.json"

    with Client(latest=True) as book:
        for host in ("old.example", "new.example"):
            path.write_bytes(vscode_snapshot("one", [Turn(f"See https://{host}/a")]))
            Desk(book, tmp_path).run(path)

        hosts = [(it["host"], it["mentions"]) for it in book.query_projection("links", "hosts")]
    assert hosts == [("new.example", 1)]
