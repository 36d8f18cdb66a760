import json
from datetime import UTC, datetime, timedelta

import pytest

from minutebook import Client
from minutebook.commands.privacy.cleanups import Cleanups
from minutebook.domain import limits
from tests.api.calls import refused, texts
from tests.erasure.test_holds import just_before  # noqa: F401
from tests.processes import wait_until
from tests.projections.entries import user


@pytest.fixture
def book(store, monkeypatch):
    policy = {"main": {"max_age_days": 30}, "scheduled": {"max_count": 1}}
    monkeypatch.setenv("MINUTEBOOK_RETENTION", json.dumps(policy))
    with Client(latest=True) as client:
        yield client


def aged(book, days, *entries, **options):
    then = datetime.now(UTC) - timedelta(days)
    session = book.create_session(occurred_at=then, **options).id
    book.append(session, [entry | {"occurred_at": then} for entry in (user("Hello"), *entries)])
    return session


def finished(book, cleanup):
    return wait_until(lambda: (now := book.cleanup(cleanup.id)).ended_at and now)


def alive(book):
    return {row.id for row in book.sessions()}


def test_a_cleanup_takes_what_is_too_old_or_too_many_and_not_protected(book, cli):
    old, running, held, parent = (aged(book, 40) for _ in range(4))
    kept = {aged(book, 10), aged(book, 50, kind="scheduled"), aged(book, 90, kind="service")}
    surplus = aged(book, 60, kind="scheduled")
    book.append(running, {"type": "run_start", "occurred_at": datetime(2020, 1, 1, tzinfo=UTC)})
    book.place_hold("Matter 7", session_id=held)
    kept |= {running, held, parent, aged(book, 40, {"type": "run_start"}, parent_id=parent)}
    aged(book, 40, parent_id=old)

    [plan] = cli("cleanup", "plan", "--json").rows
    assert [it["id"] for it in plan["sessions"]] == [surplus, old]
    assert (plan["running"], plan["held"], len(alive(book))) == (2, 1, 10)

    [done] = cli("cleanup", "run", plan["plan_token"], "--json").rows
    assert (done["deleted"], alive(book)) == (2, kept)
    assert book.start_cleanup(plan["plan_token"]).id == done["id"]
    [health] = cli("store", "health", "--json").rows
    assert (health["last_cleanups"], health["retention"]["main"]) == ([done], {"max_age_days": 30})
    assert "max_count=1" in cli("store", "health").output
    assert len(book.read_log(types=["session.key_destroyed"]).events) == 3
    cli("audit", "verify")


def test_with_no_policy_nothing_expires(store):
    with Client() as book:
        aged(book, 10_000)
        assert book.plan_cleanup().sessions == []


def test_a_stale_plan_deletes_nothing(book, monkeypatch):
    first, second = aged(book, 40), aged(book, 40)
    token = book.plan_cleanup().plan_token
    with monkeypatch.context() as patch:
        patch.setenv("MINUTEBOOK_RETENTION", '{"main": {"max_age_days": 31}}')
        with Client() as other_policy, refused("plan_stale"):
            other_policy.start_cleanup(token)
    book.update_session(first, archived=False, title="Touched")
    for stale in (token, "", "1.a", "9" * 11 + ".a", "é.é"):
        with refused("plan_stale"):
            book.start_cleanup(stale)
    assert alive(book) == {first, second}


def test_a_plan_is_for_its_maker_alone(tenant):
    one, other = tenant.client("one", "admin"), tenant.client("other", "admin")
    token = one.plan_cleanup().plan_token
    with refused("plan_stale"):
        other.start_cleanup(token)
    assert one.start_cleanup(token).planned == 0


@pytest.mark.parametrize("meanwhile", ["hold", "append", "cancel"])
def test_what_commits_just_before_a_deletion_prevents_it(book, just_before, meanwhile):  # noqa: F811
    session = aged(book, 40)

    def act(other):
        if meanwhile == "hold":
            other.place_hold("Just in time", session_id=session)
        elif meanwhile == "append":
            other.append(session, user("Still in use"))
        else:
            other.cancel_cleanup(other.read_log(types=["cleanup.started"]).events[0].stream_id)

    just_before("session.deleted", act)
    done = finished(book, book.start_cleanup(book.plan_cleanup().plan_token))

    assert (done.deleted, done.cancelled) == (0, meanwhile == "cancel")
    assert texts(book, session)[0] == "Hello"


def test_another_process_goes_on_with_a_cleanup_that_was_left(book, monkeypatch):
    sessions = [aged(book, 40 + n) for n in range(3)]
    monkeypatch.setattr(limits, "CLEANUP_SESSIONS", limits.Limit("cleanup_sessions", 2, ""))
    with monkeypatch.context() as patch:
        patch.delattr(Cleanups, "carry_on")
        plan = book.plan_cleanup()
        cleanup = book.start_cleanup(plan.plan_token)
        book.close()
    with Client() as later:
        assert (plan.more, finished(later, cleanup).deleted) == (True, 2)
        assert alive(later) == {sessions[0]}


def test_a_policy_is_applied_unasked_only_with_a_period(book, monkeypatch):
    aged(book, 40)
    book.close()
    monkeypatch.setenv("MINUTEBOOK_RETENTION_EVERY_HOURS", "24")
    with Client() as later:
        wait_until(lambda: not alive(later))
        assert [e.facts["automatic"] for e in later.read_log(types=["cleanup.started"]).events] == [
            True
        ]
