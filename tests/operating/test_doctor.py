"""`minutebook doctor`, on a home and on PostgreSQL."""

import secrets

import pytest

from minutebook.host.doctor import checks, stall_checks
from tests.operating.conftest import run_sql


def troubles(cli, status):
    """What is not well, by check. The tests' PostgreSQL runs without fsync."""
    found = {}
    for row in cli("doctor", "--json", status=status).rows:
        if row["status"] != "ok" and row["check"] != "durability":
            found[row["check"]] = f"{row['status']}: {row['detail']}"
    return found


def test_a_home_is_healthy_at_every_stage_and_gains_no_file(cli, tmp_path):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    for command in (["--version"], ["migrate"], ["info"]):
        cli(*command)
        before = files()
        found = troubles(cli, status=0)
        assert files() == before
    assert found == {}


def test_a_database_gains_nothing(on_postgres, cli, home, database_url):
    schemas = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'minutebook%'"
    assert "run 'minutebook migrate'" in troubles(cli, status=1)["log"]
    assert run_sql(database_url, schemas) == []

    cli("migrate")
    assert troubles(cli, status=0).keys() == {"role", "master_key", "anchors"}
    assert run_sql(database_url, schemas) == [("minutebook",)]
    assert not home.exists()


def test_a_role_with_too_much_or_too_little_is_named(cli, database_url, new_role, configure):
    role = new_role()
    configure(database_url=database_url)
    cli("migrate")
    configure(database_url=role.at(database_url))
    assert f'"{role.name}" in database_url has no access' in troubles(cli, status=1)["log"]

    configure(database_url=database_url)
    cli("migrate", "--grant", role.name)
    cli("info")
    assert "could alter the log" in troubles(cli, status=0)["role"]

    configure(database_url=role.at(database_url))
    run_sql(database_url, f"REVOKE INSERT ON minutebook.events FROM {role.name}")
    found = troubles(cli, status=1)
    assert "cannot append" in found["role"]
    assert "belongs to" in found["read_models"]


@pytest.mark.parametrize("change", ["DISABLE", "ENABLE REPLICA"])
def test_a_trigger_that_no_longer_fires_is_named(on_postgres, cli, database_url, change):
    cli("migrate")
    run_sql(database_url, f"ALTER TABLE minutebook.events {change} TRIGGER events_never_change")

    assert "trigger" in troubles(cli, status=1)["log"]


def test_a_master_key_that_is_exposed_wrong_or_missing_is_named(cli, home):
    cli("info")
    key = home / "master.key"
    key.chmod(0o644)
    assert "Every user" in troubles(cli, status=0)["master_key"]
    key.write_text(secrets.token_hex(32))
    assert "master key" in troubles(cli, status=1)["master_key"]
    key.unlink()
    assert f"is not at {key}" in troubles(cli, status=1)["master_key"]
    assert not key.exists()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("database_uri", "DATABASE_URL"),
        ("db_url", "DATABASE_URL"),
        ("kafka_bootstrap_servers", "KAFKA_BOOTSTRAP"),
    ],
)
def test_a_mistyped_variable_is_named_with_the_one_that_was_meant(cli, configure, typed, meant):
    configure(**{typed: "x"})

    assert f"Did you mean MINUTEBOOK_{meant}?" in troubles(cli, status=0)["settings"]


def test_the_variables_that_kubernetes_adds_are_not_taken_for_typos(cli, configure):
    configure(service_host="x", port="x", kafka_port="x", kafka_service_port="x", http_port="x")

    assert troubles(cli, status=0) == {}


def test_a_read_model_that_stands_still_fails_and_one_that_catches_up_does_not(
    cli, database_url, cluster_of, monkeypatch
):
    cluster = cluster_of(database_url=database_url)
    cluster.client(cluster.start("gateway")).create_session()
    monkeypatch.setattr(checks, "STALLED_SECONDS", 0)
    monkeypatch.setattr(stall_checks, "WATCH_SECONDS", 0.1)

    found = troubles(cli, status=1)["inventory"]
    assert found.startswith("failed: At position 0, 2 behind, and not moving. Does any process")

    # The projector starts while the doctor waits between two looks.
    def sleep(_seconds):
        if len(cluster.nodes) == 1:
            cluster.start("projector")

    monkeypatch.setattr(stall_checks, "WATCH_SECONDS", 60)
    monkeypatch.setattr(stall_checks, "sleep", sleep)
    assert any("catching up" in it for it in troubles(cli, status=0).values())
