"""A customer as a data subject: holds and erasures by label, across owners."""

import json

import pytest

from minutebook import Client
from minutebook.wire.notes import PublicKey
from tests.access.conftest import audit_trail
from tests.api.calls import refused, texts
from tests.erasure.test_erasing import survivors
from tests.erasure.test_holds import just_before  # noqa: F401
from tests.erasure.test_minimum_retention import destroyed
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.projections.entries import session_with, user

ACME, GLOBEX = {"customer": "acme"}, {"customer": "globex"}


def test_a_hold_covers_later_labels_outlives_their_removal_and_reaches_relatives(
    tenant, new_tenant
):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    first, corrected, late, parent = (
        session_with(ada, user("marmot"), labels=it) for it in (ACME, ACME, {}, GLOBEX)
    )
    ada.update_session(corrected, labels=GLOBEX)
    hold = admin.place_hold("Acme v. Us", labels=ACME)
    newcomer, stranger = tenant.client("bob"), new_tenant().client("ada")
    new = session_with(newcomer, labels=ACME | {"team": "support"})
    labelled_fork, sibling = ada.fork_session(parent).id, ada.fork_session(parent).id
    for session in (late, labelled_fork):
        ada.update_session(session, labels=ACME)
    for session in (first, late):
        ada.update_session(session, labels={})
    fork = ada.fork_session(first).id
    child = session_with(ada, user("vole"), parent_id=session_with(ada, parent_id=fork))

    for held in (first, late, fork, child, labelled_fork, parent, new):
        with refused("on_hold"):
            admin.erase_session(held)
    with refused("on_hold"):
        ada.redact(first, 2)
    assert [ada.erase_session(it).sessions for it in (corrected, sibling)] == [1, 1]
    assert stranger.erase_session(session_with(stranger, labels=ACME)).sessions == 1
    assert [(it.owner, it.labels) for it in admin.holds()] == [("*", ACME)]

    ada.delete_session(late)
    assert late in {row.id for row in admin.sessions(owner="*")} - {it.id for it in ada.sessions()}
    assert late in {hit.session_id for hit in admin.search("marmot", owner="*")}
    assert texts(admin, late) == ["marmot"]
    assert survivors(admin.erase_person(newcomer.id)) == {new: "held", newcomer.id: "held"}

    admin.release_hold(hold.id)
    assert admin.erase_session(fork).sessions == 3
    with refused("session_not_found"):
        admin.get_session(late)


def test_a_hold_covers_what_a_matter_selects_although_the_labels_text_is_gone(book):
    redacted, erased = (session_with(book, user("marmot"), labels=ACME) for _ in range(2))
    fork = book.fork_session(erased).id
    book.redact(redacted, 1)
    book.erase_session(erased)

    book.place_hold("Acme v. Us", labels=ACME)

    assert {it.id for it in book.select_matter(labels=ACME).sessions} == {redacted, erased, fork}
    for session in (redacted, fork):
        with refused("on_hold"):
            book.erase_session(session)


def test_erasing_a_label_destroys_the_text_of_the_released_holds_on_it(tenant):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    session_with(ada, labels=ACME)
    about = [admin.place_hold("Acme v. Us", labels=ACME, owner=it).id for it in ("*", ada.id)]
    for hold_id in (*about, admin.place_hold("Globex v. Us", labels=GLOBEX).id):
        admin.release_hold(hold_id)

    assert survivors(admin.erase_labelled(ACME)) == {}

    holds = {it.stream_id for it in audit_trail(admin, types=["hold.placed"])}
    assert holds & destroyed(admin) == {*about}


