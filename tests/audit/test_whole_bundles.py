"""A bundle holds its subagents, and nobody who passes it on can take anything out unnoticed."""

import asyncio
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from minutebook import Client
from minutebook.api.audit import BEGIN_BUNDLE, GET_EVIDENCE
from minutebook.client.handwritten.audit import AuditCalls
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from minutebook.store.log.event_log import Log
from tests.access.conftest import audit_trail, gateway, new_tenant, operator, tenant  # noqa: F401
from tests.anchors.witnesses import witnesses  # noqa: F401
from tests.api.calls import refused
from tests.audit.test_bundles import check, decoded, lines_of, save, secrets_of
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.projections.entries import assistant, call, result, session_with, user

sqlite_only = pytest.mark.sqlite_only


@pytest.fixture(autouse=True)
def _no_read_models():
    """Erasures and matters wait for the read models, so this module keeps them."""


class Family(NamedTuple):
    root: str
    child: str
    grandchild: str
    sibling: str


def family_of(book):
    """The grandchild is recorded before its parent, which it can only name by key."""
    root = session_with(book, user("Refund"), call("c1", arguments="Ask the stoat"), result("c1"))
    grandchild = session_with(book, user("The weasel"), parent_key="child")
    said = user("Ask the stoat"), assistant("The stoat agrees")
    child = session_with(book, *said, key="child", parent_id=root, spawn_call_id="c1")
    sibling = session_with(book, user("The otter"), parent_id=root)
    return Family(root, child, grandchild, sibling)


@pytest.fixture
def family(book):
    return family_of(book)


@pytest.fixture
def exported(book, cli, tmp_path):
    """Exports a bundle to `exported.path`, and returns what the verifier says of it."""

    def exported(session, by=book, **options):
        exported.path.unlink(missing_ok=True)
        by.export_bundle(session, exported.path, **options)
        return check(cli, exported.path, by.checkpoint().public_key).rows[0]

    exported.path = tmp_path / "bundle"
    return exported


def restated(lines, change):
    """Makes the statement's text agree with a change to the lines, as a forger would."""
    statement = json.loads(urlsafe_b64decode(lines[1]["statement"]["text"]))
    change(statement["streams"])
    lines[1]["statement"]["text"] = urlsafe_b64encode(json.dumps(statement).encode()).decode()


def start_of(lines, session):
    return [it.get("stream", {}).get("stream_id") for it in lines].index(session)


def test_a_bundle_holds_its_subagents_at_any_depth(book, family, exported):
    book.fork_session(family.child)

    report = exported(family.root)

    assert report["subagents"] == [family.child, family.grandchild, family.sibling]
    assert (report["whole"], report["events"], report["left_out"]) == (True, 11, {})
    assert b"The weasel" in decoded(exported.path)
    assert exported(family.child)["subagents"] == [family.grandchild]


@sqlite_only
def test_a_fork_holds_the_subagents_that_it_inherits_and_nothing_from_after_it(
    book, family, exported
):
    fork = book.fork_session(book.fork_session(family.root).id).id
    book.append(family.sibling, user("The marmot"))
    session_with(book, user("The marmot"), parent_id=family.root)

    report = exported(fork)

    assert report["subagents"] == [family.child, family.grandchild]
    assert (report["whole"], report["left_out"]) == (False, {family.sibling: "after_fork"})
    assert [it for it in (b"weasel", b"marmot") if it in decoded(exported.path)] == [b"weasel"]
    exported(fork, withhold=[f"{family.root}@3"])
    assert b"stoat" not in decoded(exported.path)
    early = exported(book.fork_session(family.root, at_version=2).id)
    assert (early["whole"], early["subagents"]) == (True, [])


