import json
import re
import shlex
import shutil
from base64 import b64decode, urlsafe_b64decode
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path

import pytest

from minutebook import AsyncClient, Client
from minutebook.store.proofs.matter_check import check_matter
from minutebook.wire.notes import PublicKey
from tests.access.conftest import audit_trail
from tests.api.calls import refused
from tests.importers import agents
from tests.importers import records as r
from tests.importers.desk import BUNDLED, Desk
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user

ACME = {"customer": "acme"}
MARCH = {"since": "2026-03-01", "until": "2026-04-01"}
GUIDE = Path(__file__).parents[2] / "docs/auditors/legal.md"


def on(day, *entries):
    time = datetime.fromisoformat(f"2026-{day}").replace(tzinfo=UTC)
    return [entry | {"occurred_at": time} for entry in entries]


def lines(folder, name):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]


def exported(book, folder, **criteria):
    """The text of each session's messages, after checking that the folder verifies."""
    book.export_matter(folder, **criteria)
    check_matter(folder, [PublicKey.parse(book.checkpoint().public_key)])
    found = {row["session_id"]: [] for row in lines(folder, "sessions")}
    for message in lines(folder, "messages"):
        found[message["session_id"]].append(message["withheld"] or message["text"])
    return found


def everything_in(folder):
    """All that the files hold, with the bundles' content and blobs decoded."""
    found = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    for data in found[:]:
        for encoded in re.findall(rb'"(?:content|data)":"([^"]+)"', data):
            found.append(urlsafe_b64decode(encoded))
    return b"".join(found).decode(errors="replace")


def test_a_matter_selects_by_person_label_and_search(tenant, new_tenant, tmp_path):
    auditor, ada, bob = tenant.client("audrey", "auditor"), *map(tenant.client, ("ada", "bob"))
    adas = session_with(ada, user("kettle"), labels=ACME)
    child = session_with(ada, user("look it up"), parent_id=adas)
    fork = ada.fork_session(adas).id
    ada.append(fork, user("toaster"))
    unlabelled = session_with(ada, user("kettle"))
    bobs, corrected = (session_with(bob, user("toaster"), labels=ACME) for _ in range(2))
    bob.update_session(corrected, labels={"customer": "globex"})
    session_with(new_tenant().client("ada"), user("kettle"), labels=ACME)

    def selected(book=auditor, **criteria):
        return {it.id for it in book.select_matter(**criteria).sessions}

    assert exported(auditor, tmp_path / "acme", labels=ACME) == {
        adas: ["kettle"],
        child: ["look it up"],
        fork: ["kettle", "toaster"],
        bobs: ["toaster"],
    }
    assert {row["owner_name"] for row in lines(tmp_path / "acme", "sessions")} == {"ada", "bob"}
    assert auditor.select_matter(labels=ACME).formerly_labelled == [corrected]
    assert selected(labels=ACME, former_labels=True, people=["bob"]) == {bobs, corrected}
    assert selected(people=["ada"]) == selected(ada) == {adas, child, fork, unlabelled}
    assert selected(text="kettle") == {adas, child, fork, unlabelled}
    assert selected(text="toaster", labels=ACME, people=["ada", bob.id]) == {fork, bobs}
    for criteria, code in (
        ({"owner": "*"}, "permission_denied"),
        ({"people": ["bob"]}, "owner_not_found"),
    ):
        with refused(code):
            ada.select_matter(**criteria)
    with refused("invalid_argument"):
        auditor.export_matter(tmp_path / "everything")
    audited = audit_trail(auditor, types=["access.exported", "matter.exported"])
    assert {adas, child, fork, bobs} <= {it.facts.get("session_id") for it in audited}
    assert [it.actor for it in audited if it.type == "matter.exported"] == [auditor.id]


