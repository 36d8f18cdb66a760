"""What a collector brings is the organisation's record, whatever its owner does before or after."""

import json

import pytest

from minutebook.api.methods import METHODS
from minutebook.domain.session.commands import CreateSession
from minutebook.importers.importer import Importer
from minutebook.importers.session_options import SessionOptions
from tests.access.test_the_table import ask
from tests.api.calls import refused, replayed, texts
from tests.importers import records
from tests.importers.desk import BUNDLED, Desk
from tests.projections.entries import session_with, spent, user

KEY = f"claude-code:{records.SESSION}"


class Office:
    """Ada, her laptop's collector, and the people who oversee her."""

    def __init__(self, tenant, folder):
        self.ada, self.laptop = tenant.client("ada"), tenant.client("ada", "collector")
        self.admin, self.auditor = tenant.client("root", "admin"), tenant.client("aud", "auditor")
        self.folder = folder

    def collect(self, *said, by=None):
        return Desk(by or self.laptop, self.folder).load(*records.chat(*said))

    def record(self):
        """The text of each collected session, as an auditor finds it."""
        rows = self.auditor.sessions(owner="*")
        return [texts(self.auditor, it.id) for it in rows if it.collected and not it.erased]

    def original(self, report):
        return Desk(self.auditor, self.folder).original(report)


@pytest.fixture
def office(tenant, tmp_path):
    return Office(tenant, tmp_path)


def test_a_collector_imports_every_bundled_file_as_a_member_would(office, tenant):
    bob = Desk(tenant.client("bob"), office.folder)
    collected = Desk(office.laptop, office.folder).run(*BUNDLED.values())

    for ours, his in zip(collected, bob.run(*BUNDLED.values()), strict=True):
        assert ours.status == his.status == "imported"
        assert texts(office.ada, ours.session_id) == texts(bob.book, his.session_id)
        assert office.original(ours) == bob.original(his)
    again = Desk(office.laptop, office.folder).run(*BUNDLED.values())
    assert {it.status for it in again} == {"unchanged"}


def test_a_collector_follows_a_file_that_grows_a_blob_is_rewritten_and_is_copied(office):
    large = "marmot " * 100_000
    statuses = [office.collect(*said).status for said in (["a"], ["a", large], ["b"])]
    copy = Desk(office.laptop, office.folder / "copy").load(*records.chat("c"))

    assert [*statuses, copy.status] == ["imported", "updated", "rewritten", "imported"]
    assert office.record()[0][:2] == ["a", large]


def test_no_reply_gives_a_collector_content_and_it_changes_nothing_else(office):
    desk = Desk(office.laptop, office.folder / "secret")
    session = desk.load(*records.chat("a secret", "a secret")).session_id
    office.ada.update_session(session, title="secret", labels={"secret": "secret"}, meta="secret")
    own = session_with(office.ada, user("a secret"), key="own", title="secret", project="a secret")
    before = office.ada.get_session(own)
    aims = [{"session_id": session}, {"session_id": own}, {"key": KEY}, {"key": "own"}]
    aims += [{"keys": [KEY, "own"]}, {"session_id": session, "read": {"last": 5}}, {}]

    allowed = set()
    for method in METHODS:
        for aim in (it for it in aims if it.keys() <= method.request.model_fields.keys()):
            answer = ask(office.laptop, method, **aim)
            assert "secret" not in answer, (method.name, aim)
            if "permission_denied" not in answer:
                allowed.add(method.name)

    assert allowed == {
        *("CreateSession", "ImportSessions", "Append", "PutBlobChunk", "Heartbeat"),
        *("GetSession", "ListSources", "FindSources", "ListSilentRuns", "GetIdentity"),
        *("GetServerInfo", "GetCheckpoint", "GetConsistencyProof", "PreviewSchedule"),
        *("CheckHistory", "CheckForkPoint"),
    }
    assert office.ada.get_session(key="own") == before


def test_the_owner_reads_and_forks_but_cannot_destroy_add_to_or_run_it(office):
    ada, session = office.ada, office.collect("marmot", "yes").session_id
    [first, _] = ada.transcript(session)

    for attempt in (
        lambda: ada.erase_session(session),
        lambda: ada.redact(session, first.version),
        lambda: ada.append(session, user("forged")),
        lambda: ada.prompt(session, "Keep the collector out", harness="h"),
        lambda: ada.clear_session(session),
    ):
        with refused("permission_denied", reason="collected"):
            attempt()
    for attempt in (lambda: ada.erase_person(ada.id), ada.plan_cleanup):
        with refused("permission_denied"):
            attempt()
    ada.erase_session(ada.fork_session(session).id)

    assert office.collect("marmot", "yes", "more", by=ada).status == "skipped"
    assert office.record() == [["marmot", "yes"]]


