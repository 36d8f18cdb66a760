import json

import pytest

from minutebook import Client
from minutebook.commands.privacy import erasures
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.domain import errors, limits
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from tests.access.conftest import audit_trail
from tests.api.calls import refused, replayed, texts
from tests.importers.desk import BUNDLED, EXAMPLES, Desk
from tests.processes import wait_until
from tests.projections.entries import assistant, call, chunk, end, session_with, spent, user

LONG = "marmot " * 40_000


def survivors(erasure):
    return {it.stream_id: it.reason for it in erasure.survivors}


def test_an_erased_session_keeps_its_facts_and_takes_only_a_delete(book, cli):
    session = session_with(book, user("marmot"), call("c"), spent(7, "r"), {"type": "run_start"})

    erasure = book.erase_session(session)

    assert (erasure.sessions, erasure.survivors, bool(erasure.checkpoint)) == (1, [], True)
    [row] = book.sessions()
    assert (row.erased, row.title, row.state, row.usage.input_tokens) == (True, "", "cancelled", 7)
    for view in ("transcript", "branch"):
        shown = [(m.role, m.erased, m.parts) for m in book.transcript(session, view=view)]
        assert shown == [("user", True, []), ("assistant", True, [])]
    assert [m.text for m in book.transcript(session, view="context")] == [""]
    assert all(e.erased for e in book.events(session, types=["session.message_appended"]))
    assert "erased" in cli("sessions", "list").output
    for command in (book.fork_session, book.clear_session, lambda s: book.append(s, user("x"))):
        with refused("session_erased"):
            command(session)
    assert book.erase_session(session).sessions == 0
    book.delete_session(session)
    assert book.list_sessions().total == 0
    cli("audit", "verify")


def test_it_reaches_subagents_and_what_forks_and_successors_have_of_it(book):
    session = session_with(book, user("marmot"), project="marmot den", labels={"a": "marmot"})
    child = session_with(book, user("marmot child"), parent_id=session)
    grandchild = session_with(book, user("marmot grandchild"), parent_id=child)
    fork, of_child = (book.fork_session(id_).id for id_ in (session, grandchild))
    book.append(fork, user("its own"))
    book.delete_session(grandchild)
    successor = book.clear_session(book.clear_session(session).id).id

    erasure = book.erase_session(session)

    assert (erasure.sessions, erasure.redactions) == (3, 3)
    assert {survivors(erasure)[id_] for id_ in (fork, of_child, successor)} == {"own_messages"}
    assert (texts(book, fork), texts(book, of_child)) == (["", "its own"], [""])
    assert "marmot" not in str([list(book.sessions()), list(book.usage(by=["project"]))])
    assert book.append(successor, user("goes on")).version == 3


def test_no_import_brings_an_erased_session_back(book, tmp_path):
    def run():
        return Desk(book, tmp_path).run(EXAMPLES / "claude-code")

    first = run()[0].session_id
    book.erase_session(first)
    book.delete_session(first)
    assert {report.status for report in run()} == {"skipped"}

    [deleted] = Desk(book, tmp_path).run(BUNDLED["pi"])
    book.delete_session(deleted.session_id)
    book.erase_session(deleted.session_id)
    assert [it.reason for it in Desk(book, tmp_path).run(BUNDLED["pi"])] == [
        "its session was erased"
    ]


def test_a_redaction_takes_one_message_and_keeps_every_proof(book, cli, tmp_path):
    session = session_with(
        book, user("keep"), user(LONG), chunk("marmot "), user("between"), chunk("two"), end()
    )
    fork = book.fork_session(session).id
    list(book.search("marmot"))

    for version in (3, 6):
        assert book.redact(session, version).redactions == 1

    assert texts(book, session) == texts(book, fork) == ["keep", "", "", "between"]
    assert (list(book.search("marmot")), len(list(book.search("between")))) == ([], 1)
    assert "marmot" not in str(replayed(book.watch(session)))
    assert book.redact(session, 3).redactions == 0
    book.append(session, assistant("goes on"))
    cli("audit", "verify")
    key = book.checkpoint().public_key
    for id_ in (session, fork):
        book.export_bundle(id_, tmp_path / id_)
        cli("audit", "verify-bundle", tmp_path / id_, "--key", key)
    with opened(Settings.load()) as store:
        assert store.log.database.rows("SELECT count(*) FROM blob_chunks") == [(0,)]
        with store.log.database.write() as tx:
            tx.execute(
                "DELETE FROM contents WHERE position = ?", [next(book.transcript(session)).position]
            )
    assert "no event accounts" in cli("audit", "verify", status=1).errors


