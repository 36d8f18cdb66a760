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