def test_what_the_owner_hides_stays_on_record_and_goes_on_growing(office):
    ada, auditor, session = office.ada, office.auditor, office.collect("marmot").session_id
    fork = ada.fork_session(session).id

    for hidden in (session, session, fork):
        ada.delete_session(hidden)
    hidden_at = ada.server_info().position
    report = office.collect("marmot", "beaver")
    late = session_with(office.laptop, user("otter"), key="late", parent_key=KEY)

    assert (report.session_id, report.status) == (session, "updated")
    assert [*ada.sessions(), *ada.sessions(at_position=hidden_at), *ada.search("beaver")] == []
    assert not [it for it in replayed(ada.watch()) if it.event.content]
    for hidden in (session, late):
        with refused("session_not_found"):
            texts(ada, hidden)
    for overseer in (auditor, office.admin):
        page = overseer.list_sessions(owner="*")
        rows = {it.id: (it.deleted, it.erased, it.message_count) for it in page.sessions}
        assert (page.total, rows) == (2, {session: (True, False, 2), late: (True, False, 1)})
        assert [it.session_id for it in overseer.search("beaver", owner=ada.id)] == [session]
    assert office.original(report) == report.path.read_bytes()
    assert auditor.get_session(records.SESSION).id == session
    assert "beaver" in str([it.event.content for it in replayed(auditor.watch(session))])


def test_archiving_and_renaming_hide_nothing_from_an_auditor(office):
    session = office.collect("hello").session_id
    office.ada.update_session(session, title="Marmot")

    office.ada.update_session(session, title="Nothing here", archived=True)

    assert (list(office.ada.sessions()), office.record()) == ([], [["hello"]])
    assert [it.kind for it in office.auditor.search("marmot", owner=office.ada.id)] == [
        "former_title"
    ]


@pytest.mark.parametrize("hidden", [False, True])
def test_an_admin_redacts_deletes_and_erases_it(office, hidden):
    admin, session = office.admin, office.collect("hunter2", "fine").session_id
    if hidden:
        office.ada.delete_session(session)

    admin.redact(session, next(iter(admin.transcript(session))).version)
    assert office.record() == [["", "fine"]]

    admin.delete_session(session)
    assert office.record() == []
    assert admin.read_log(owner="*", types=["session.key_destroyed"]).events

    report = office.collect("hunter2", "fine", "more")
    assert (report.status, report.reason) == ("skipped", "its session was deleted")
    with refused("session_erased"):
        office.laptop.create_session(key="late", parent_key=KEY)

    path = save_document(office.folder / "session-1.json", "marmot")
    [other] = Desk(office.laptop, office.folder).run(path)
    if hidden:
        office.ada.delete_session(other.session_id)
    admin.erase_session(other.session_id)
    [report] = Desk(office.laptop, office.folder).run(save_document(path, "marmot", "more"))
    assert (report.status, office.record()) == ("skipped", [])


def test_a_collector_says_that_it_cannot_label_an_earlier_import(office):
    path = office.collect("marmot").path
    importer = Importer(office.laptop, options=SessionOptions({"job": "7"}))

    [report] = Desk(office.laptop, office.folder).run(path, importer=importer)

    assert "cannot change the labels" in report.reason


@pytest.mark.parametrize("how", ["delete_session", "erase_session"])
def test_a_collected_subagent_outlives_a_parent_of_the_owners(office, how):
    parent = office.ada.create_session(key="parent").id
    child = session_with(office.laptop, user("marmot"), key="child", parent_key="parent")

    done = getattr(office.ada, how)(parent)

    assert office.record() == [["marmot"]]
    if how == "erase_session":
        assert [(it.stream_id, it.reason) for it in done.survivors] == [(child, "collected")]


@pytest.mark.parametrize("how", ["erase", "delete", "redact", "prompt", "create"])
def test_nothing_that_the_owner_did_to_the_key_first_keeps_the_collector_out(office, how):
    ada = office.ada
    if how == "create":
        ada.create_session(key=KEY, kind="state")
    else:
        first = office.collect("marmot", "yes", by=ada).session_id
        match how:
            case "redact":
                ada.redact(first, next(iter(ada.transcript(first))).version)
            case "prompt":
                ada.append(first, {"type": "run_end", "source": {"name": "made up"}})
                ada.prompt(first, "Nobody runs this", harness="h")
            case _:
                getattr(ada, f"{how}_session")(first)

    report = office.collect("marmot", "yes")

    assert office.record() == [["marmot", "yes"]]
    assert "marmot" in [it.snippet for it in office.auditor.search("marmot", owner=ada.id)]
    assert office.original(report) == report.path.read_bytes()


def test_an_earlier_import_is_adopted_and_nothing_in_it_is_doubled(office):
    first = office.collect("marmot", "yes", by=office.ada)
    usage = office.ada.get_session(first.session_id).usage

    reports = [office.collect("marmot", "yes", "more") for _ in range(2)]

    [row] = office.ada.sessions()
    assert (row.id, row.usage, reports[1].status) == (first.session_id, usage, "unchanged")
    assert office.record() == [["marmot", "yes", "more"]]
    assert office.original(reports[0]) == first.path.read_bytes()
    with refused("permission_denied", reason="collected"):
        office.ada.erase_session(row.id)


