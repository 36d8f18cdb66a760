import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from minutebook import Client, MinutebookError
from minutebook.host import store as host_store
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.projections.differential.replay import replaying
from minutebook.projections.differential.rules import read_rules
from minutebook.projections.engine import checkpoints, table_layouts
from minutebook.projections.engine.builder import EventRange
from minutebook.store.database import schema
from minutebook.stream.lanes import lane_of
from tests.plugins.conftest import notes, say, texts
from tests.projections.agent import Agent
from tests.projections.catching_up import catch_up

NAMES = ("inventory", "transcript", "search", "usage", "actions", "secrets", "notes")


def everything_stored():
    """Each build, with all its rows and checkpoints."""
    settings, found = Settings.load(), {}
    with opened(settings, read_models=False) as store:
        any_model = host_store.tables_of(
            host_store.PROJECTIONS[0], settings, store.views, store.log.database
        )
        for *which, tables in any_model.builds():
            with closing(tables), tables.read() as tx:
                found[*which] = {
                    name: sorted(map(repr, table_layouts.rows(tx, tables.dialect, source, columns)))
                    for name, (columns, _, source) in table_layouts.layouts(
                        tx, tables.dialect
                    ).items()
                }
    return found


@contextmanager
def replay_of(name):
    with opened(Settings.load()) as store:
        live = store.builders[name]
        with replaying(live.projection, live.tables, store.log) as replay:
            yield replay


@pytest.fixture
def otter(store, enable):
    enable(one=[notes()])
    with Client() as book:
        session = say(book, "otter", "STOAT")
    catch_up()
    return session


def test_sound_models_do_not_differ_and_are_left_as_they_were(store, enable, cli):
    enable(one=[notes()])
    with Client() as book:
        erased, redacted = say(book, "marmot", "vole"), say(book, "badger", "otter " * 40_000)
        agent = Agent(book, random.Random(9))
        for _ in range(25):
            agent.step()
        say(book, "hf_" + "aB3" * 11)  # A row for the secrets read model.
        list(book.search("marmot"))  # Their ids are taken, which in a rebuild they never are.
        book.erase_session(erased)
        book.redact(redacted, 2)
    catch_up()
    before = everything_stored()

    for name in NAMES:
        [summary] = cli("projections", "diff", name, "--json").rows
        assert (summary["differences"], summary["rows"] > 0) == (0, True)

    assert everything_stored() == before


def test_a_changed_handler_shows_as_the_rows_that_it_changes(otter, enable, cli):
    enable(one=[notes(written=str.upper)])

    ran = cli("projections", "diff", "notes", "--json", status=1)

    assert ran.rows[:-1] == [
        {
            "type": "difference",
            "table": "notes",
            "kind": "changed",
            "columns": ["text"],
            "key": {"session_id": otter, "version": 2},
            "live": {"text": "otter"},
            "rebuilt": {"text": "OTTER"},
        }
    ]
    assert "projection_differs" in ran.errors
    assert "text: 'otter' -> 'OTTER'" in cli("projections", "diff", "notes", status=1).output


def test_damage_to_the_search_index_is_found(otter, cli):
    with opened(Settings.load()) as store, store.builders["search"].tables.write() as tx:
        tx.execute("UPDATE documents SET terms = '0badc0de' WHERE version = 2")
        tx.execute("DELETE FROM documents WHERE version = 3")

    rows = cli("projections", "diff", "search", "--json", status=1).rows

    assert [row["kind"] for row in rows if row.get("table") == "documents"] == ["changed", "added"]


def test_another_shape_is_compared_with_the_live_one(otter, enable, cli, tmp_path):
    before, file = everything_stored(), tmp_path / "rules.toml"
    enable(one=[notes(written=str.upper, more={"size": int})])
    column = '[[allow]]\ntable = "notes"\nkind = "column_added"\nreason = "New."\n'
    capitals = '[[allow]]\ntable = "notes"\ncolumns = ["text"]\nreason = "Capitals."\n'

    def summary(rules, status):
        file.write_text(rules)
        last = cli("projections", "diff", "notes", "--allow", file, "--json", status=status).rows[
            -1
        ]
        return last["differences"], last["allowed"], last["unused_rules"]

    assert summary("", 1) == (2, 0, 0)
    assert summary(column + capitals, 0) == (0, 2, 0)
    assert summary(column + capitals + "key = { version = 2 }", 0) == (0, 2, 0)
    assert summary(column + capitals + "key = { version = 3 }", 1) == (1, 1, 1)
    assert summary(column + capitals + capitals.replace("text", "owner"), 1) == (0, 2, 1)
    assert everything_stored() == before