def test_a_redaction_takes_the_imported_line_too(book, tmp_path):
    desk = Desk(book, tmp_path)
    [report] = desk.run(BUNDLED["pi"])
    message = [m for m in book.transcript(report.session_id) if m.role == "assistant"][-1]
    assert message.text.encode() in desk.original(report)

    book.redact(report.session_id, message.version)

    left = desk.original(report).splitlines()
    assert left == [
        x for x in BUNDLED["pi"].read_bytes().splitlines() if message.text.encode() not in x
    ]
    assert [it.status for it in desk.run(BUNDLED["pi"])] == ["unchanged"]


def test_a_body_that_another_message_shares_is_reported(book):
    session = session_with(book, user(LONG), user(LONG))
    assert survivors(book.redact(session, 2)) == {session: "blob_shared"}
    assert texts(book, session) == ["", LONG]
    assert survivors(book.redact(session, 3)) == {}


def test_an_erasure_that_is_cut_short_is_finished_by_the_next_process(store, monkeypatch):
    async def killed(*_):
        raise errors.Unavailable

    with Client(timeout_seconds=0) as book, monkeypatch.context() as patch:
        session = session_with(book, user("marmot"))
        child = session_with(book, user("marmot"), parent_id=session)
        patch.setattr(erasures.ErasureWalk, "_copies_of", killed)
        with refused("unavailable"):
            book.erase_session(session)
        [started] = book.read_log(types=["erasure.started"]).events

    with Client() as book:
        wait_until(lambda: book.erasure(started.stream_id).completed_at)
        assert book.erasure(started.stream_id).sessions == 2
        assert texts(book, child) == [""]


@pytest.mark.parametrize("refusal", [errors.StorageFull, errors.Overloaded])
def test_an_erasure_or_a_delete_that_has_begun_does_not_pass_for_refused(refusal, monkeypatch):
    async def refuse(*_):
        raise refusal

    monkeypatch.setattr(erasures.ErasureWalk, "run", refuse)
    monkeypatch.setattr(SessionCommands, "_destroy_key", refuse)
    with Client(timeout_seconds=0) as book:
        session = session_with(book, user("marmot"))
        with refused(refusal.code, begun="erasure"):
            book.erase_session(session)
        with refused(refusal.code, begun="delete"):
            book.delete_session(session)
        assert len(book.read_log(types=["erasure.started", "session.deleted"]).events) == 2


def test_there_is_no_receipt_until_the_index_has_purged(store, monkeypatch):
    with Client() as book:
        session = session_with(book, user("marmot"))
        list(book.search("marmot"))
    with monkeypatch.context() as patch:
        patch.setenv("MINUTEBOOK_WRITE_ONLY", "true")
        patch.setattr(limits, "CATCH_UP_SECONDS", limits.Limit("catch_up_seconds", 0, ""))
        with Client() as book:
            erasure = book.erase_session(session)
            assert (erasure.completed_at, book.get_session(session).erased) == (None, True)
    with Client() as book:
        wait_until(lambda: book.erasure(erasure.id).checkpoint)


def test_a_receipt_is_checked_offline(book, cli, tmp_path):
    session = session_with(book, user("marmot"))
    book.fork_session(session)
    assert "--yes" in cli("sessions", "erase", session, status=1).errors
    [receipt] = cli("sessions", "erase", session[:8], "--yes", "--json").rows
    file, key = tmp_path / "receipt.json", book.checkpoint().public_key

    file.write_text(json.dumps(receipt, indent=2), "utf-8-sig")
    assert "complete and verified" in cli("audit", "verify-receipt", file, "--key", key).output
    for change in ({"survivors": []}, {"sessions": 2}, {"session_id": None}, {"completion": None}):
        file.write_text(json.dumps(receipt | change))
        assert (
            "verification_failed"
            in cli("audit", "verify-receipt", file, "--key", key, status=1).errors
        )


def test_erasing_a_person_leaves_ids_and_facts_and_nobody_elses_loss(tenant):
    admin, ada, bob = tenant.client("root", "admin"), tenant.client("ada"), tenant.client("bob")
    hers = [session_with(ada, user("marmot"), spent(7, "r"), key="k")]
    hers.append(ada.fork_session(hers[0]).id)
    his = session_with(bob, user("marmot"), key="k")
    with refused("permission_denied"):
        bob.erase_person(ada.id)

    erasure = admin.erase_person(ada.id)

    assert (erasure.sessions, erasure.survivors) == (2, [])
    assert {who.subject for who in admin.principals()} == {"root", "bob"}
    assert {token.principal.subject for token in admin.tokens()} == {"root", "bob"}
    assert [row.id for row in admin.sessions(owner="*")] == [his]
    assert [row.input_tokens for row in admin.usage(owner="*")] == [7]
    assert {e.stream_id for e in audit_trail(admin, types=["session.key_destroyed"])} == set(hers)
    assert texts(bob, his) == ["marmot"]
    with refused("unauthenticated"):
        list(ada.watch(from_now=True))
    assert tenant.client("ada").id != ada.id


def test_the_homes_owner_cannot_be_erased(book):
    with refused("invalid_argument"):
        book.erase_person(book.identity().principal.id)