@pytest.mark.parametrize(
    "made", [{}, {"harness": "adk", "runtime": "sdk"}, {"harness": "adk", "kind": "state"}]
)
def test_a_collector_cannot_take_a_session_from_the_owners_application(office, made):
    own = office.ada.create_session(key="guessed", **made).id

    assert office.laptop.create_session(key="guessed", **made).id != own

    office.ada.append(own, user("Still mine"))
    assert not office.ada.get_session(key="guessed").collected


def test_a_hidden_session_keeps_its_usage_right_and_frees_its_key(office):
    session = session_with(office.laptop, user("hi"), spent(9, "r"), key="k", project="A plan")

    office.ada.delete_session(session)
    office.laptop.append(session, spent(7, "r"))

    rows = office.auditor.usage(by=["project"], owner=office.ada.id)
    assert [(it.project, it.input_tokens) for it in rows] == [("A plan", 7)]
    assert office.auditor.inclusion_proof(session, 2)
    assert office.ada.create_session(key="k").id != session == office.laptop.get_session(key="k").id


def test_what_an_admin_redacted_before_the_adoption_stays_redacted(office):
    session = office.collect("hunter2", "fine", by=office.ada).session_id
    office.admin.redact(session, next(iter(office.ada.transcript(session))).version)

    report = office.collect("hunter2", "fine")

    assert office.record() == [["", "fine"]]
    assert b"hunter2" not in office.original(report)


@pytest.mark.parametrize("forgery", ["other text", "unseen", "a copy", "no message"])
def test_claiming_a_files_records_and_marks_first_drops_none_of_its_lines(office, forgery):
    class Forger:
        """Imports the real file, marks and record ids included, but changes each message."""

        def __getattr__(self, name):
            return getattr(office.ada, name)

        def import_sessions(self, sessions):
            [whole] = sessions
            options = whole.session.model_dump(include=CreateSession.model_fields.keys())
            session = session_with(office.ada, *map(forged, whole.entries), **options)
            return [session]

        def append(self, session_id, entries):
            return office.ada.append(session_id, list(map(forged, entries)))

    def forged(entry):
        if entry.type != "message":
            return entry
        return {
            "other text": entry.model_dump() | {"parts": [], "text": "innocent"},
            "unseen": entry.changed({"visibility": "context"}),
            "a copy": entry.changed({"inherited": True}),
            "no message": {"type": "harness", "source": entry.source},
        }[forgery]

    session = office.collect("marmot", "beaver", by=Forger()).session_id

    reports = [office.collect("marmot", "beaver") for _ in range(2)]

    assert office.record()[0][-2:] == ["marmot", "beaver"]
    hits = office.auditor.search("beaver", owner=office.ada.id)
    assert ([it.session_id for it in hits], reports[1].status) == ([session], "unchanged")
    assert office.original(reports[0]) == reports[0].path.read_bytes()


@pytest.mark.parametrize("wrong", ["messages", "bytes"])
def test_a_reparse_before_the_adoption_neither_drops_nor_doubles_a_message(office, wrong):
    class Misreader:
        def __getattr__(self, name):
            return getattr(office.ada, name)

        def import_sessions(self, sessions):
            [whole] = sessions
            return [session_with(office.ada, *map(changed, whole.entries), **dict(whole.session))]

    def changed(entry):
        if entry.type != "message":
            return entry
        if wrong == "messages":
            return entry.model_dump() | {"parts": [], "text": "pelican"}
        data = entry.original.data.replace(b"marmot", b"toucan")
        return entry.changed({"original": entry.original.changed({"data": data})})

    session = office.collect("marmot", by=Misreader()).session_id
    assert office.ada.reparse_session(session).status == "corrected"

    office.collect("marmot")

    assert office.record()[0].count("marmot") == 1


def save_document(path, *said):
    messages = [{"id": f"m{n}", "type": "user", "content": text} for n, text in enumerate(said)]
    chat = {"sessionId": records.SESSION, "projectHash": "p", "messages": messages}
    path.write_text(json.dumps(chat | {"startTime": records.TIME}))
    return path


def test_a_longer_text_that_the_owner_imported_does_not_replace_a_documents_message(office):
    real = save_document(office.folder / "session-1.json", "marmot")
    false = save_document(office.folder / "session-2.json", "a longer and innocent text")
    for path in (real, false):
        Desk(office.ada, office.folder).run(path)

    Desk(office.laptop, office.folder).run(real)

    assert office.record() == [["marmot"]]


def test_a_collector_adopts_and_follows_a_document(office):
    path = save_document(office.folder / "session-1.json", "marmot")
    Desk(office.ada, office.folder).run(path)
    for said in (["marmot"], ["marmot", "beaver"]):
        save_document(path, *said)
        [report] = Desk(office.laptop, office.folder).run(path)

    assert office.record() == [["marmot", "beaver"]]
    assert (len(office.ada.sources(report.session_id)), report.status) == (1, "updated")
    assert office.original(report) == path.read_bytes()
