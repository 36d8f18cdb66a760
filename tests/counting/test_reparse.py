"""A reparse corrects what a worse importer stored, and touches nothing else."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from minutebook import Client
from minutebook.commands.executor import Executor
from minutebook.formats import claude_code, claude_code_usage
from tests.api.calls import refused
from tests.counting.first_release import reparse_all, state_of
from tests.counting.test_counted_once import hits, totals
from tests.importers.desk import EXAMPLES, Desk
from tests.importers.records import assistant, chat, claude, user
from tests.processes import COMMAND, output_of
from tools.fixtures import history


def queued(uuid, parent, text, **more):
    attachment = {"type": "queued_command", "prompt": text}
    return claude("attachment", uuid, parent, attachment=attachment, **more)


TALK = [
    user("u", None, "Plan the rota"),
    assistant("a", "u", "Which ovens?"),
    queued("q", "a", "Mind the marzipan"),
    assistant("b", "q", "Noted", tokens=7),
    user("v", "b", "Thanks"),
]
SAID = ["Plan the rota", "Which ovens?", "Mind the marzipan", "Noted", "Thanks"]


@contextmanager
def worse_importer(model="sonnet"):
    """It misses queued prompts, and can put usage under the wrong model."""
    requests = claude_code_usage._requests
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(claude_code, "_message_of", lambda record: record.get("message", {}))
        patch.setattr(
            claude_code_usage,
            "_requests",
            lambda message: ((suffix, model, counts) for suffix, _, counts in requests(message)),
        )
        yield


def badly(desk, *records, **how):
    with worse_importer(**how):
        return desk.load(*records)


def version_of(desk, report, text):
    return next(it.version for it in desk.messages(report) if it.text == text)


def paged(book, session_id, view, backward):
    pages, token = [], ""
    while token or not pages:
        options = {"view": view, "backward": backward, "page_size": 2, "page_token": token}
        pages.append(page := book.transcript_page(session_id, **options))
        token = page.next_page_token
    return [it.text for page in pages[:: -1 if backward else 1] for it in page.messages]


def stored_text(book, session_id):
    return " ".join(event.model_dump_json() for event in book.events(session_id))


def test_a_missing_message_takes_its_place_in_every_view_and_the_past_stays(desk):
    book, report = desk.book, badly(desk, *TALK)
    before, fork = desk.row(report), book.fork_session(report.session_id)

    done = book.reparse_session(report.session_id)

    assert (done.status, done.messages_added, done.messages_revised) == ("corrected", 1, 1)
    for view in ("transcript", "branch", "context"):
        assert desk.texts(report, view) == SAID
        for backward in (False, True):
            assert paged(book, report.session_id, view, backward) == SAID
    assert hits(book, "marzipan") == hits(book, "Noted") == [report.session_id]
    assert desk.original(report) == report.path.read_bytes()
    assert desk.row(report).updated_at == before.updated_at
    then = [it for it in SAID if "marzipan" not in it]
    assert [it.text for it in book.transcript(before.id, at_version=before.version)] == then
    assert [it.text for it in book.transcript(fork.id)] == then
    assert [it.text for it in book.transcript(book.fork_session(before.id).id)] == SAID


def test_a_session_goes_on_and_rewinds_after_a_reparse(desk):
    report = badly(desk, *TALK)
    desk.book.reparse_session(report.session_id)

    desk.book.append(report.session_id, {"role": "user", "text": "Again", "parent_id": "q"})

    assert desk.texts(report, "branch") == [*SAID[:3], "Again"]
    assert desk.texts(report) == [*SAID, "Again"]
    assert desk.book.reparse_session(report.session_id).status == "unchanged"


def test_usage_moves_to_the_right_model_and_leaves_no_row_behind(desk):
    report = badly(desk, *TALK, model="wrong")

    done = desk.book.reparse_session(report.session_id)

    assert (done.responses_corrected, done.output_tokens) == (2, 0)
    rows = [row.model_dump(exclude_defaults=True) for row in desk.book.usage(by=["model"])]
    unpriced = {"unpriced_tokens": 28, "unpriced_models": ["sonnet"]}
    assert rows == [{"model": "sonnet", "input_tokens": 20, "output_tokens": 8, **unpriced}]
    assert desk.row(report).model == "sonnet"
    assert desk.book.reparse_session(report.session_id).status == "unchanged"


def test_what_people_added_is_kept(desk):
    book, report = desk.book, badly(desk, *TALK)
    book.update_session(report.session_id, title="Rota")
    spent = {"type": "usage", "usage": {"input_tokens": 5}}
    book.append(report.session_id, [{"role": "user", "text": "A note"}, spent])

    book.reparse_session(report.session_id)

    row = desk.row(report)
    assert desk.texts(report, "context") == [*SAID, "A note"]
    assert (row.title, row.message_count, row.usage.input_tokens) == ("Rota", 6, 25)
    assert totals(book)["input_tokens"] == 25


@pytest.mark.parametrize("secret", ["Plan the rota", "Which ovens?", "Noted", "Thanks"])
def test_a_redacted_message_stays_redacted_and_keeps_its_place_and_usage(desk, secret):
    book, report = desk.book, badly(desk, *TALK)
    book.redact(report.session_id, version_of(desk, report, secret))

    book.reparse_session(report.session_id)

    assert [it.text for it in desk.messages(report, "branch")] == [
        "" if text == secret else text for text in SAID
    ]
    assert secret not in stored_text(book, report.session_id)
    assert totals(book) == {"input_tokens": 20, "output_tokens": 8}
    assert book.reparse_session(report.session_id).status == "unchanged"


def test_a_line_that_repeats_a_redacted_message_does_not_become_a_message(desk):
    report = badly(desk, *TALK[:4], user("v", "b", "Mind the marzipan"))
    desk.book.redact(report.session_id, version_of(desk, report, "Mind the marzipan"))

    desk.book.reparse_session(report.session_id)

    assert desk.texts(report) == ["Plan the rota", "Which ovens?", "Noted"]
    assert hits(desk.book, "marzipan") == []


@pytest.mark.parametrize("secret", ["Mind the marzipan", "Noted"])
def test_a_later_redaction_reaches_every_reading_of_a_message(desk, secret):
    book, report = desk.book, badly(desk, *TALK)
    book.reparse_session(report.session_id)

    book.redact(report.session_id, version_of(desk, report, secret))
    book.reparse_session(report.session_id)

    assert secret not in stored_text(book, report.session_id)
    assert secret.encode() not in desk.original(report)
    assert [it.text for it in desk.messages(report, "branch")] == [
        "" if text == secret else text for text in SAID
    ]


def test_erased_and_unimported_sessions_are_skipped(desk):
    report = badly(desk, *TALK)
    desk.book.erase_session(report.session_id)
    for session_id in (report.session_id, desk.book.create_session().id):
        assert desk.book.reparse_session(session_id).status == "skipped"


def test_an_inline_subagent_is_corrected_from_its_parents_file(desk):
    side = {"isSidechain": True}
    lines = [user("s", None, "Count", **side), queued("t", "s", "Quickly", **side)]
    parent = badly(desk, *chat("Go"), *lines, assistant("w", "t", "Two", **side))
    [child] = desk.book.sessions(parent_id=parent.session_id)

    assert desk.book.reparse_session(child.id).messages_added == 1
    assert [it.text for it in desk.book.transcript(child.id)] == ["Count", "Quickly", "Two"]


def test_what_todays_importer_stored_needs_no_correction(desk):
    desk.run(EXAMPLES)
    desk.load(*chat("one", "two", "x" * 600_000))
    desk.load(*chat("one", "too", "three"))  # The file is rewritten.
    before = desk.book.read_log().head

    assert {it.status for it in reparse_all(desk.book)} == {"unchanged"}
    assert desk.book.read_log().head == before


def test_a_reparse_that_is_interrupted_shows_nothing_and_is_finished_by_the_next(
    desk, lower, monkeypatch
):
    lower(REPARSE_COMMIT_BYTES=1)
    book, report = desk.book, badly(desk, *TALK)
    before, commit = state_of(book), Executor.commit_with_retry

    async def fail_afterwards(executor, decide):
        await commit(executor, decide)
        raise RuntimeError("The power went.")

    with monkeypatch.context() as patch, refused("internal"):
        patch.setattr(Executor, "commit_with_retry", fail_afterwards)
        book.reparse_session(report.session_id)
    assert state_of(book) == before

    book.reparse_session(report.session_id)

    assert desk.texts(report) == SAID
    assert len(list(book.events(report.session_id, types=["session.message_revised"]))) == 2


def test_only_the_owner_and_an_admin_may_reparse(tenant, tmp_path):
    ada = tenant.client("ada")
    session_id = badly(Desk(ada, tmp_path), *TALK).session_id
    for role, code in (("member", "session_not_found"), ("auditor", "permission_denied")):
        with refused(code):
            tenant.client(role, role).reparse_session(session_id)

    tenant.client("root", "admin").reparse_session(session_id)

    assert [it.text for it in ada.transcript(session_id)] == SAID


def test_the_command_reports_a_dry_run_and_then_the_corrections(tmp_path):
    with Client() as book:
        session_id = badly(Desk(book, tmp_path / "files"), *TALK).session_id

    planned = json.loads(output_of(*COMMAND, "reparse", "--dry-run", "--json", "--owner", "*"))
    done = output_of(*COMMAND, "reparse")
    again = json.loads(output_of(*COMMAND, "reparse", session_id[:8], "--json"))

    assert (planned["status"], planned["messages_added"], planned["dry_run"]) == (
        "corrected",
        1,
        True,
    )
    assert done.strip() == f"{session_id[:8]}  1 message added, 1 message revised"
    assert again["status"] == "unchanged"


def test_the_command_says_why_it_skipped_sessions(tmp_path):
    steps = [{"step_id": 1, "source": "user", "message": "Hello"}]
    trajectory = {"schema_version": "ATIF-v1.6", "agent": {"name": "a"}, "steps": steps}
    with Client() as book:
        desk = Desk(book, tmp_path / "files")
        report = desk.load(trajectory, name="trajectory.json")
        book.redact(report.session_id, version_of(desk, report, "Hello"))

    assert "1 session skipped: a part of its document was redacted" in output_of(
        *COMMAND, "reparse"
    )


def test_a_replay_from_a_revised_prompt_begins_before_that_prompt(desk):
    book = desk.book
    report = badly(desk, *TALK[:3], user("v", "q", "Go on"), assistant("w", "v", "Done"))
    at = version_of(desk, report, "Go on")
    book.reparse_session(report.session_id)

    replay = book.replay(report.session_id, from_version=at, harness="echo")

    inherited = [it.text for it in book.transcript(replay.id) if it.inherited]
    assert inherited == SAID[:2]


def test_the_fixtures_reparse_records_every_kind_of_correction(book):
    history.a_reparse(SimpleNamespace(book=book))

    [row] = book.sessions()
    assert (row.message_count, row.tool_call_count, totals(book)) == (2, 1, {"tool_calls": 1})
    assert [event.type.removeprefix("session.") for event in book.events(row.id)][-4:] == [
        *("message_revised", "compaction_revised", "counts_corrected", "reparsed")
    ]