def forgeries(family, earlier):
    """Ways to take something out, with what the verifier says. `earlier` is a true statement."""

    def cut(session, *, restating=False):
        def forge(lines):
            stream = lines[at := start_of(lines, session)]["stream"]
            del lines[at + stream["version"]]
            stream["version"] -= 1
            if restating:
                restated(lines, lambda streams: streams[0].update(version=stream["version"]))

        return forge

    def drop(session):
        def forge(lines):
            at = start_of(lines, session)
            del lines[at : at + lines[at]["stream"]["version"] + 1]

        return forge

    def withhold(lines):
        lines[2]["stream"]["withheld"] = [4]
        lines[6]["event"].update(content=None, salt=None)

    def as_format_1(lines):
        lines[0]["bundle"]["format"] = 1
        del lines[1], lines[start_of(lines, family.child) :]
        lines[1]["stream"]["key"] = urlsafe_b64encode(secrets_of(family.root)[0]).decode()

    return [
        (cut(family.root), "ends at version 3, and the signed statement says 4"),
        (cut(family.grandchild), "ends at version 1, and the signed statement says 2"),
        (cut(family.root, restating=True), "not the one that was signed"),
        (drop(family.grandchild), f"the session {family.grandchild} is missing"),
        (drop(family.sibling), f"the session {family.sibling} is missing"),
        (lambda it: (drop(family.sibling)(it), restated(it, list.pop)), "not the one that was"),
        (lambda it: it.pop(1), "the signed statement of what the bundle holds is missing"),
        (lambda it: it[1]["statement"].update(event=it[3]["event"]), "does not sign a statement"),
        (lambda it: it[1].update(earlier), "the checkpoint does not include this event"),
        (lambda it: it[0]["bundle"].update(session_id=family.child), "about another session"),
        (withhold, "not those of the signed statement"),
        (as_format_1, "claims format 1"),
    ]


@sqlite_only
def test_whoever_passes_a_bundle_on_cannot_take_anything_out(book, cli, family, exported):
    exported(family.root, at_version=3)
    earlier = lines_of(exported.path)[1]
    exported(family.root)

    for forge, problem in forgeries(family, earlier):
        forge(lines := lines_of(exported.path))
        save(forged := exported.path.with_name("forged"), lines)

        [report] = check(cli, forged, book.checkpoint().public_key, status=1).rows

        assert problem in report["problem"]


@sqlite_only
def test_an_erased_sessions_bundle_needs_no_key_but_cannot_pass_as_format_1(book, cli, exported):
    book.erase_session(session := session_with(book, user("One"), user("Two")))
    exported(session)
    opening, _, stream, created, *_ = lines_of(exported.path)
    opening["bundle"]["format"], stream["stream"]["version"] = 1, 1
    save(exported.path, [opening, stream, created])

    ran = check(cli, exported.path, book.checkpoint().public_key, status=1)

    assert "claims format 1" in ran.errors


@sqlite_only
def test_a_bundle_that_its_exporter_limited_says_so(book, cli, family, exported, tmp_path):
    listed = dict.fromkeys([family.child, family.sibling], "not_asked")
    key = book.checkpoint().public_key

    early = exported(family.root, at_version=2)
    assert (early["whole"], early["later_versions"], early["left_out"]) == (False, 2, listed)
    assert (
        "had 2 later versions" in cli("audit", "verify-bundle", exported.path, "--key", key).output
    )

    made = cli("audit", "bundle", family.root, "--no-subagents", "-o", path := tmp_path / "alone")
    [alone] = check(cli, path, key).rows
    assert (alone["whole"], alone["later_versions"], alone["left_out"]) == (False, 0, listed)
    assert f"{family.child[:8]} (the exporter did not ask for it)" in made.output


def test_erased_and_deleted_subagents_are_accounted_for_within_the_callers_rights(
    tenant,  # noqa: F811
    cli,
    tmp_path,
):
    ada, admin = tenant.client("ada"), tenant.client("root", "admin")
    family, key = family_of(ada), ada.checkpoint().public_key
    gone = session_with(ada, user("The marten"), parent_id=family.root)
    admin.place_hold("A claim", session_id=family.child)
    ada.delete_session(family.child)
    ada.delete_session(gone)
    ada.erase_session(family.sibling)

    for book in (ada, admin):
        book.export_bundle(family.root, tmp_path / book.id)
    [own], [overseen] = (check(cli, tmp_path / it.id, key).rows for it in (ada, admin))

    assert own["left_out"] == dict.fromkeys([family.child, family.grandchild, gone], "deleted")
    assert own["subagents"] == own["erased_streams"] == [family.sibling]
    assert b"stoat agrees" not in decoded(tmp_path / ada.id)
    assert overseen["subagents"] == [family.child, family.grandchild, family.sibling]
    assert overseen["left_out"] == {gone: "deleted"}
    exports = audit_trail(admin, types=["access.exported"], actor=admin.id)
    assert {it.facts["session_id"] for it in exports} == set(family)
    stated = ada.read_log(types=["bundle.stated"]).events
    assert [it.actor for it in stated] == [ada.id]
    with refused("invalid_argument"):
        ada.export_bundle(family.root, tmp_path / "theirs", begun=admin.begin_bundle(family.root))


