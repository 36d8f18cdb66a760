"""A purge masks every copy, and keeps the rest of the record readable and provable."""

import io
import json
import os
import sys
from base64 import urlsafe_b64decode
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.api.secrets import LIST_SECRETS
from minutebook.client.background_loop import iterating
from minutebook.commands.secrets.purge_walk import PurgeWalk
from minutebook.domain import errors, limits
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from tests.compatibility.conftest import of_the_first_release
from tests.importers import agents
from tests.importers import records as r
from tests.importers.agents import Turn
from tests.importers.desk import Desk
from tests.otlp.exports import turns
from tests.processes import wait_until
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user
from tests.secret_scanning.made_up import KEY, MASKED_KEY, TOKEN, everything, private_key

EDIT = [
    r.user("u", None, f"Rotate {KEY} today"),
    r.assistant(
        "a", "u", r.tool_use("c", "Edit", file_path=".env", old_string="a", new_string="b")
    ),
    r.tool_result("t", "a", "c", "Edited", toolUseResult={"originalFile": f"A=a\nID={KEY}\n"}),
]


def texts(book, session):
    return [it.text for it in book.transcript(session)]


def purge(book, secret=KEY):
    done = book.purge_secret(text=secret)
    assert (done.kept, bool(done.completed_at)) == ([], True)
    return done


@pytest.mark.sqlite_only
def test_a_key_that_only_an_edits_original_file_has_is_listed_and_purged(book, cli, tmp_path):
    desk = Desk(book, tmp_path)
    report = desk.load(*EDIT)
    for hit in list(book.search(KEY)):
        book.redact(hit.session_id, hit.version)
    assert list(book.search(KEY)) == []
    before = desk.original(report)
    assert KEY.encode() in before

    listed = cli("secrets", "list", "--json")
    [row] = listed.rows
    assert (row["session_id"], row["kind"]) == (report.session_id, "aws_access_key")
    assert (row["version"], row["found_in"]) == (desk.messages(report)[-1].version, ["original"])
    assert KEY not in listed.output + cli("secrets", "list").output
    assert "--yes" in cli("secrets", "purge", row["fingerprint"], status=1).errors
    receipt = cli("secrets", "purge", row["fingerprint"], "--yes", "--json")

    assert desk.original(report) == before.replace(KEY.encode(), MASKED_KEY.encode())
    assert desk.texts(report) == ["Edited"]
    assert list(book.secrets()) == []
    [signed] = receipt.rows
    assert (signed["sessions"], signed["events"], signed["kept"]) == (1, 1, [])
    (file := tmp_path / "receipt.json").write_text(receipt.output)
    verify = ("audit", "verify-receipt", file, "--key", signed["checkpoint"]["public_key"])
    assert "complete and verified" in cli(*verify).output
    file.write_text(json.dumps(signed | {"events": 2}))
    assert "verification_failed" in cli(*verify, status=1).errors
    assert "secret_not_found" in cli("secrets", "purge", row["fingerprint"], "-y", status=1).errors


