"""The doctor on a read model that is far behind, where projectors follow the log themselves."""

from minutebook.host.doctor import checks, stall_checks
from tests.operating.test_doctor import troubles


def test_one_that_stands_still_fails_and_one_that_catches_up_does_not(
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
