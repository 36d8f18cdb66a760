"""Erasures, deletes, purges and restores reach scores and their notes."""

import pytest

from minutebook import Client
from tests.api.calls import outcome, refused
from tests.erasure.conftest import backup, in_home, lose_the_store  # noqa: F401
from tests.projections.entries import session_with, user
from tests.recovery.conftest import copy_of_the_log  # noqa: F401
from tests.recovery.test_withdrawals import go_back  # noqa: F401
from tests.scores.conftest import matching, shown, summaries
from tests.secret_scanning.made_up import KEY, MASKED_KEY


@pytest.fixture
def ada(tenant):
    return tenant.client("ada")


@pytest.mark.parametrize(
    ("end", "then", "code"),
    [
        ("erase_session", [], "session_erased"),
        ("delete_session", "session_not_found", "session_not_found"),
    ],
)
def test_scores_die_with_their_session_even_if_a_fork_lives(ada, end, then, code):
    session = session_with(ada, user("Hello"))
    ada.add_score(session, "quality", "a marmot", note="a marmot")
    ada.fork_session(session)
    getattr(ada, end)(session)

    assert outcome(shown, ada, session) == then
    assert (matching(ada, "quality"), summaries(ada)) == (set(), [])
    assert "marmot" not in ada.read_log().model_dump_json()
    with refused(code):
        ada.add_score(session, "quality", 1)


def test_no_name_or_category_that_may_be_personal_outlives_an_erasure(ada):
    session = session_with(ada, user("Hello"))
    names = ["marmot@example.com", "MarmotSmith", "the_marmot_was_rude", "marmot-5551234", KEY]
    scores = [*((it, "good") for it in names), ("tone", "marmot"), ("pass@1", KEY)]
    for name, value in scores:
        ada.add_score(session, name, value)

    assert shown(ada, session) == scores
    assert matching(ada, *(f"{name}={value}" for name, value in scores)) == {session}
    for name, value in scores:
        assert [(it["name"], it["category"]) for it in summaries(ada, name=name)] == [(name, value)]
    ada.erase_session(session)
    left = str([it.facts for it in ada.events(session)])
    assert "marmot" not in left.lower()
    assert KEY not in left


def test_a_score_whose_name_was_redacted_is_withdrawn_by_its_alias(ada):
    session = session_with(ada, user("Hello"))
    ada.redact(session, ada.add_score(session, "about a marmot", 1).version)
    [score] = ada.scores(session)

    ada.withdraw_score(session, score.name)

    assert (score.name[0], shown(ada, session)) == ("#", [])


def test_a_note_is_scanned_purged_and_redacted_while_its_score_stays(ada):
    session = session_with(ada, user("Hello"))
    score = ada.add_score(session, "leak", True, note=f"It printed {KEY}")
    [finding] = ada.secrets()
    ada.purge_secret(fingerprint=finding.fingerprint)

    assert [it.note for it in ada.scores(session)] == [f"It printed {MASKED_KEY}"]
    assert list(ada.secrets()) == []
    ada.redact(session, score.version)
    assert [(it.value, it.note) for it in ada.scores(session)] == [(True, "")]


@pytest.mark.sqlite_only
def test_a_restore_brings_back_no_score_or_note_that_was_taken_away(go_back):  # noqa: F811
    with Client() as book:
        kept, erased = (session_with(book, user("Hello")) for _ in range(2))
        book.add_score(erased, "quality", 1, note="a marmot")
        book.add_score(kept, "withdrawn", 1)
        book.add_score(kept, "purged", 1, note=KEY)
        redacted = book.add_score(kept, "redacted", 1, note="a marmot").version
        # The scan makes the tenant's key. Without it, a restore redacts what it cannot mask.
        assert len(list(book.secrets())) == 1
    lose = go_back()
    with Client() as book:
        book.erase_session(erased)
        book.add_score(kept, "withdrawn", 2)
        book.withdraw_score(kept, "withdrawn")
        book.purge_secret(text=KEY)
        book.redact(kept, redacted)

    with lose() as book:
        notes = {it.name: it.note for id_ in (kept, erased) for it in book.scores(id_)}
        assert notes == {"purged": MASKED_KEY, "redacted": ""}
        assert [row["name"] for row in summaries(book)] == ["purged", "redacted"]