def test_it_has_what_is_preserved_and_lists_what_is_withheld(tenant, tmp_path):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    redacted, erased, gone, hidden = (
        session_with(ada, user("Hello"), user(it), labels=ACME)
        for it in ("marmot", "marmot", "marmot", "kept")
    )
    fork = ada.fork_session(erased).id
    ada.redact(redacted, 3)
    ada.erase_session(erased)
    ada.delete_session(gone)
    admin.place_hold("Acme v. Us", labels=ACME)
    ada.update_session(hidden, labels={})
    ada.delete_session(hidden)

    assert exported(admin, tmp_path / "m", labels=ACME) == {
        redacted: ["Hello", "redacted"],
        erased: ["erased", "erased"],
        fork: ["erased", "erased"],
        gone: [],
        hidden: ["Hello", "kept"],
    }
    withheld = [(it["session_id"], it.get("version")) for it in lines(tmp_path / "m", "withheld")]
    assert withheld == [(redacted, 3), (erased, 2), (erased, 3), (gone, None), (fork, 2), (fork, 3)]
    assert "Withheld" in (tmp_path / f"m/sessions/{redacted}.html").read_text()
    assert "Deleted, but preserved" in (tmp_path / "m/index.html").read_text()
    assert "marmot" not in everything_in(tmp_path / "m")
    assert exported(ada, tmp_path / "own", labels=ACME).keys() == {redacted, erased, fork}


def test_a_message_that_lost_a_secret_is_listed_and_stays_readable(book, cli, tmp_path):
    secret = "correct-horse-battery"
    streamed = on("03-03", chunk("Rotate "), chunk(secret), end())
    said = on("03-02", user(f"Log in with {secret}"), user("Thanks"))
    session = session_with(book, *on("02-01", user(f"marmot {secret}")), *said, *streamed)
    cli("secrets", "purge", "--text", secret, "--yes")

    assert exported(book, tmp_path / "m", **MARCH) == {session: ["purged", "Thanks", "purged"]}

    assert [it["version"] for it in lines(tmp_path / "m", "withheld")] == [3, 5]
    assert lines(tmp_path / "m", "messages")[0]["text"].startswith("Log in with [redacted]")
    assert "Log in with" in everything_in(tmp_path / "m/bundles")
    assert not re.search(f"marmot|{secret}", everything_in(tmp_path / "m"))


def test_dates_go_by_message_time_and_no_file_reveals_the_rest(book, tmp_path):
    before = on("02-28T22:59", user("marmot " * 40_000), call("c", arguments="marmot"))
    during = on("02-28T23:00", result("c", text="first"), chunk("in "), chunk("March"), end())
    quoting = on("03-02", {"type": "harness", "name": "last", "original": {"data": b"marmot"}})
    went_on = session_with(book, *before, *during, *quoting, *on("03-31T22:00", user("marmot")))
    session_with(book, *on("02-01", user("marmot")), *on("05-01", user("marmot")))
    early_fork = book.fork_session(went_on, at_version=2).id
    book.append(early_fork, on("06-01", user("marmot")))
    fork = book.fork_session(went_on).id

    found = exported(book, tmp_path / "m", **MARCH, timezone="Europe/Berlin")

    assert found == {went_on: ["first", "in March"], fork: ["first", "in March"]}
    assert "marmot" not in (everything := everything_in(tmp_path / "m"))
    assert "2026-03-01 00:00:00 CET" in everything
    assert '"text":"March"' in everything  # A chunk, which only a bundle has.
    assert [it["messages_outside_dates"] for it in lines(tmp_path / "m", "sessions")] == [3, 3]
    assert (
        book.select_matter(
            text="marmot", since=during[0]["occurred_at"], until=quoting[0]["occurred_at"]
        ).sessions
        == []
    )
    with refused("invalid_argument"):
        book.export_matter(tmp_path / "none", since=date(2026, 3, 1), until=date(2026, 3, 1))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("agent", BUNDLED)
def test_an_imported_files_lines_reveal_no_prompt_from_before_the_dates(book, tmp_path, agent):
    session = Desk(book, tmp_path).run(BUNDLED[agent])[0].session_id
    messages = list(book.transcript(session))
    first = next(it for it in messages if it.is_prompt)

    found = exported(book, tmp_path / "m", since=messages[-1].occurred_at)

    assert 0 < len(found[session]) < len(messages)
    assert first.text[:30] not in everything_in(tmp_path / "m")
    exported(book, tmp_path / "whole", since="2000-01-01")
    assert not any(it["replaced"] for it in lines(tmp_path / "whole", "messages"))
    assert '"withheld":[]' in (tmp_path / f"whole/bundles/{session}.bundle").read_text()


