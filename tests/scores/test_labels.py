"""Adding and removing labels one at a time."""

import pytest

from tests.api.calls import race, refused


@pytest.fixture
def ada(tenant):
    return tenant.client("ada")


def labelled(book, **labels):
    return [row.id for row in book.sessions(labels=labels)]


def test_other_labels_stay_and_a_change_of_nothing_records_nothing(ada):
    session = ada.create_session(labels={"team": "a", "old": "", "kept": "x"}).id
    change = {"add_labels": {"team": "b", "new": ""}, "remove_labels": ["old", "absent"]}
    row = ada.update_session(session, **change)

    assert row.labels == {"team": "b", "kept": "x", "new": ""}
    assert ada.update_session(session, **change) == row
    assert labelled(ada, team="b", kept="x", new="") == [session]
    assert labelled(ada, team="a") == labelled(ada, old="") == []
    assert ada.update_session(session, remove_labels=[*row.labels]).labels == {}


def test_writers_at_once_lose_none_of_each_others_labels(ada):
    session = ada.create_session(labels={f"old-{it}": "" for it in range(8)}).id

    def swap(it):
        ada.update_session(session, add_labels={f"new-{it}": ""}, remove_labels=[f"old-{it}"])

    assert race(swap, range(8)) == [None] * 8
    assert ada.get_session(session).labels == {f"new-{it}": "" for it in range(8)}


def test_a_contradiction_or_too_many_labels_are_refused(ada):
    session = ada.create_session(labels=dict.fromkeys(map(str, range(32)), "")).id
    with refused("limit_exceeded", limit="labels"):
        ada.update_session(session, add_labels={"more": ""})
    with refused("invalid_argument", "both"):
        ada.update_session(session, add_labels={"1": ""}, remove_labels=["1"])
    with refused("invalid_argument", "both"):
        ada.update_session(session, labels={}, remove_labels=["1"])


def test_removing_a_held_label_does_not_end_the_hold(tenant, ada):
    session = ada.create_session().id
    tenant.client("root", "admin").place_hold("A claim", labels={"customer": "acme"}, owner="*")
    ada.update_session(session, add_labels={"customer": "acme"})
    ada.update_session(session, remove_labels=["customer"])
    with refused("on_hold"):
        ada.erase_session(session)


def test_a_label_whose_text_is_gone_still_finds_its_session_after_another_is_added(ada):
    session = ada.create_session().id
    ada.redact(session, ada.update_session(session, labels={"customer": "acme"}).version)

    assert ada.update_session(session, add_labels={"team": "a"}).labels == {"team": "a"}
    assert labelled(ada, customer="acme", team="a") == [session]
    with refused("invalid_argument", "Replace all"):
        ada.update_session(session, remove_labels=["customer"])
    assert "customer" in ada.update_session(session, add_labels={"customer": "acme"}).labels
