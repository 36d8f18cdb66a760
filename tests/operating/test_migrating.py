"""`minutebook migrate`, and the role that it lets run the services."""

import secrets
import subprocess
from contextlib import closing

import psycopg
import pytest

from infra.service import free_port
from minutebook import Client
from minutebook.store.database.postgres import Postgres, quoted
from tests.operating.conftest import Role, name_of, run_sql
from tests.processes import COMMAND, wait_until

WAITING = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event = 'advisory'
"""
CHANGES = [
    "UPDATE minutebook.events SET owner = 'another'",
    "DELETE FROM minutebook.events",
    "TRUNCATE minutebook.events",
]
GAP = """
    INSERT INTO minutebook.events
    SELECT position + 2, epoch_number, recorded_at, 'new', 1, type, owner, envelope, NULL, leaf_hash
    FROM minutebook.events ORDER BY position DESC LIMIT 1
"""


def give_database(url, role):
    run_sql(url, f"ALTER DATABASE {name_of(url)} OWNER TO {quoted(role.name)}")


def write_and_find(word):
    with Client() as book:
        session = book.create_session(title=word)
        assert [hit.session_id for hit in book.search(word)] == [session.id]


def test_migrations_that_start_together_all_succeed_and_apply_once(on_postgres, database_url):
    with closing(Postgres(database_url)) as database, database.write() as holder:
        holder.flush()
        runs = [subprocess.Popen([*COMMAND, "migrate"]) for _ in range(3)]
        wait_until(lambda: run_sql(database_url, WAITING) == [(3,)], seconds=19)

    assert [run.wait(60) for run in runs] == [0, 0, 0]
    assert run_sql(database_url, "SELECT number FROM minutebook.epochs") == [(1,)]


def test_the_service_role_cannot_change_the_log_and_its_owner_is_refused_too(
    on_postgres, cli, database_url, new_role
):
    role = new_role()
    cli("migrate", "--grant", role.name)
    write_and_find("kept")

    for statement in [
        *CHANGES,
        "ALTER TABLE minutebook.events DISABLE TRIGGER events_never_change",
        "ALTER TABLE minutebook.events ADD COLUMN more text",
        "DROP TRIGGER events_never_change ON minutebook.events",
        "DROP FUNCTION minutebook.refuse_change CASCADE",
        "DROP TABLE minutebook.events",
        "UPDATE minutebook.contents SET sealed = ''",
        "UPDATE minutebook.epochs SET epoch = ''",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            run_sql(role.at(database_url), statement)
    for url, statement in [
        (role.at(database_url), GAP),
        *((database_url, statement) for statement in [*CHANGES, GAP]),
    ]:
        with pytest.raises(psycopg.errors.RaiseException, match="the log never changes"):
            run_sql(url, statement)


def test_a_server_under_the_service_role_does_everything(
    cli, new_database, new_role, kafka, topic, cluster_of, configure
):
    owner, role = new_role("owner", "CREATEROLE"), new_role('Sé "r" {v}? %s')
    log, views = new_database(), new_database()
    for url in (log, views):
        give_database(url, owner)
    run_sql(log, f"GRANT {quoted(role.name)} TO {owner.name}")
    as_owner = {"database_url": owner.at(log), "views_database_url": owner.at(views)}
    as_service = {"database_url": role.at(log), "views_database_url": role.at(views)}
    cluster = cluster_of(**as_service, kafka_bootstrap=kafka.bootstrap, kafka_topic=topic)
    configure(**as_owner)
    write_and_find("earlier")
    cli("migrate", "--grant", role.name)
    run_sql(log, "UPDATE minutebook.idempotency SET recorded_at = 0")
    run_sql(log, "INSERT INTO minutebook.blobs VALUES ('s', 'orphan', 1, 'uploading', 0)")

    book = cluster.client(cluster.start("gateway,relay,projector,jobs"))
    session, large = book.create_session(), f"needle {secrets.token_hex(100_000)}"
    book.append(session.id, {"role": "user", "text": large})
    fork = book.fork_session(session.id)
    assert [message.text for message in book.transcript(fork.id)] == [large]
    for settings in (as_owner, as_service):
        configure(**settings)
        cli("projections", "rebuild")
        book.append(fork.id, {"role": "user", "text": "More"})
        assert [hit.session_id for hit in book.search("needle")] == [session.id]
    book.delete_session(fork.id)
    book.delete_session(session.id)

    assert [row.title for row in book.sessions()] == ["earlier"]
    left = """
        SELECT (SELECT count(*) FROM minutebook.blobs),
            (SELECT count(*) FROM minutebook.idempotency WHERE recorded_at = 0),
            (SELECT count(*) FROM minutebook.keys WHERE wrapped IS NULL),
            (SELECT max(position) FROM minutebook.events) - position FROM minutebook.relays
    """
    wait_until(lambda: run_sql(log, left) == [(0, 0, 2, 0)])
    findings = cli("doctor", "--json").rows
    troubles = {row["check"] for row in findings if row["status"] != "ok"}
    assert troubles - {"durability"} == {"anchors"}
    assert {"role", "master_key", "search", "topic", "relay"} <= {row["check"] for row in findings}


def test_an_owner_that_cannot_hand_over_read_models_is_told_what_it_needs(
    cli, database_url, new_role, configure
):
    owner, role = new_role("owner"), new_role()
    give_database(database_url, owner)
    configure(database_url=owner.at(database_url))
    write_and_find("earlier")

    refusal = cli("migrate", "--grant", role.name, status=1).errors
    run_sql(database_url, refusal.partition("administrator run: ")[2])
    cli("migrate", "--grant", role.name)

    configure(database_url=role.at(database_url))
    write_and_find("later")


def test_a_grant_that_would_protect_nothing_or_do_nothing_is_refused(
    cli, new_database, new_role, configure
):
    def refusal(name):
        return cli("migrate", "--grant", name, status=1).errors

    url, role, owner = new_database(), new_role(), new_role("owner")
    assert "--grant is for PostgreSQL" in refusal(role.name)
    give_database(url, owner)
    configure(database_url=owner.at(url))
    assert 'CREATE ROLE "nobody at all"' in refusal("nobody at all")
    assert "the name of a role" in refusal("\udcff")
    assert "a role that cannot alter" in refusal(new_role("root", "SUPERUSER").name)
    assert "a role that cannot alter" in refusal(owner.name)

    configure(views_database_url=owner.at(new_database()))
    assert "views_database_url to name the role that owns" in refusal(role.name)

    configure(database_url=url, views_database_url="")
    cli("migrate", "--grant", role.name)
    give_database(url, landlord := new_role("landlord"))
    assert "a role that cannot alter" in refusal(landlord.name)
    configure(database_url=role.at(url))
    assert "the role that owns the log" in refusal(new_role().name)


def test_a_role_without_grants_is_told_to_have_the_owner_migrate(
    cli, database_url, new_role, configure
):
    role = new_role()
    for _ in ("unmigrated", "migrated"):
        configure(database_url=role.at(database_url))
        for command in (["migrate"], ["sessions", "list"]):
            assert "minutebook migrate --grant" in cli(*command, status=1).errors
        configure(database_url=database_url)
        cli("migrate")


def test_a_database_that_cannot_be_used_is_explained_without_its_password(
    cli, database_url, new_role, configure
):
    role = new_role()
    for url, cause in {
        Role(role.name, "hunter2").at(database_url): "password authentication failed",
        role.at(database_url).replace(name_of(database_url), "absent"): '"absent" does not exist',
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/log": "refused",
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/log?connect_timeout=x": "connect_timeout",
    }.items():
        configure(database_url=url)
        for command in ("migrate", "doctor", "info"):
            ran = cli(command, status=1)
            assert cause in ran.output + ran.errors
            assert not any(word in ran.output + ran.errors for word in ("hunter2", role.password))


@pytest.mark.parametrize(
    "url",
    [
        "postgres//me:hunter2@127.0.0.1/log",
        "postgresql+psycopg://me:hunter2@127.0.0.1/log",
        "postgresql://me:hunter2%zz@127.0.0.1/log",
        "postgresql://me:hunter2%ff@127.0.0.1/log",
        "postgresql://me:hunter2\udcff@127.0.0.1/log",
        "postgresql://me:a@hunter2@127.0.0.1/log",
        "postgresql://me:hunter2/a@127.0.0.1/log",
        "postgresql://me:12/hunter2@127.0.0.1/log",
        "postgresql://me:hunter2",
    ],
    ids=ascii,
)
def test_a_malformed_url_is_neither_shown_nor_tried(cli, configure, monkeypatch, url):
    monkeypatch.setattr(psycopg, "connect", lambda **_: pytest.fail("It tried to connect."))
    configure(database_url=url)

    ran = cli("migrate", status=1)

    assert "database_url" in ran.errors
    assert "hunter2" not in ran.output + ran.errors