def test_every_kind_of_copy_is_found_and_masked(book, cli, tmp_path):
    across_chunks = "x " * (limits.BLOB_CHUNK_BYTES.value // 2 - 4) + f"{KEY} last"
    session = session_with(
        book,
        user(f"Use {KEY} please"),
        call("c", arguments={"command": json.dumps({"env": f"A=1\n{KEY}"})}),
        result("c", text=across_chunks),
        *(chunk(f"It is {KEY[:7]}"), chunk(KEY[7:12]), chunk(f"{KEY[12:]} indeed"), end()),
        {"type": "state", "namespace": "mine", "original": {"data": b"\xb4\0" + KEY.encode()}},
        {"type": "plan", "steps": [{"text": f"Revoke {KEY}"}]},
        assistant("", parts=[{"type": "media", "data": f"ID={KEY}".encode()}]),
        title=f"About {KEY}",
        labels={"key": KEY, "team": "red"},
        meta=json.dumps({"id": KEY}),
    )
    fork = book.fork_session(session).id
    found = list(book.secrets())
    assert [(it.version, *it.found_in) for it in reversed(found)] == [
        *((1, "other"), (2, "prompt"), (3, "tool_input"), (4, "tool_result"), (5, "answer")),
        *((9, "original"), (10, "other"), (11, "media")),
    ]
    assert list(book.secrets(session_id=fork)) == found
    paged = book._client._every_page(lambda page: page.secrets, LIST_SECRETS, page_size=3)
    assert list(iterating(lambda _: paged)(book)) == found
    [fingerprint] = {it.fingerprint for it in found}
    before, row = texts(book, session), book.get_session(session)

    done = book.purge_secret(fingerprint)

    assert (done.sessions, done.events, done.kept) == (1, 10, [])
    assert not any(part in everything(book) for part in (KEY[:7], KEY[12:]))
    masked = [it.replace(KEY, MASKED_KEY) for it in before]
    assert texts(book, session) == texts(book, fork) == masked
    now = book.get_session(session)
    assert (now.title, now.labels["team"]) == (f"About {MASKED_KEY}", "red")
    assert (now.message_count, now.updated_at) == (row.message_count, row.updated_at)
    assert [hit.version for word in ("please", "indeed") for hit in book.search(word)] == [2, 5]
    assert [hit.version for hit in book.search("Use .redacted", regex=True)] == [2]
    assert [MASKED_KEY in it.command for it in book.actions(kinds=["command"])] == [True]
    assert list(book.secrets()) == list(book.search(KEY)) == []
    views = Path(os.environ["MINUTEBOOK_HOME"]).glob("views/*")
    assert not any(fingerprint.encode() in it.read_bytes() for it in views if it.is_file())
    for name in ("secrets", "search", "actions"):
        cli("projections", "diff", name)
    cli("audit", "verify")
    cli("audit", "bundle", session, "-o", bundle := tmp_path / "bundle")
    cli("audit", "verify-bundle", bundle, "--key", done.checkpoint.public_key)


def test_a_message_can_be_purged_twice_and_then_redacted(book, cli):
    session = session_with(book, user(f"{KEY} and {TOKEN} and marmot " + "long " * 40_000))
    purge(book)
    assert [it.kind for it in book.secrets()] == ["github_token"]
    assert purge(book, TOKEN).events == 1
    assert texts(book, session)[0].count("[redacted]") == 2

    book.redact(session, 2)

    assert "marmot" not in everything(book)
    with opened(Settings.load(), read_models=False) as store:
        assert store.log.database.rows("SELECT count(*) FROM blob_chunks") == [(0,)]
    cli("audit", "verify")


@pytest.mark.sqlite_only
def test_redacting_a_purged_prompt_still_takes_the_records_that_quote_it(book, tmp_path):
    prompt = f"Tell the marmot {KEY}"
    quote = {"type": "last-prompt", "lastPrompt": prompt, "sessionId": r.SESSION}
    report = Desk(book, tmp_path).load(*r.chat(prompt), quote)
    purge(book)

    book.redact(report.session_id, next(book.transcript(report.session_id)).version)

    assert "marmot" not in everything(book)


@pytest.mark.sqlite_only
def test_a_bundle_shows_a_masked_message_unless_it_is_withheld(book, cli, tmp_path):
    early = user(f"The stoat has {KEY}", occurred_at="2026-01-01T00:00:00Z")
    session = session_with(book, early, user(f"The marmot has {KEY}"))
    key = purge(book).checkpoint.public_key

    def shown(bundle):
        cli("audit", "verify-bundle", bundle, "--key", key)
        events = (json.loads(line).get("event", {}) for line in bundle.read_text().splitlines())
        said = b"".join(urlsafe_b64decode(it.get("content", "")) for it in events)
        return [word for word in ("stoat", "marmot", KEY) if word.encode() in said]

    cli("audit", "bundle", session, "--withhold", 3, "-o", tmp_path / "withheld")
    book.export_matter(tmp_path / "matter", owner="*", since="2026-02-01")

    assert shown(tmp_path / "withheld") == ["stoat"]
    assert [shown(it) for it in (tmp_path / "matter").rglob("*.bundle")] == [["marmot"]]


@pytest.mark.sqlite_only
def test_a_private_key_goes_from_a_side_file_and_from_numbered_lines(book, tmp_path):
    key, other = private_key(1), private_key(2)
    numbered = "\n".join(f"{n}\t{line}" for n, line in enumerate(key.splitlines()[2:]))
    (side := tmp_path / r.SESSION / "tool-results" / "out.txt").parent.mkdir(parents=True)
    side.write_text(f"{key}\n")
    Desk(book, tmp_path).run(Desk(book, tmp_path).write(*r.chat(numbered, other)))
    [listed] = [it for it in book.secrets() if it.found_in == ["side_file"]]

    assert book.purge_secret(listed.fingerprint).events == 2

    stored = everything(book)
    assert [line for line in key.splitlines()[1:-1] if line[2:] in stored] == []
    assert all(line in stored for line in other.splitlines())


def test_no_later_import_or_reparse_brings_it_back(book, cli, tmp_path):
    desk = Desk(book, tmp_path)
    report = desk.load(*EDIT)
    purge(book)
    assert desk.load(*EDIT).status == "unchanged"
    cli("reparse")
    grown = [*EDIT, r.user("v", "t", f"Still {KEY}"), r.user("w", "v", f"{KEY} " + "x" * 200_000)]

    assert desk.load(*grown).status == "updated"
    assert desk.original(report) == r.jsonl(*grown).replace(KEY.encode(), MASKED_KEY.encode())
    assert desk.texts(report)[:3] == [f"Rotate {MASKED_KEY} today", "Edited", f"Still {MASKED_KEY}"]
    assert desk.load(*grown[1:]).status == "rewritten"
    assert KEY not in everything(book)
    book.delete_session(report.session_id)
    assert desk.load(*EDIT).status == "imported"
    assert KEY not in everything(book)
    assert list(book.secrets()) == []


@pytest.mark.sqlite_only
@pytest.mark.parametrize("kind", ["gemini-document", "vscode-log", "opencode-database"])
def test_a_document_is_masked_and_goes_on(book, tmp_path, kind):
    desk, said = Desk(book, tmp_path), [Turn(f"Use {KEY}", "Done"), Turn("Again", f"It is {KEY}")]
    desk.run(agents.write(kind, tmp_path, "one", said[:1]))
    purge(book)

    [report] = desk.run(agents.write(kind, tmp_path, "one", said))

    assert desk.texts(report) == [f"Use {MASKED_KEY}", "Done", "Again", f"It is {MASKED_KEY}"]
    assert KEY not in everything(book)


def test_telemetry_is_masked_while_it_waits_and_when_its_history_is_sent_again(otlp):
    first, second, third = turns([(f"Use {KEY}", "Noted"), ("Next", f"{KEY}?"), ("Bye", "Bye")])
    otlp.deliver(first)
    otlp.send(second)
    purge(otlp.book)

    otlp.deliver(third)

    assert otlp.lines() == [
        *(f"user: Use {MASKED_KEY}", "assistant: Noted", "user: Next"),
        *(f"assistant: {MASKED_KEY}?", "user: Bye", "assistant: Bye"),
    ]
    assert KEY not in otlp.stored()


@pytest.mark.parametrize("held", ["acme", "another"])
def test_telemetry_is_kept_whole_only_if_a_hold_on_a_label_covers_its_session(otlp, held):
    first, second, third = turns([(f"Use {KEY}", "Noted"), ("Next", f"{KEY}?"), (KEY, "Bye")])
    otlp.deliver(first)
    otlp.book.update_session("c", labels={"customer": "acme"})
    otlp.book.place_hold("A case", labels={"customer": held})
    otlp.send(second)
    kept = otlp.book.purge_secret(text=KEY).kept

    otlp.deliver(third)

    assert [it.reason for it in kept] == ["held"] * (held == "acme")
    key = KEY if held == "acme" else MASKED_KEY
    assert otlp.lines() == [
        *(f"user: Use {key}", "assistant: Noted", "user: Next"),
        *(f"assistant: {key}?", f"user: {key}", "assistant: Bye"),
    ]


@pytest.mark.sqlite_only
def test_the_receipt_says_what_was_kept_and_why(book, cli, monkeypatch):
    held, free = (session_with(book, user("Call Zoë Müller")) for _ in range(2))
    hold = book.place_hold("A case", session_id=held)
    token = book.create_token("ada", name="For Zoë Müller").token
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffZoë Müller\r\n".encode())))

    [done] = cli("secrets", "purge", "--text", "-", "--yes", "--json", status=1).rows

    kept = {it["stream_id"]: it["reason"] for it in done["kept"]}
    assert kept == {held: "held", token.id: "outside_sessions"}
    assert (texts(book, held), texts(book, free)) == (["Call Zoë Müller"], ["Call [redacted]**"])
    assert "legal hold" in cli("secrets", "receipt", done["id"][:8]).output
    book.release_hold(hold.id)
    assert book.purge_secret(text="Zoë Müller").sessions == 1
    named = session_with(book, user("Hello"), project="project-marmot")
    assert [(it.stream_id, it.reason) for it in book.purge_secret(text="marmot").kept] == [
        (named, "name")
    ]


def test_schedules_services_and_memory_are_masked_and_go_on_working(book, cli):
    said = "Ask the marmot and the heron's aunt"
    schedule = book.create_schedule("The marmot", said, cron="0 0 1 1 *", harness="echo")
    book.update_schedule(schedule.id, prompt=f"{said} again")
    service = book.create_service("Helper", instruction=said, harness="echo")
    proposal = book.propose("asking", said, evidence=session_with(book, user("Hello")), note=said)
    book.decide_proposal(proposal.id, "approve", expected_version=1, reason=said)

    done = purge(book, "marmot")
    purge(book, "heron's aunt")

    masked = "Ask the ****** and the [redacted]**"
    assert (done.sessions, done.records, done.events) == (0, 4, 6)
    now, decided = book.get_schedule(schedule.id), book.get_proposal(proposal.id)
    assert (now.name, now.prompt) == ("The ******", f"{masked} again")
    assert book.get_service(service.id).instruction == book.get_memory("asking").value == masked
    assert (decided.note, decided.decisions[0].reason, decided.erased) == (masked, masked, False)
    book.fire_schedule(schedule.id)
    book.update_schedule(schedule.id, cron="0 0 2 1 *")
    assert "marmot" not in everything(book)
    cli("audit", "verify")
    book.delete_schedule(schedule.id)
    book.erase_proposal(proposal.id)
    cli("audit", "verify")


@pytest.mark.sqlite_only
def test_a_common_text_is_left_alone_unless_the_caller_insists(book, cli, tmp_path):
    desk = Desk(book, tmp_path)
    lines = r.chat(*[f"Hello {KEY}"] * (limits.PURGED_SHORT_TEXT_EVENTS.value + 1))
    report = desk.load(*lines[:-1], r.user("x", None, "Bye"))
    before = desk.original(report)

    refused = cli("secrets", "purge", "--text", "message", "--yes", status=1)

    assert "masked nothing" in refused.output
    assert desk.original(report) == before
    assert desk.original(desk.load(*lines)) == r.jsonl(*lines)
    assert purge(book).events > limits.PURGED_SHORT_TEXT_EVENTS.value
    cli("secrets", "purge", "--text", "Hello [", "--yes", "--even-if-common")
    assert "Hello [" not in everything(book)


def test_a_lifted_purge_masks_no_more_imports_even_after_a_restore(
    cli, backup, lose_the_store, tmp_path, lower
):
    lower(PURGED_SHORT_TEXT_EVENTS=1)
    with Client() as book:
        purge(book, "nowhere")  # This makes the tenant's key, which a restore needs to find a text.
        session = session_with(book, user("The badger"), user("The marmot"))
        schedule = book.create_schedule(
            "Calls", "Call the stoats", cron="0 0 1 1 *", harness="echo"
        )
        cli("store", "backup", backup)
        book.append(session, user("The badger again"))
        assert [it.reason for it in book.purge_secret(text="badger").kept] == ["too_common"]
        first, second, other = (purge(book, text) for text in ("marmot", "marmot", "stoats"))
        cli("secrets", "lift", first.id[:8])
        masking = [book.purge_receipt(it.id).masks_imports for it in (first, second, other)]
        assert masking == [False, False, True]
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        assert texts(book, session) == ["The badger", "The ******"]
        assert book.get_schedule(schedule.id).prompt == "Call the ******"
        desk = Desk(book, tmp_path)
        assert desk.texts(desk.load(*r.chat("badger marmot stoats"))) == ["badger marmot ******"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("text", ["", "short", "  \n", "redacted", "********"])
def test_a_text_that_would_mask_too_much_is_refused(book, text):
    with pytest.raises(errors.InvalidArgument):
        book.purge_secret(text=text)


def test_the_jobs_role_finishes_a_purge_that_crashed_without_being_given_the_text(monkeypatch):
    mask = PurgeWalk.mask

    async def crash_after_one(walk, *arguments, **options):
        await mask(walk, *arguments, **options)
        raise errors.Unavailable

    with Client() as book, monkeypatch.context() as patch:
        for _ in range(2):
            session_with(book, user(f"Use {KEY}"))
        patch.setattr(PurgeWalk, "mask", crash_after_one)
        begun = book.purge_secret(text=KEY, wait_seconds=0)
        wait_until(lambda: MASKED_KEY in everything(book))

    with Client(latest=True) as book:
        done = book.purge_receipt(begun.id, wait_seconds=20)
        assert (done.sessions, done.events, done.kept) == (2, 2, [])
        assert KEY not in everything(book)


def test_a_restore_purges_again(cli, backup, lose_the_store, tmp_path):
    with Client() as book:
        report = Desk(book, tmp_path).load(*EDIT)
        session = session_with(book, chunk(f"Half {KEY[:9]}"))
        cli("store", "backup", backup)
        book.append(session, [chunk(KEY[9:]), end()])
        done = purge(book)
        book.place_hold("It came later", session_id=report.session_id)
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        desk = Desk(book, tmp_path)
        assert desk.texts(report) == [f"Rotate {MASKED_KEY} today", "Edited"]
        assert KEY[:9] not in everything(book)
        assert book.purge_receipt(done.id).completed_at
        assert list(book.secrets()) == []
    cli("audit", "verify")


@pytest.mark.sqlite_only
def test_a_restore_that_cannot_recognise_the_text_redacts_its_events(
    cli, backup, lose_the_store, monkeypatch
):
    monkeypatch.setenv("MINUTEBOOK_SEARCH", "false")  # The index would make the tenant's key.
    with Client() as book:
        session = session_with(book, user("The marmot sleeps"), user("Good"))
        book.create_schedule("Calls", "Wake the marmot", cron="0 0 1 1 *", harness="echo")
        with opened(Settings.load(), read_models=False) as store:
            assert store.log.claims.holders_in("tenant-keys") == []
        cli("store", "backup", backup)
        purge(book, "marmot")
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        assert [it.erased for it in book.transcript(session)] == [True, False]
        assert list(book.schedules()) == []


@of_the_first_release
def test_a_store_of_the_first_release_can_be_purged(kept, cli):
    with Client(latest=True) as book:
        [session] = [it.id for it in book.sessions(archived="include") if it.title == "Refund 4411"]
        assert list(book.secrets(owner="*")) == []
        assert purge(book, "the kettle").sessions == 2
        assert texts(book, session)[0] == "Refund [redacted] ☕"
    cli("audit", "verify")