@pytest.mark.sqlite_only
def test_an_earlier_purge_masks_nothing_in_an_import_with_a_held_label(book, cli, tmp_path):
    secret, desk = "correct-horse-battery", Desk(book, tmp_path)
    session_with(book, user(secret))
    cli("secrets", "purge", "--text", secret, "--yes")
    book.place_hold("Acme v. Us", labels=ACME)

    for name, kept in (("acme", secret), ("globex", "[redacted]".ljust(len(secret), "*"))):
        path = desk.write(r.user(name, None, secret, sessionId=name), name=f"{name}.jsonl")
        cli("import", path, "--label", f"customer={name}")
        [row] = book.sessions(labels={"customer": name})
        assert texts(book, row.id) == [kept]


def test_a_hold_on_one_persons_label_covers_nobody_else(tenant):
    admin, ada, bob = tenant.client("root", "admin"), tenant.client("ada"), tenant.client("bob")
    admin.place_hold("Acme v. Ada", labels={"customer": ""}, owner=ada.id)

    with refused("on_hold"):
        ada.erase_session(session_with(ada, labels=ACME))
    assert bob.erase_session(session_with(bob, labels=ACME)).sessions == 1
    with refused("invalid_argument"):
        admin.place_hold("Everything", owner="*")


@pytest.mark.parametrize("first", ["hold", "parent's label", "new fork's label"])
def test_a_hold_or_a_label_that_commits_first_wins(book, just_before, first):  # noqa: F811
    parent = session_with(book, labels=ACME if first == "hold" else {})
    session = session_with(book, user("evidence"), parent_id=parent)
    acts = {
        "hold": lambda it: it.place_hold("Just in time", labels=ACME),
        "parent's label": lambda it: it.update_session(parent, labels=ACME),
        "new fork's label": lambda it: it.update_session(it.fork_session(session).id, labels=ACME),
    }
    if first != "hold":
        book.place_hold("Acme v. Us", labels=ACME)
    just_before("session.key_destroyed", acts[first])

    assert survivors(book.erase_session(session)) == {session: "held"}
    assert texts(book, session) == ["evidence"]


def test_one_receipt_covers_a_customer_across_owners(tenant, new_tenant):
    admin, ada, bob = tenant.client("root", "admin"), tenant.client("ada"), tenant.client("bob")
    stranger = new_tenant().client("ada")
    adas, corrected, held = (session_with(ada, user("marmot"), labels=ACME) for _ in range(3))
    bobs = session_with(bob, user("marmot"), labels=ACME, key="bobs")
    spared = session_with(bob, user("marmot"), labels=GLOBEX)
    elsewhere = session_with(stranger, user("marmot"), labels=ACME)
    child = session_with(bob, user("marmot"), parent_id=bobs)
    fork, other_customers = ada.fork_session(adas).id, ada.fork_session(adas).id
    ada.append(fork, user("marmot"))
    for session in (corrected, other_customers):
        ada.update_session(session, labels=GLOBEX)
    admin.place_hold("Another matter", session_id=held)
    with refused("permission_denied"):
        ada.erase_labelled(ACME)
    for too_wide in ({}, {"customer": ""}):
        with refused("invalid_argument"):
            admin.erase_labelled(too_wide)

    receipt = admin.erase_labelled(ACME, reason="Request 12")

    erased = {row.id for row in admin.sessions(owner="*") if row.erased}
    assert (receipt.sessions, erased) == (4, {adas, bobs, child, fork})
    assert survivors(receipt) == {
        held: "held",
        corrected: "former_label",
        other_customers: "own_messages",
    }
    assert {it.session_id for it in admin.search("marmot", owner="*")} == {held, corrected, spared}
    assert texts(stranger, elsewhere) == ["marmot"]
    assert [it.id for it in admin.erasures(owner="*")] == [receipt.id]
    with refused("session_erased"):
        bob.create_session(key="bobs")
    with refused("on_hold"):
        admin.erase_labelled(ACME)

    keys = [PublicKey.parse(receipt.checkpoint.public_key)]
    assert tenant.client("audrey", "auditor").erasure(receipt.id).verified(keys).labels == ACME
    for change in (
        {"labels": GLOBEX},
        {"reason": "None"},
        {"start": None},
        {"whole_tenant": False},
    ):
        with refused("verification_failed"):
            receipt.changed(change).verified(keys)