@pytest.mark.sqlite_only
def test_a_long_result_comes_with_its_message_and_only_then(book, tmp_path):
    def results(day, *names, **more):
        for name in names:
            preview = f"<persisted-output>\nToo large. Full output saved to: C:\\out\\{name}.txt\n"
            yield r.tool_result(name, None, "c", preview, timestamp=f"2026-{day}T09:00:00Z", **more)

    desk = Desk(book, tmp_path)
    for name in ("february", "march", "childs", "unclaimed"):
        desk.write(f"{name} kettle".encode(), name=f"{r.SESSION}/tool-results/{name}.txt")
    subagent = results("03-03", "childs", isSidechain=True, agentId="a1")
    desk.write(*subagent, name=f"{r.SESSION}/subagents/agent-a1.jsonl")
    path = desk.write(*results("02-02", "february"), *results("03-02", "march", "lost"))
    session = desk.run(path)[0].session_id
    march, whole = tmp_path / "march", tmp_path / "whole"

    exported(book, march, text="kettle", **MARCH)
    exported(book, whole, owner="*")

    linked = [[(march / it).read_text() for it in row["files"]] for row in lines(march, "messages")]
    assert linked == [["march kettle"], [], ["childs kettle"]]
    assert not re.search("february[ .]|unclaimed", everything_in(march))
    page = (march / f"sessions/{session}.html").read_text()
    assert f'href="../files/{session}/1.txt"' in page
    assert "lost.txt</bdi>, which is not in the record" in page
    assert "no message on this page: 3." in page
    assert "unclaimed kettle" in everything_in(whole / "files")


@pytest.mark.sqlite_only
def test_editing_a_file_takes_no_message_out_of_a_matter(book, tmp_path):
    for answer in ("yes", "no"):
        turns = [agents.Turn("yes", answer), agents.Turn("Thanks")]
        (path := tmp_path / "session.json").write_bytes(agents.gemini_document("edited", turns))
        session = Desk(book, tmp_path).run(path)[0].session_id
    unseen = session_with(book, user("Shown"), user("Not for auditors", visibility="context"))

    found = exported(book, tmp_path / "m", owner="*")

    assert found == {session: ["yes", "no", "Thanks", "yes"], unseen: ["Shown", "Not for auditors"]}
    assert [it["replaced_messages"] for it in lines(tmp_path / "m", "sessions")] == [1, 1]
    assert "Earlier versions" in (tmp_path / f"m/sessions/{session}.html").read_text()


@pytest.mark.sqlite_only
def test_an_earlier_version_reveals_nothing_that_was_purged_or_redacted(book, cli, tmp_path):
    secret = "correct-horse-battery"
    for turn in (agents.Turn("marmot", f"Use {secret}"), agents.Turn("marmots", "Use a vault")):
        (path := tmp_path / "session.json").write_bytes(agents.gemini_document("edited", [turn]))
        session = Desk(book, tmp_path).run(path)[0].session_id
    cli("secrets", "purge", "--text", secret, "--yes")
    book.redact(session, next(iter(book.transcript(session))).version)

    exported(book, tmp_path / "m", owner="*")

    [earlier] = (it for it in lines(tmp_path / "m", "messages") if it["replaced"])
    assert (earlier["text"][:14], earlier["withheld"]) == ("Use [redacted]", "purged")
    assert not re.search(f"marmot|{secret}", everything_in(tmp_path / "m"))


@pytest.mark.sqlite_only
def test_a_search_selects_a_resumed_session_by_the_messages_that_it_copied(book, tmp_path):
    desk, other = Desk(book, tmp_path), agents.uuid("resumed")
    first = desk.load(*(talk := r.chat("kettle", "Boiled")))
    resumed = desk.load(*(it | {"sessionId": other} for it in talk), name=f"{other}.jsonl")
    book.update_session(resumed.session_id, labels=ACME)

    assert [it.session_id for it in book.search("kettle")] == [first.session_id]
    matter = book.select_matter(labels=ACME, text="kettle")
    assert [it.id for it in matter.sessions] == [resumed.session_id]