def test_a_built_in_model_of_another_shape_is_found_too(otter, cli, monkeypatch):
    before, [inventory, *rest] = everything_stored(), host_store.PROJECTIONS
    monkeypatch.setattr(host_store, "PROJECTIONS", (replace(inventory, shape="99.1"), *rest))

    [summary] = cli("projections", "diff", "inventory", "--json").rows

    assert (summary["live_shape"], summary["shape"]) == (inventory.shape, "99.1")
    assert everything_stored() == before


def test_code_that_fails_shows_as_a_parked_stream(otter, enable, cli):
    enable(one=[notes(written=int)])

    rows = cli("projections", "diff", "notes", "--json", status=1).rows

    assert [(row["table"], row["kind"]) for row in rows[:-1]] == [
        *[("notes", "removed")] * 2,
        ("parked", "added"),
    ]


def test_writers_may_go_on(otter, cli):
    stop, written = threading.Event(), []
    with Client() as book, ThreadPoolExecutor(1) as pool:

        def write():
            while not stop.wait(0.01):
                written.append(book.append(otter, [{"role": "user", "text": "more"}]))

        texts(book)
        writer = pool.submit(write)
        try:
            for name in NAMES:
                before = len(written)
                cli("projections", "diff", name)
                assert len(written) > before
        finally:
            stop.set()
            writer.result()
        assert [message.text for message in book.transcript(otter)].count("more") == len(written)


def test_lanes_that_stand_at_different_positions_are_each_matched(otter, cli):
    with opened(Settings.load()) as store:
        store.builders["notes"].divide(2)
        position = store.builders["notes"].position()
    with Client() as book:
        for number in range(16):
            say(book, f"note {number}")
    catch_up()
    with opened(Settings.load()) as store:
        live = store.builders["notes"]
        events = store.log.read(position, 1000)
        with live.tables.write() as tx:
            for id_ in {event.stream_id for event in events if lane_of(event.stream_id, 2)}:
                tx.execute("DELETE FROM notes WHERE session_id = ?", [id_])
            checkpoints.save(tx, 2, {1: EventRange.of_log(store.log.read(position - 1, 1)).through})

    [summary] = cli("projections", "diff", "notes", "--json").rows

    assert (summary["position"], summary["differences"]) == (position, 0)


@pytest.mark.parametrize("name", ["search", "notes"])
def test_a_session_erased_meanwhile_is_left_out_and_its_receipt_waits(otter, name):
    with replay_of(name) as replay:
        with Client() as book:
            assert not book.erase_session(otter).completed_at
        list(replay.steps())

        assert (list(replay.comparison.differences()), replay.left_out) == ([], 1)


def test_an_interrupted_replay_leaves_nothing(otter):
    before = everything_stored()

    def interrupted():
        with replay_of("search") as replay:
            next(replay.steps())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()

    assert everything_stored() == before


def test_an_erasure_removes_what_a_killed_replay_of_another_shape_left(otter):
    with opened(settings := Settings.load()) as store:
        newer = notes(version=2).projection()
        tables = host_store.tables_of(newer, settings, store.views, store.log.database)
        with closing(tables.beside()) as aside:
            aside.open(lambda _: True)

    with Client() as book:
        assert book.erase_session(otter).completed_at

    assert not [name for name, _, is_shadow in everything_stored() if is_shadow]


def test_it_does_not_migrate_the_log_under_the_running_release(otter, cli, monkeypatch):
    released = schema.migrations
    with monkeypatch.context() as newer:
        newer.setattr(schema, "migrations", lambda dialect: [*released(dialect), "SELECT 1;"])
        assert "does not apply them" in cli("projections", "diff", "usage", status=1).errors

    with Client() as book:
        say(book, "still writable")


def test_it_says_why_it_cannot_compare(otter, enable, cli):
    with replay_of("notes"):
        assert "rebuild_running" in cli("projections", "diff", "notes", status=1).errors
    enable(one=[notes("fresh")])
    assert "not been built yet" in cli("projections", "diff", "fresh", status=1).errors
    assert "there are inventory" in cli("projections", "diff", "notes", status=1).errors


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[[allow]]\ntable = "t"', "rule 1 .* reason: Field required"),
        ('[[allow]]\ntable = "t"\nreason = " "', "reason: String should have"),
        ('[[allow]]\ntable = "t"\nreason = "r"\ncolumn = "c"', "column: there is no such field"),
        ('[[allow]]\ntable = "t"\nreason = "r"\nkind = "added"\ncolumns = []', "takes no columns"),
        ('[allow]\ntable = "t"', "begin each rule with"),
        ("[[allow]]\ntable = t", "not TOML.*line 2"),
    ],
)
def test_a_bad_rule_is_refused_with_its_place(tmp_path, text, said):
    (file := tmp_path / "rules.toml").write_text(text)

    with pytest.raises(MinutebookError, match=said):
        read_rules(file)
