"""Who sees and purges whose secrets, and what the collector sends."""

import pytest

from minutebook import Client
from minutebook.domain import errors
from tests.access.conftest import audit_trail
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.projections.entries import session_with, user
from tests.secret_scanning.made_up import KEY, MASKED_KEY, TOKEN, everything, private_key


def test_an_admin_purges_one_secret_from_the_whole_tenant_and_from_no_other(tenant, new_tenant):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    auditor, stranger = tenant.client("aud", "auditor"), new_tenant().client("eve", "admin")
    for book in (ada, bob, stranger):
        session_with(book, user(f"Use {KEY}"))
    rows = list(auditor.secrets(owner="*"))
    [fingerprint] = {it.fingerprint for it in rows}
    assert [it.owner_name for it in rows] == ["bob", "ada"]
    assert [it.owner for it in ada.secrets()] == [ada.id]
    assert fingerprint not in [it.fingerprint for it in stranger.secrets(owner="*")]
    assert list(auditor.search(KEY, owner=ada.id))
    with pytest.raises(errors.SecretNotFound):
        stranger.purge_secret(fingerprint)
    for book, owner in ((auditor, ""), (ada, "*"), (ada, bob.id)):
        with pytest.raises(errors.PermissionDenied):
            book.purge_secret(fingerprint, owner=owner)

    done = admin.purge_secret(text=KEY, reason="It leaked")

    assert (done.fingerprint, done.sessions, done.questions, done.kept) == (fingerprint, 2, 0, [])
    assert KEY not in everything(ada) + everything(bob) + repr(audit_trail(auditor))
    assert KEY in everything(stranger)
    audited = {it.facts["method"]: it for it in audit_trail(auditor, types=["access.*"])}
    assert "ListSecrets" in audited
    assert "It leaked" in repr(audited["PurgeSecret"])
    assert auditor.purge_receipt(done.id).events == 2
    assert "GetPurge" in [it.facts["method"] for it in audit_trail(auditor, types=["access.*"])]
    for ask in (ada.purge_receipt, ada.lift_purge, stranger.purge_receipt, stranger.lift_purge):
        with pytest.raises(errors.PurgeNotFound):
            ask(done.id)


def test_an_owner_lifts_only_their_own_purge_and_learns_nothing_of_a_holds_reason(tenant):
    ada, admin = tenant.client("ada"), tenant.client("root", "admin")
    admin.place_hold("The marmot inquiry", session_id=session_with(ada, user("Hello")))

    own, admins = ada.purge_secret(text="marmot"), admin.purge_secret(text="marmot", owner=ada.id)

    assert (own.kept, [it.reason for it in admins.kept]) == ([], ["outside_sessions"])
    with pytest.raises(errors.PermissionDenied):
        ada.lift_purge(admins.id)
    assert not ada.lift_purge(own.id).masks_imports
    assert admin.purge_receipt(admins.id).masks_imports
    assert not admin.lift_purge(admins.id).masks_imports


def test_a_member_cannot_purge_or_mask_what_a_collector_brings(tenant, tmp_path):
    ada, admin = tenant.client("ada"), tenant.client("root", "admin")
    desk = Desk(tenant.client("ada", "collector"), tmp_path)
    collected = desk.load(*r.chat(f"Use {KEY}")).session_id

    kept = ada.purge_secret(text=KEY).kept
    desk.load(*r.chat(f"Use {KEY}", f"Using {KEY}"))

    assert [(it.stream_id, it.reason) for it in kept] == [(collected, "collected")]
    ada.delete_session(collected)
    assert list(ada.secrets()) == []
    [fingerprint] = {it.fingerprint for it in admin.secrets(owner="*")}
    assert admin.purge_secret(fingerprint).sessions == 1
    desk.load(*r.chat(f"Use {KEY}", f"Using {KEY}", KEY))
    assert [it.text for it in admin.transcript(collected)][1:] == [
        f"Using {MASKED_KEY}",
        MASKED_KEY,
    ]


def test_a_deleted_session_is_listed_while_a_fork_shows_it_and_not_once_erased(book):
    session = session_with(book, user(f"Use {KEY}"))
    fork = book.fork_session(session).id
    book.delete_session(session)
    assert [it.session_id for it in book.secrets()] == [session]
    book.erase_session(session)
    assert list(book.secrets()) == list(book.secrets(session_id=fork)) == []


def test_a_collector_can_mask_secrets_before_it_sends_them(machine):
    key = private_key(1)
    lines = r.chat(f"Use {KEY}", key, f"{TOKEN} " + "x" * 200_000, f"Again {KEY}")
    path = machine.write(*lines[:2], r.jsonl(lines[2])[: r.jsonl(lines[2]).index(b"ghp_") + 30])
    machine.start(mask_secrets=True).catch_up()
    with Client(latest=True) as book:
        assert TOKEN[:20] not in everything(book)
        path.write_bytes(r.jsonl(*lines))
        machine.catch_up()

        [row] = book.sessions()
        stored = everything(book)
        assert not any(it in stored for it in (KEY, TOKEN[:20], *key.splitlines()[1:-1]))
        assert (row.title, row.message_count) == (f"Use {MASKED_KEY}", 4)
        assert [(it.generation, it.size) for it in book.sources(row.id)] == [
            (1, path.stat().st_size)
        ]
        assert list(book.secrets()) == []


def test_within_a_minimum_retention_a_purge_takes_an_admin_and_a_reason(tenant):
    ada, admin = tenant.client("ada"), tenant.client("root", "admin")
    session_with(ada, user(f"Use {KEY}"))
    admin.set_minimum_retention(days=30)
    for book, reason in ((ada, "It leaked"), (admin, " ")):
        with pytest.raises(errors.UnderRetention):
            book.purge_secret(text=KEY, reason=reason)

    done = admin.purge_secret(text=KEY, reason=f"{KEY} leaked")

    assert (done.events, done.questions, done.kept) == (1, 0, [])


def test_a_purge_masks_an_audited_search_and_hides_nothing_else_of_it(tenant):
    admin = tenant.client("root", "admin")
    session_with(tenant.client("ada"), user("The door code is blue heron"))
    assert list(admin.search("code blue heron", owner="*"))
    assert "blue heron" in repr(audit_trail(admin))

    done = admin.purge_secret(text="blue heron")

    assert (done.events, done.questions, done.kept) == (1, 1, [])
    assert "blue heron" not in repr(audit_trail(admin))
    assert {it.reason for it in admin.purge_secret(text="127.0.0.1").kept} == {"name"}
    [search] = [it.access for it in audit_trail(admin) if it.facts.get("method") == "Search"]
    assert (search.asked, search.source_address) == ({"text": "code [redacted]"}, "127.0.0.1")
