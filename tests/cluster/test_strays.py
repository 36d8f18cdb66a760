"""One process with a wrong setting must not harm the cluster that it joins."""

import pytest

from minutebook import Client
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from tests.api.calls import projected_texts, refused, user
from tests.cluster.test_relay import published
from tests.processes import wait_until


def test_a_process_without_the_database_keeps_off_the_topic_and_its_groups(cluster, kafka, topic):
    book = cluster.client(cluster.start("gateway,relay,projector"))
    session = book.create_session()
    assert book.list_sessions().total == 1

    stray = cluster.start("relay,projector", database_url="")

    [refusal] = wait_until(lambda: stray.logged("relay_interrupted"))
    assert "that no relay of this log sent" in refusal["reason"]
    wait_until(lambda: stray.logged("records_not_of_this_log"))
    book.append(session.id, user("Hello"))
    assert projected_texts(book, session.id) == ["Hello"]
    assert len({it.epoch for some in published(kafka, topic).values() for _, it in some}) == 1


def test_only_an_operator_drops_a_clusters_search_index(on_postgres, monkeypatch, cli):
    with Client() as book:
        book.create_session("marmot")
        with opened(Settings.load(search=False, roles="gateway")) as gateway:
            assert "search" not in gateway.builders
        with pytest.raises(errors.Misconfigured), opened(Settings.load(search=False)):
            pass
        assert len(list(book.search("marmot"))) == 1

    cli("projections", "drop-search")

    monkeypatch.setenv("MINUTEBOOK_SEARCH", "false")
    with Client() as book, refused("search_disabled"):
        book.search_page("marmot")