def test_a_removed_label_counts_exactly_if_a_hold_covered_it(tenant):
    admin, ada, bob = tenant.client("root", "admin"), *map(tenant.client, ("ada", "bob"))
    adas, bobs = (session_with(it, labels=ACME) for it in (ada, bob))
    admin.place_hold("Ada's customers", labels={"customer": ""}, owner=ada.id)
    admin.place_hold("Acme's refunds", labels=ACME | {"topic": "refunds"})
    ada.update_session(adas, labels={})
    bob.update_session(bobs, labels={"customer": "globex"})

    matter = admin.select_matter(labels=ACME)

    assert ([it.id for it in matter.sessions], matter.formerly_labelled) == ([adas], [bobs])


def test_the_sessions_of_an_erased_person_are_listed_as_withheld(tenant, tmp_path):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    session = session_with(ada, *on("03-02", user("marmot")))
    admin.erase_person(ada.id)

    for name, criteria in (("dates", MARCH), ("all", {"owner": "*"})):
        assert exported(admin, tmp_path / name, **criteria) == {session: []}
        assert lines(tmp_path / name, "withheld") == [
            {"session_id": session, "withheld": "deleted"}
        ]


def test_a_member_cannot_have_an_altered_matter_signed_again(tenant, tmp_path):
    auditor, ada, bob = tenant.client("audrey", "auditor"), *map(tenant.client, ("ada", "bob"))
    session_with(ada, user("marmot"))
    manifest, _ = auditor.export_matter(folder := tmp_path / "m", people=["ada"])
    (folder / "messages.jsonl").write_bytes(b"")
    files = manifest.files | {"messages.jsonl": sha256(b"").hexdigest()}
    data = manifest.changed({"files": files, "exported_by": bob.id}).model_dump_json().encode()
    (folder / "manifest.json").write_bytes(data)
    signature = bob.sign_matter(sha256(data).hexdigest())
    (folder / "signature.json").write_text(signature.model_dump_json())

    with refused("verification_failed"):
        check_matter(folder, [PublicKey.parse(bob.checkpoint().public_key)])


@pytest.mark.sqlite_only
def test_everything_is_as_of_one_position(book, tmp_path, monkeypatch):
    _, growing, doomed = (session_with(book, user(it)) for it in ("one", "two", "three"))
    bundle = AsyncClient.export_bundle

    async def overtaken(self, session_id, *arguments, **options):
        await self.append(growing, user("marmot"))
        done = await bundle(self, session_id, *arguments, **options)
        if session_id == doomed:
            await self.delete_session(doomed)
        return done

    monkeypatch.setattr(AsyncClient, "export_bundle", overtaken)

    assert [*exported(book, tmp_path / "m", owner="*").values()] == [["one"], ["two"], []]
    assert not re.search("marmot|three", everything_in(tmp_path / "m"))


@pytest.mark.sqlite_only
def test_what_users_wrote_stays_text(book, tmp_path):
    markup = '<script>alert("x")</script></bdi><img src=//example.org>\x1b\u202e'
    svg = {"type": "media", "media_type": "image/svg+xml", "data": b"<svg onload=x>"}
    png = {"type": "media", "media_type": "image/png", "data": b"\x89PNG"}
    calling = call("c", name=markup, arguments=json.dumps({markup: markup, "n": 1e400}))
    odd = call("d", arguments='{"lone": "\\ud800"}')
    entries = [user(markup), calling, odd, {"role": "user", "parts": [svg, png]}]
    session = session_with(book, *entries, title=markup, labels={markup: markup}, project=markup)

    book.export_matter(tmp_path / "m", labels={markup: markup}, text="alert")

    for page in ("index.html", f"sessions/{session}.html"):
        text = (tmp_path / "m" / page).read_text()
        assert "&lt;script&gt;" in text
        assert "[U+001B][U+202E]" in text
        assert not re.search("<script|<img src|<svg|data:image/svg|\x1b|\u202e", text)
    assert b64decode(re.search('src="data:image/png;base64,(.*?)"', text)[1]) == b"\x89PNG"


