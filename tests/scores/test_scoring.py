"""Giving, replacing and withdrawing scores, and who may. It runs on a server on both stores."""

import pytest

from tests.access.conftest import audit_trail
from tests.api.calls import race, refused
from tests.projections.entries import assistant, chunk, end, session_with, user
from tests.scores.conftest import matching, shown, summaries


@pytest.fixture
def ada(tenant):
    return tenant.client("ada")


@pytest.fixture
def session(ada):
    return session_with(ada, user("Refund 4411"), assistant("Done"))


def test_a_value_comes_back_with_its_type(ada, session):
    values = {"zero": 0, "minus": -1.5, "no": False, "yes": True, "the verdict": "needs work"}
    for name, value in values.items():
        assert ada.add_score(session, name, value).value == value

    assert [(n, v, type(v)) for n, v in shown(ada, session)] == [
        (n, v, type(v)) for n, v in values.items()
    ]


def test_scoring_again_replaces_only_the_same_authors_score_of_the_same_thing(tenant, ada, session):
    audrey = tenant.client("audrey", "auditor")
    ada.add_score(session, "quality", 1, note="At first sight")
    ada.add_score(session, "quality", 2, at_version=3)
    ada.add_score(session, "quality", 3, model_labelled=True)
    audrey.add_score(session, "quality", 4)
    ada.add_score(session, "quality", "fine")

    assert [
        (it.value, it.at_version, it.model_labelled, it.author_name, it.note)
        for it in audrey.scores(session)
    ] == [
        (2, 3, False, "ada", ""),
        (3, None, True, "ada", ""),
        (4, None, False, "audrey", ""),
        ("fine", None, False, "ada", ""),
    ]
    assert matching(ada, "quality=1") == set()


def test_an_admin_withdraws_anyones_score_by_naming_its_author(tenant, ada, session):
    audrey, root = tenant.client("audrey", "auditor"), tenant.client("root", "admin")
    ada.add_score(session, "quality", 1)
    audrey.add_score(session, "quality", 2)
    for other, author in ((ada, audrey), (audrey, ada)):
        with refused("permission_denied", "Only an admin"):
            other.withdraw_score(session, "quality", author=author.id)

    root.withdraw_score(session, "quality", author=audrey.id)

    assert (shown(ada, session), matching(ada, "quality=2")) == ([("quality", 1)], set())
    [event] = ada.events(session, types=["session.score_withdrawn"])
    assert (event.actor, event.facts["author"]) == (root.id, audrey.id)


def test_a_withdrawal_is_of_the_callers_own_score_by_default(tenant, ada, session):
    audrey, root = tenant.client("audrey", "auditor"), tenant.client("root", "admin")
    audrey.add_score(session, "quality", 1)
    for other in (ada, root):
        with refused("score_not_found"):
            other.withdraw_score(session, "quality")
    for _ in range(2):
        audrey.withdraw_score(session, "quality", idempotency_key="once")

    assert (shown(ada, session), matching(ada, "quality"), summaries(ada)) == ([], set(), [])
    trail = audit_trail(audrey, types=["session.score_added", "session.score_withdrawn"])
    assert [(it.actor, it.owner) for it in trail] == [(audrey.id, ada.id)] * 2


def test_a_score_is_not_activity_and_is_no_conflict_for_the_writer(tenant, ada, session):
    audrey = tenant.client("audrey", "auditor")
    seen = ada.append(session, [{"type": "run_start"}, chunk("One ")]).version
    later, before = session_with(ada, user("Later")), ada.get_session(session)
    audrey.add_score(session, "quality", 1, note="So far")
    audrey.withdraw_score(session, "quality")

    after = ada.get_session(session)
    assert after == before.changed({"version": seen + 2})
    assert [row.id for row in ada.sessions()] == [later, session]
    for stale in (seen - 1, seen + 3):
        with refused("version_conflict"):
            ada.append(session, chunk("two"), expected_version=stale)
    ada.append(session, [chunk("two"), end()], expected_version=seen)
    audrey.add_score(session, "quality", 2)
    with refused("version_conflict"):
        ada.append(session, user("From a stale writer"), expected_version=seen + 2)
    assert [it.text for it in ada.transcript(session, last=1)] == ["One two"]


def test_scores_from_many_writers_at_once_leave_one_of_each(ada, session):
    race(lambda number: ada.add_score(session, f"name-{number % 3}", number), range(9))
    assert sorted(name for name, _ in shown(ada, session)) == ["name-0", "name-1", "name-2"]


def test_a_closed_or_archived_session_is_scored_and_a_fork_starts_with_none(ada, session):
    ada.close_session(session)
    ada.update_session(session, archived=True)
    ada.add_score(session, "quality", 1)

    assert shown(ada, session) == [("quality", 1)]
    assert shown(ada, ada.fork_session(session).id) == []
    for version in (0, 99):
        with refused("version_not_found"):
            ada.add_score(session, "quality", 1, at_version=version)


def test_an_owner_cannot_hide_a_collected_sessions_scores_from_a_reviewer(tenant, ada):
    laptop, audrey = tenant.client("ada", "collector"), tenant.client("audrey", "auditor")
    session = laptop.create_session(key="collected").id
    seen = laptop.append(session, user("Hello")).version
    ada.add_score(session, "quality", 1)
    laptop.append(session, user("More"), expected_version=seen)
    with refused("permission_denied"):
        laptop.add_score(session, "quality", 5)
    ada.delete_session(session)
    audrey.add_score(session, "quality", 2)

    assert shown(audrey, session) == [("quality", 1), ("quality", 2)]
    assert matching(audrey, "quality=2", owner="*") == {session}
    assert [row["count"] for row in summaries(audrey, owner="*")] == [2]
    assert (matching(ada, "quality"), summaries(ada)) == (set(), [])
    with refused("session_not_found"):
        ada.add_score(session, "quality", 5)


def test_a_hold_keeps_a_deleted_sessions_notes_for_its_reviewers(tenant, ada, session):
    root = tenant.client("root", "admin")
    noted = ada.add_score(session, "quality", 1, note="Evidence")
    root.place_hold("A claim", session_id=session)
    with refused("on_hold"):
        ada.redact(session, noted.version)
    ada.delete_session(session)
    root.add_score(session, "relevant", True)

    assert [it.note for it in root.scores(session)] == ["Evidence", ""]
    assert [row["name"] for row in summaries(root, owner="*")] == ["quality", "relevant"]
    assert summaries(ada) == []


def test_names_that_are_content_match_across_owners_and_stay_from_analysts(tenant, new_tenant, ada):
    bob, stranger = tenant.client("bob"), new_tenant().client("eve")
    ids = [it.create_session(model="my model").id for it in (ada, bob, stranger)]
    for book, session in zip((ada, bob, stranger), ids, strict=True):
        book.add_score(session, "the verdict", "needs work")
    audrey, ana = tenant.client("audrey", "auditor"), tenant.client("ana", "analyst")

    assert matching(audrey, "the verdict=needs work", owner="*") == {*ids[:2]}
    assert summaries(audrey, owner="*", by=["model"], name="the verdict") == [
        {"name": "the verdict", "kind": "category", "model": "my model"}
        | {"category": "needs work", "count": 2, "share": 1}
    ]
    aliased = summaries(ana, by=["model"])
    assert [row[it][0] for row in aliased for it in ("name", "model", "category")] == ["#"] * 6
    assert summaries(ana, name="the verdict") == []