@sqlite_only
def test_a_subagents_message_is_withheld_by_its_id(family, exported):
    report = exported(family.root, withhold=[f"{family.child[:8]}@3", 2])

    assert report["withheld"] == [f"{family.root}@2", f"{family.child}@3"]
    assert (b"stoat agrees" in decoded(exported.path), b"Refund" in decoded(exported.path)) == (
        False,
        False,
    )


@sqlite_only
@pytest.mark.parametrize("version", [3, 4], ids=["call", "result"])
def test_withholding_a_spawning_call_or_its_result_withholds_the_subagent(
    book, family, exported, version
):
    linked = session_with(book, user("The marten"), key="linked", parent_id=family.root)
    book.append(family.root, {"type": "subagent", "call_id": "c1", "child_key": "linked"})

    report = exported(family.root, withhold=[version])

    words = (b"stoat agrees", b"weasel", b"marten", b"otter")
    assert [it for it in words if it in decoded(exported.path)] == [b"otter"]
    assert {it[:36] for it in report["withheld"]} == {linked, *family[:3]}


@sqlite_only
def test_a_withheld_message_of_an_inline_subagent_leaves_its_parents_file_too(
    book, exported, tmp_path
):
    side = (
        r.user("s1", None, "beaver", isSidechain=True),
        r.assistant("s2", "s1", "marmot", isSidechain=True),
    )
    desk = Desk(book, tmp_path)
    root = desk.run(desk.write(*r.chat("one", "two"), *side))[0].session_id
    [child] = exported(root)["subagents"]
    assert decoded(exported.path).count(b"marmot") > 1

    exported(root, withhold=[f"{child}@{list(book.transcript(child))[-1].version}"])

    assert [it for it in (b"beaver", b"marmot") if it in decoded(exported.path)] == [b"beaver"]


@sqlite_only
def test_a_subagents_withheld_result_takes_its_side_file_out_of_the_parent(
    book, exported, tmp_path
):
    desk = Desk(book, tmp_path)
    for name, text in (("c", b"marmot"), ("other", b"beaver")):
        desk.write(text, name=f"{r.SESSION}/tool-results/{name}.txt")
    long = r.tool_result("s", None, "c", "See the file", isSidechain=True, agentId="a1")
    desk.write(long, name=f"{r.SESSION}/subagents/agent-a1.jsonl")
    root = desk.run(desk.write(*r.chat("one", "two")))[0].session_id
    [child] = exported(root)["subagents"]
    assert b"marmot" in decoded(exported.path)

    exported(root, withhold=[f"{child}@{list(book.transcript(child))[-1].version}"])

    assert [it for it in (b"beaver", b"marmot") if it in decoded(exported.path)] == [b"beaver"]


@sqlite_only
def test_dates_limit_subagents_too(book, exported):
    old = user("The marmot", occurred_at="2026-01-01T00:00:00Z")
    child = session_with(book, old, user("The otter"), parent_id=(root := session_with(book)))

    report = exported(root, since=datetime(2026, 2, 1, tzinfo=UTC))

    assert f"{child}@2" in report["withheld"]
    assert [it for it in (b"marmot", b"otter") if it in decoded(exported.path)] == [b"otter"]