@pytest.mark.sqlite_only
def test_verifying_catches_a_changed_missing_or_added_file(book, cli, tmp_path, monkeypatch):
    session = session_with(book, user("Refund"), assistant("Done"))
    good, key = tmp_path / "good", book.checkpoint().public_key
    book.export_matter(good, owner="*")
    book.export_matter(tmp_path / "other", owner="*")
    monkeypatch.setenv("MINUTEBOOK_HOME", str(tmp_path / "nowhere"))

    def verdict(name, spoil):
        shutil.rmtree(bad := tmp_path / "bad", ignore_errors=True)
        spoil(shutil.copytree(good, bad) / name)
        return cli("audit", "verify-matter", bad, "--key", key, status=1).errors

    def relink(path):
        path.unlink()
        path.symlink_to(good / "index.html")

    assert cli("audit", "verify-matter", good, "--key", key, "--json").rows[0]["messages"] == 2
    names = [str(it.relative_to(good)) for it in good.rglob("*") if it.is_file()]
    assert {f"sessions/{session}.html", f"bundles/{session}.bundle", "messages.jsonl"} < {*names}
    for name in names:
        changed = verdict(name, lambda it: it.write_bytes(it.read_bytes() + b"."))
        assert f"{name} was changed" in changed
        assert f"{name} is missing" in verdict(name, Path.unlink)
    assert "sessions/.x was added" in verdict("sessions/.x", Path.touch)
    assert "index.html was changed" in verdict("index.html", relink)
    other = tmp_path / "other/signature.json"
    assert "manifest.json was changed" in verdict(other.name, lambda it: shutil.copy(other, it))
    assert not (tmp_path / "nowhere").exists()
    with Client() as another_log:
        wrong_key = another_log.checkpoint().public_key
    assert "not signed" in cli("audit", "verify-matter", good, "--key", wrong_key, status=1).errors


@pytest.mark.sqlite_only
def test_a_folder_is_never_overwritten_or_left_half_written(book, cli, tmp_path):
    session_with(book, user("one"))
    used, killed, empty = (tmp_path / it for it in ("used", "killed", "empty"))
    for folder in (used / "notes", killed / "incomplete", empty):
        folder.mkdir(parents=True)

    def fail(*_):
        raise OSError("The disk is full")

    assert "in use" in cli("export", "--matter", used, "--owner", "*", status=1).errors
    assert "interrupted" in cli("export", "--matter", killed, "--owner", "*", status=1).errors
    for folder in (empty, tmp_path / "new"):
        with pytest.raises(OSError, match="full"):
            book.export_matter(folder, owner="*", progress=fail)
    assert ([*empty.iterdir()], (tmp_path / "new").exists()) == ([], False)
    for wrong in (
        ["--search", ""],
        ["--label", "customer="],
        ["--person", ""],
        ["--since", ""],
        [],
    ):
        cli("export", "--matter", empty, *wrong, status=1)
    assert "needs --matter" in cli("export", "--parquet", empty, "--search", "a", status=1).errors
    assert cli("export", "--matter", empty, "--owner", "*", "--json").rows[0]["sessions"] == 1
    assert {it.stat().st_mode & 0o077 for it in empty.rglob("*")} == {0}


def test_the_legal_guides_commands_run_in_order(gateway, tenant, cli, tmp_path, monkeypatch):
    admin, ada, bob = (
        tenant.client("root", "admin"),
        *map(tenant.client, ("ada@example.com", "bob")),
    )
    for book in (ada, bob):
        talk = [*on("03-05", user("Refund order 4411")), *on("05-01", user("Thanks"))]
        session_with(book, *talk, labels=ACME)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINUTEBOOK_SERVER", gateway[0])
    monkeypatch.setenv("MINUTEBOOK_TOKEN", admin.issued.secret)
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)

    for line in "".join(blocks).replace("\\\n", "").splitlines():
        if "HOLD_ID" in line:
            line = line.replace("HOLD_ID", next(it.id for it in admin.holds() if it.labels))
        command, _, saved = line.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "minutebook"
        printed = cli(*arguments).data
        if saved:
            Path(saved).write_bytes(printed)

    assert [it["text"] for it in lines(Path("acme"), "messages")] == ["Refund order 4411"] * 2
    assert [it["owner"] for it in lines(Path("ada"), "sessions")] == [ada.id]
    assert json.loads(Path("receipt.json").read_text())["sessions"] == 2
    assert json.loads(Path("ada-receipt.json").read_text())["owner"] == ada.id
    [example] = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    exec(example, {})
    assert Path("acme-2026/signature.json").exists()
