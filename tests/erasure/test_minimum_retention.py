import json
from datetime import UTC, datetime, timedelta

import pytest

from minutebook import Client
from minutebook.store.log.event_log import Log
from tests.access.conftest import audit_trail
from tests.api.calls import refused, texts
from tests.erasure.test_erasing import survivors
from tests.erasure.test_holds import just_before  # noqa: F401
from tests.erasure.test_retention import aged
from tests.projections.entries import session_with, user

YEARLY = {"cron": "0 0 1 1 *", "harness": "idle"}


@pytest.fixture
def days_later(monkeypatch):
    return lambda days: monkeypatch.setattr(
        Log, "now", lambda _log: datetime.now(UTC) + timedelta(days)
    )


def destroyed(book):
    types = ["session.key_destroyed", "key.destroyed"]
    return {event.stream_id for event in audit_trail(book, types=types)}


def test_within_the_minimum_a_delete_only_hides(tenant, new_tenant, tmp_path):
    admin, auditor = tenant.client("root", "admin"), tenant.client("audrey", "auditor")
    ada, stranger = tenant.client("ada"), new_tenant().client("ada", "admin")
    session = session_with(ada, user("marmot"))
    child = session_with(ada, user("vole"), parent_id=session)
    schedule = ada.create_schedule("Report", "Write it", **YEARLY).id
    service = ada.create_service("Desk", harness="idle").id
    with refused("permission_denied"):
        ada.set_minimum_retention(1)
    assert admin.set_minimum_retention(30).set_by == admin.id

    ada.delete_session(session)
    ada.delete_schedule(schedule)
    ada.delete_service(service)

    assert (list(ada.sessions()), list(ada.search("marmot"))) == ([], [])
    with refused("session_not_found"):
        ada.get_session(session)
    assert destroyed(auditor) == set()
    rows = auditor.sessions(owner="*")
    assert {row.id: row.deleted for row in rows} == {session: True, child: True}
    for owner in (ada.id, "*"):
        assert [hit.session_id for hit in auditor.search("marmot", owner=owner)] == [session]
    assert [it.id for it in auditor.schedules(owner=ada.id)] == [schedule]
    assert texts(auditor, child) == ["vole"]
    assert auditor.export_bundle(session, tmp_path / "kept").erased_streams == []
    assert (ada.minimum_retention().days, stranger.minimum_retention().days) == (30, 0)
    stranger.delete_session(gone := session_with(stranger, user("elsewhere")))
    assert destroyed(stranger) == {gone}


def test_within_the_minimum_only_an_admin_erases_and_with_a_reason(tenant):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    session = aged(ada, 400, user("marmot"))  # A writer's own times do not count.
    proposal = ada.propose("day", "Friday", evidence=session).id
    service = ada.create_service("Desk", harness="idle").id
    admin.set_minimum_retention(30)

    for book, reason in ((ada, "I want to"), (admin, ""), (admin, "  ")):
        for erase, *target in (
            (book.erase_session, session),
            (book.redact, session, 3),
            (book.erase_proposal, proposal),
            (book.erase_service, service),
        ):
            with refused("under_retention"):
                erase(*target, reason=reason)
    with refused("under_retention"):
        ada.erase_memory("day")
    with refused("under_retention"):
        admin.erase_person(ada.id)
    assert list(admin.erasures(owner="*")) == []

    ada.delete_session(session)
    redaction = admin.redact(session, 3, reason="A passport number")
    assert (redaction.reason, texts(admin, session)) == ("A passport number", ["Hello", ""])
    erasure = admin.erase_person(ada.id, reason="Court order 7")
    assert (erasure.sessions, survivors(erasure)) == (1, {})
    assert [it.reason for it in admin.erasures(owner="*")] == ["Court order 7", ""]


def test_the_key_goes_once_the_period_has_passed_since_the_last_content(book, days_later):
    deleted, erased = session_with(book, user("one")), session_with(book, user("two"))
    book.set_minimum_retention(30)
    book.delete_session(deleted)

    days_later(29)
    book.delete_session(deleted)  # The jobs role repeats this step for every deleted session.
    assert destroyed(book) == set()
    days_later(31)
    book.delete_session(deleted)
    book.erase_session(erased)

    assert destroyed(book) == {deleted, erased}


@pytest.mark.sqlite_only
def test_a_maximum_never_undercuts_the_minimum(store, monkeypatch, days_later, cli):
    monkeypatch.setenv("MINUTEBOOK_RETENTION", json.dumps({"main": {"max_age_days": 1}}))
    with Client(latest=True) as book:
        session = aged(book, 40)
        book.set_minimum_retention(30)
        plan = book.plan_cleanup()
        assert (plan.sessions, plan.retained) == ([], 1)
        assert "1 within the minimum retention" in cli("cleanup", "plan").output
        days_later(31)
        assert [it.id for it in book.plan_cleanup().sessions] == [session]


@pytest.mark.parametrize("how", ["erase", "redact", "delete"])
def test_a_minimum_that_commits_first_wins(book, just_before, how):  # noqa: F811
    session = session_with(book, user("evidence"))
    destroying = "session.content_redacted" if how == "redact" else "session.key_destroyed"
    just_before(destroying, lambda other: other.set_minimum_retention(1))

    if how == "delete":
        book.delete_session(session)
    else:
        erasure = book.redact(session, 2) if how == "redact" else book.erase_session(session)
        assert survivors(erasure) == {session: "retained"}

    assert texts(book, session) == ["evidence"]


@pytest.mark.sqlite_only
def test_each_change_is_in_the_log_and_shortening_needs_confirmation(book, cli):
    for days in (30, 30, 90):
        cli("retention", "set", "--minimum-days", days)
    assert "--yes" in cli("retention", "set", "--minimum-days", 0, status=1).errors
    assert "90 days" in cli("retention", "show").output
    cli("retention", "set", "--minimum-days", 0, "--yes")

    events = audit_trail(book, types=["retention.minimum_set"])
    assert [(it.facts["previous_days"], it.facts["days"]) for it in events] == [
        (0, 30),
        (30, 90),
        (90, 0),
    ]
    assert book.minimum_retention().days == 0


def test_a_restore_keeps_the_minimum_and_what_it_kept(cli, backup, lose_the_store):
    with Client() as book:
        before, hidden, erased = (session_with(book, user(it)) for it in ("a", "b", "c"))
        cli("store", "backup", backup)
        book.delete_session(before)
        book.set_minimum_retention(30)
        book.delete_session(hidden)
        book.erase_session(erased, reason="Court order 7")
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        assert (book.minimum_retention().days, destroyed(book)) == (30, {before, erased})
        assert (book.get_session(hidden).deleted, texts(book, hidden)) == (True, ["b"])