def test_an_erasure_of_one_persons_label_says_so_and_spares_the_others(tenant):
    admin, ada, bob = tenant.client("root", "admin"), tenant.client("ada"), tenant.client("bob")
    _, spared = (session_with(it, user("marmot"), labels=ACME) for it in (ada, bob))

    receipt = admin.erase_labelled(ACME, owner=ada.id)

    assert (receipt.owner, receipt.whole_tenant, receipt.sessions) == (ada.id, False, 1)
    assert texts(bob, spared) == ["marmot"]


@pytest.mark.sqlite_only
def test_the_command_refuses_a_label_with_no_value_and_its_receipt_verifies(book, cli, tmp_path):
    session_with(book, user("marmot"), labels=ACME)
    for label in ("customer", "customer="):
        assert "value" in cli("erase-label", label, "--yes", status=1).errors
    assert "--yes" in cli("erase-label", "customer=acme", status=1).errors
    book.set_minimum_retention(30)
    assert "needs a reason" in cli("erase-label", "customer=acme", "--yes", status=1).errors

    [receipt] = cli("erase-label", "customer=acme", "--reason", "Asked", "--yes", "--json").rows

    (tmp_path / "receipt").write_text(json.dumps(receipt))
    key = book.checkpoint().public_key
    said = cli("audit", "verify-receipt", tmp_path / "receipt", "--key", key).output
    assert "1 session erased" in said
    assert "Labels: customer=acme\nReason: Asked" in said
    cli("audit", "verify")


def test_a_restore_repeats_a_hold_and_an_erasure_by_label(cli, backup, lose_the_store):
    with Client() as book:
        bob = book.create_token("bob").token.principal.id
        held = session_with(book, user("held"), labels=GLOBEX)
        erased = [session_with(book, user("a"), labels=ACME, owner=it) for it in ("", bob)]
        corrected = session_with(book, user("corrected"), labels=ACME)
        cli("store", "backup", backup)
        book.update_session(corrected, labels={})
        session_with(book, labels=ACME, key="lost")
        book.place_hold("Globex v. Us", labels=GLOBEX)
        book.erase_labelled(ACME)
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        assert {row.id for row in book.sessions(owner="*") if row.erased} == {*erased}
        assert [it.sessions for it in book.erasures(owner="*")] == [2]
        with refused("session_erased"):
            book.create_session(key="lost")
        for session in (held, session_with(book, labels=GLOBEX, owner=bob)):
            with refused("on_hold"):
                book.erase_session(session)
        assert "label" in cli("holds", "list").output


def test_a_restore_keeps_the_hold_on_labels_that_were_set_after_the_backup(
    cli, backup, lose_the_store
):
    initech, team = {"customer": "initech"}, {"team": "support"}
    with Client() as book:
        bob = book.create_token("bob").token.principal.id
        early, late, erased = (session_with(book, user("kept"), labels=team) for _ in range(3))
        bobs = session_with(book, user("kept"), owner=bob)
        book.place_hold("Globex v. Us", labels=GLOBEX)
        cli("store", "backup", backup)
        book.update_session(early, labels=ACME | team)
        book.place_hold("Acme v. Us", labels=ACME)
        for session, labels in ((late, GLOBEX), (late, {}), (bobs, ACME), (erased, initech)):
            book.update_session(session, labels=labels)
        book.delete_session(late)
        book.erase_person(bob)
        book.erase_labelled(initech)
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        for session in (early, late, bobs):
            assert texts(book, session) == ["kept"]
            with refused("on_hold"):
                book.erase_session(session)
        assert {it.id for it in book.select_matter(labels=ACME).sessions} == {early, bobs}
        assert [it.id for it in book.select_matter(labels=GLOBEX).sessions] == [late]
        assert (book.get_session(early).labels, book.get_session(erased).erased) == (team, True)
    cli("audit", "verify")