@sqlite_only
def test_a_matter_holds_each_subagent_once_under_one_checkpoint(book, family, tmp_path):
    book.export_matter(tmp_path / "matter", owner="*")

    bundles = {it.stem: lines_of(it) for it in (tmp_path / "matter/bundles").iterdir()}

    streams = {
        id_: [it["stream"]["stream_id"] for it in lines if "stream" in it]
        for id_, lines in bundles.items()
    }
    assert streams == {id_: [id_] for id_ in family}
    assert len({lines[0]["bundle"]["checkpoint"] for lines in bundles.values()}) == 1


@sqlite_only
@pytest.mark.parametrize("removal", ["redact", "erase_session", "delete_session"])
def test_a_removal_after_the_statement_leads_to_a_new_statement(book, family, exported, removal):
    begun = book.begin_bundle(family.root)
    getattr(book, removal)(family.sibling, *[2] * (removal == "redact"))

    exported(family.root, begun=begun)

    assert b"otter" not in decoded(exported.path)


@sqlite_only
async def test_a_statement_is_reused_only_without_a_key_and_while_it_is_recent(
    history, monkeypatch
):
    async def statements_after_two_requests(role):
        async with running(Settings.load(roles=role)) as stack:
            for _ in range(2):
                request = BEGIN_BUNDLE.request(session_id=history.session)
                await stack.api.call(stack.owner, BEGIN_BUNDLE, request)
            return sum(it.type == "bundle.stated" for it in stack.store.log.read(0, 1000))

    assert await statements_after_two_requests(["gateway"]) == 1
    assert await statements_after_two_requests([]) == 3
    monkeypatch.setattr(Log, "now", lambda _: datetime.now(UTC) + timedelta(hours=1))
    assert await statements_after_two_requests(["gateway"]) == 5


@sqlite_only
def test_too_many_subagents_are_refused_and_never_dropped(book, family, exported, lower):
    lower(BUNDLE_SESSIONS=3)

    with refused("limit_exceeded"):
        exported(family.root)
    assert not exported.path.exists()


def test_an_export_says_when_its_checkpoint_was_not_cosigned(witnesses, cli, tmp_path):  # noqa: F811
    with Client() as book:
        session = session_with(book, user("Refund"))

    bundle = cli("audit", "bundle", session, "-o", path := tmp_path / "bundle").output
    matter = cli("export", "--matter", tmp_path / "matter", "--owner", "*").output

    assert "was not accepted by w1, w2, w3" in bundle
    assert "did not accept the checkpoint of 1 bundle" in matter
    trust = ("--key", cli("audit", "key").output.strip(), "--policy", tmp_path / "policy")
    refusal = cli("audit", "show-bundle", path, *trust, status=1)
    assert (refusal.output, "lacks a quorum" in refusal.errors) == ("", True)

    for witness in witnesses:
        witness.tell(trust[1].partition("+")[0], trust[1])
    cli("audit", "bundle", session, "-o", again := tmp_path / "again")
    assert "Refund" in cli("audit", "show-bundle", again, *trust).output


async def test_a_gateway_with_no_key_waits_once_even_if_the_session_grows(store, cli, tmp_path):
    def record():
        with Client() as book:
            return family_of(book), book.checkpoint().public_key

    def grow_and_sign():
        with Client() as book:
            book.append(family.root, user("Later"))
            book.checkpoint()

    family, key = await asyncio.to_thread(record)
    async with running(Settings.load(roles=["gateway"])) as keyless:

        class ThroughTheGateway(AuditCalls):
            def _call(self, method, /, **fields):
                given = {name: it for name, it in fields.items() if it is not None}
                return keyless.api.call(keyless.owner, method, method.request(**given))

            _query = _note_write_token = _upload = _filled = None

        with refused("not_signed_yet"):
            await ThroughTheGateway()._call(GET_EVIDENCE, session_id=family.root, format=2)
        waiting = asyncio.Event()
        export = asyncio.create_task(
            ThroughTheGateway().export_bundle(
                family.root, tmp_path / "b", on_wait=lambda _: waiting.set()
            )
        )
        await asyncio.wait_for(waiting.wait(), 10)
        await asyncio.to_thread(grow_and_sign)
        await asyncio.wait_for(export, 10)

    [report] = check(cli, tmp_path / "b", key).rows
    assert (report["whole"], report["version"], len(report["subagents"])) == (True, 4, 3)
