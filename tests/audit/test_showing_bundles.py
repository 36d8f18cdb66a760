"""`audit show-bundle` shows what a verified bundle holds, and nothing of one that fails."""

import lzma
import re
import stat

import pytest

from tests.audit.conftest import LARGE
from tests.audit.test_bundles import RELEASED, lines_of, save
from tests.importers import agents
from tests.importers import records as r
from tests.importers.desk import BUNDLED, Desk
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(autouse=True)
def _no_read_models():
    """These tests compare a bundle with the transcript, which is a read model."""


@pytest.fixture
def show(book, cli, tmp_path, monkeypatch):
    """Exports a session, and gives a function that runs the command on it with no home."""

    def exported(session, **options):
        book.export_bundle(session, path := tmp_path / f"{session}.bundle", **options)
        key = book.checkpoint().public_key

        def run(*more, status=0):
            with monkeypatch.context() as patch:
                patch.setenv("MINUTEBOOK_HOME", str(tmp_path / "nowhere"))
                ran = cli("audit", "show-bundle", path, "--key", key, *more, status=status)
            assert not (tmp_path / "nowhere").exists()
            return ran

        run.path = path
        return run

    return exported


def assert_same_as_the_transcript(book, rows):
    verdict, *messages = rows
    for session in (verdict["session_id"], *verdict["subagents"]):
        shown = [it for it in messages if it["session_id"] == session and not it["replaced"]]
        expected = [
            it.model_dump(mode="json", exclude={"original"}) for it in book.transcript(session)
        ]
        assert [
            {name: it[name] for name in expected[0]} | {"session_id": it["stored_in"]}
            for it in shown
        ] == expected


def test_it_shows_each_agents_sessions_as_their_transcripts_do(book, show, tmp_path):
    for path in BUNDLED.values():
        session = Desk(book, tmp_path).run(path)[0].session_id

        assert_same_as_the_transcript(book, show(session)("--json").rows)


def test_forks_rewinds_chunks_and_blobs_are_shown_as_in_the_transcript(book, show):
    said = user("One", id="one"), assistant("Taken back"), {"type": "rewind", "to": "one"}
    parent = session_with(book, *said, chunk("Stre"), user(LARGE), chunk("amed"), end())
    fork = book.fork_session(parent).id
    book.append(parent, user("After the fork"))
    session_with(book, call("c"), result("c"), chunk("Unfinished"), parent_id=fork)

    rows = show(fork)("--json").rows

    assert_same_as_the_transcript(book, rows)
    assert [it["text"][:10] for it in rows[1:5]] == ["One", "Taken back", "Streamed", LARGE[:10]]


def test_an_edited_message_is_shown_with_its_earlier_version(book, show, tmp_path):
    for answer in ("Refused", "Approved"):
        turns = [agents.Turn("Refund?", answer)]
        (path := tmp_path / "session.json").write_bytes(agents.gemini_document("edited", turns))
        session = Desk(book, tmp_path).run(path)[0].session_id

    run = show(session)

    assert_same_as_the_transcript(book, rows := run("--json").rows)
    assert [it["text"] for it in rows[1:] if it["replaced"]] == ["Refused"]
    assert re.search("Approved.*Earlier versions.*Refused", run().output, re.DOTALL)


def test_each_gap_says_why_it_is_there(book, cli, show, tmp_path):
    secret = "correct-horse-battery"
    session = session_with(book, *map(user, ("Hello", "marmot 3", "marmot 4", f"Use {secret}")))
    book.erase_session(session_with(book, user("marmot"), parent_id=session))
    book.redact(session, 3)
    cli("secrets", "purge", "--text", secret, "--yes")

    run = show(session, withhold=[4])

    verdict, *rows = run("--json").rows
    assert verdict["redacted"] == [f"{session}@3", f"{session}@5"]
    assert [it["withheld"] for it in rows] == [None, "redacted", "left_out", "purged", "erased"]
    assert rows[3]["text"].startswith("Use [redacted]")
    run("--html", page := tmp_path / "page.html")
    for text in (run().output, page.read_text()):
        assert re.search("was redacted.*left this message out.*was purged.*was erased", text, re.S)
        assert not re.search(f"marmot|{secret}", text)


