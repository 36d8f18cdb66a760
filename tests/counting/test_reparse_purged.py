"""A reparse after a purge or a redaction keeps what is stored, and says what it skips."""

import pytest

from tests.counting.test_counted_once import totals
from tests.importers import agents
from tests.importers import records as r
from tests.importers.agents import Turn
from tests.secret_scanning.made_up import KEY

pytestmark = pytest.mark.sqlite_only

CALL = {"call_id": "call_AbCdEfGhIjKlMnOpQrStUv12", "name": "sh", "arguments": f'"echo {KEY}"'}
FILES = {
    "codex": [
        r.codex("session_meta", id=r.SESSION),
        r.event("task_started"),
        r.said("user", f"Rotate {KEY}"),
        r.item("function_call", **CALL),
        r.token_count(total=(10, 0, 5), last=(10, 0, 5)),
        r.item("function_call_output", call_id=CALL["call_id"], output="Done"),
        r.said("assistant", f"{KEY} is gone"),
        r.said("user", "Thanks"),
    ],
    "pi": [
        r.pi_header(),
        r.pi_said("user", f"Rotate {KEY}", "1", None),
        r.pi_said("assistant", "Which?", "2", "1"),
        r.pi_said("assistant", f"{KEY} is gone", "3", "1"),
        r.pi_said("user", "Thanks", "4", "3"),
    ],
}


@pytest.mark.parametrize("harness", FILES)
def test_masked_messages_keep_their_ids_and_the_file_goes_on_from_them(desk, harness):
    report = desk.load(*FILES[harness][:-1])
    desk.book.purge_secret(text=KEY)
    before = desk.messages(report), totals(desk.book)

    assert desk.book.reparse_session(report.session_id).status == "unchanged"
    assert (desk.messages(report), totals(desk.book)) == before

    desk.load(*FILES[harness])
    assert desk.book.reparse_session(report.session_id).status == "unchanged"
    *_, masked, last = desk.messages(report, "branch")
    assert (last.text, last.parent_id, masked.id) == ("Thanks", masked.id, before[0][-1].id)


def test_the_command_says_that_it_skips_a_redacted_or_masked_document(desk, cli):
    redacted, _ = (
        desk.load(agents.gemini_document(name, [Turn(text, "Done")]), name=f"{name}.json")
        for name, text in (("one", "Private"), ("two", f"Use {KEY}"))
    )
    desk.book.redact(redacted.session_id, desk.messages(redacted)[0].version)
    desk.book.purge_secret(text=KEY)

    reason = "a part of its document was redacted, masked or erased"
    assert f"2 sessions skipped: {reason}" in cli("reparse").data.decode()
    assert [it["reason"] for it in cli("reparse", "--json").rows] == [reason] * 2