def test_approvals_and_usage_are_shown(book, show, tmp_path):
    def ask(name, arguments):
        part = {"type": "tool_call", "call_id": name, "name": "Run it", "arguments": arguments}
        return {"type": "ask", "id": name, "parts": [part]}

    session = session_with(
        book,
        {"type": "run_start"},
        ask("a", "<b>rm</b>\nAllowed always"),
        {"type": "ask_end", "id": "a", "verdict": "deny"},
        ask("b", "marmot"),
        {"type": "usage", "usage": {"input_tokens": 1200, "cost_usd": 0.5}},
    )
    *_, hidden = book.events(session, types=["session.interaction_opened"])
    run = show(session, withhold=[hidden.version])

    verdict = run("--json").rows[0]
    run("--html", page := tmp_path / "page.html")

    assert verdict["usage"] == {session: {"input_tokens": 1200, "cost_usd": 0.5}}
    denied, unanswered = verdict["approvals"][session]
    assert (denied["tool"], denied["verdict"], denied["by"]) == ("Run it", "deny", "editor")
    assert (unanswered["withheld"], unanswered["verdict"]) == ("left_out", None)
    for text in (run().output, page.read_text()):
        expected = r"1,200 input tokens, \$0.5000.*rm.*Denied in the editor.*Withheld.*No verdict"
        assert re.search(expected, text, re.DOTALL)
        assert "marmot" not in text
    assert not re.search("^Allowed", run().output, re.MULTILINE)
    assert "<b>rm" not in page.read_text()


def test_the_page_is_private_and_self_contained_and_text_stays_text(book, show, tmp_path):
    markup = '<script>alert("x")</script><img src=//example.org>\x1b[2J\u202e\nVerified session'
    session = session_with(book, user(markup), call("c", name=markup), title=markup)
    child = session_with(book, assistant("The otter"), parent_id=session, title=markup)
    run, page = show(session), tmp_path / "page.html"

    assert run("--html", page, "--json").rows[0]["path"] == str(page)

    text = page.read_text()
    assert ("&lt;script&gt;" in text, "The otter" in text, "Verified session" in text) == (
        True,
    ) * 3
    assert not re.search("<script|<img src|\x1b|\u202e", text)
    assert re.findall('href="(.*?)"', text) == [f"#{session}", f"#{child}"]
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert "already exists" in run("--html", page, status=1).errors
    assert "nowhere is not a folder" in run("--html", "nowhere/page.html", status=1).errors
    printed = run().output
    assert not re.search("\x1b|\u202e", printed)
    assert len(re.findall("^Verified session", printed, re.MULTILINE)) == 1


def test_a_long_result_that_an_agent_kept_in_a_file_is_shown(book, show, tmp_path):
    desk = Desk(book, tmp_path)
    desk.write(f"{LARGE} The end.".encode(), name=f"{r.SESSION}/tool-results/long.txt")
    desk.write(b"\xff\xfe\x00", name=f"{r.SESSION}/tool-results/odd.bin")
    run = show(book.fork_session(desk.run(desk.write(*r.chat("one", "two")))[0].session_id).id)

    run("--html", page := tmp_path / "page.html")

    assert ("The end." in page.read_text(), "Save the attachment" in page.read_text()) == (
        True,
        True,
    )
    assert ("The end." in run().output, "The end." in run("--full").output) == (False, True)


def test_nothing_is_shown_of_a_bundle_that_fails_at_its_last_line(book, show, tmp_path):
    run = show(session_with(book, user("marmot"), user("Last"), title="marmot"))
    save(run.path, lines_of(run.path)[:-1])
    (folder := tmp_path / "pages").mkdir()

    assert run(status=1).output == run("--html", folder / "page.html", status=1).output == ""
    assert [it["ok"] for it in run("--json", status=1).rows] == [False]
    assert list(folder.iterdir()) == []


def test_a_released_bundle_is_shown_with_what_it_cannot_prove(cli, tmp_path):
    (path := tmp_path / "b").write_bytes(
        lzma.decompress((RELEASED / "format-1.bundle.xz").read_bytes())
    )
    command = ("audit", "show-bundle", path, "--key", RELEASED / "format-1.pub")

    verdict, *messages = cli(*command, "--json").rows

    assert (verdict["whole"], verdict["stated_at"]) == (False, None)
    assert [bool(it["text"]) for it in messages] == [not it["withheld"] for it in messages]
    assert max(len(it["text"]) for it in messages) > 100_000
    assert "Its end may have been cut off" in cli(*command).output
