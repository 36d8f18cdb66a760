"""Whatever an owner does, what a legal hold keeps stays in sight of auditors and admins."""

import hashlib
import html
from types import SimpleNamespace

import pytest

from minutebook import Client
from tests.api.calls import outcome, refused, replayed, texts
from tests.console.conftest import Browser
from tests.importers.desk import BUNDLED, Desk
from tests.processes import wait_until
from tests.projections.entries import session_with, user


@pytest.fixture
def firm(tenant):
    roles = {"ada": "member", "bob": "member", "admin": "admin", "auditor": "auditor"}
    return SimpleNamespace(**{name: tenant.client(name, role) for name, role in roles.items()})


def listed(book, owner, **filters):
    """Each session's title, and whether it is marked as deleted."""
    rows = list(book.sessions(owner=owner, **filters))
    assert book.list_sessions(owner=owner, **filters).total == len(rows)
    return {row.title: row.deleted for row in rows}


def found(book, owner, text="marmot"):
    return {hit.title: hit.deleted for hit in book.search(text, owner=owner)}


def titled(book, title, **options):
    return session_with(book, user("marmot =>"), title=title, **options)


def now(book):
    return book.server_info().position


@pytest.mark.parametrize("role", ["auditor", "admin"])
@pytest.mark.parametrize("on", ["person", "session"])
def test_a_deleted_session_stays_marked_until_its_hold_is_released(firm, on, role):
    ada, overseer = firm.ada, vars(firm)[role]
    held, unheld = titled(ada, "Held", project="billing"), titled(firm.bob, "Unheld")
    titled(ada, "Kept")
    firm.bob.delete_session(firm.bob.fork_session(unheld).id)
    firm.bob.fork_session(unheld, title="Fork")  # It keeps the key, but is no hold.
    before = now(ada)
    aim = {"owner": ada.id} if on == "person" else {"session_id": held}
    hold = firm.admin.place_hold("Matter 7", **aim)

    ada.delete_session(held)
    firm.bob.delete_session(unheld)

    both = {"Held": True, "Kept": False}
    assert listed(overseer, ada.id) == found(overseer, ada.id) == both
    assert found(overseer, ada.id, "=>") == both
    assert listed(overseer, "*") == both | {"Fork": False}
    assert listed(overseer, "*", project="billing") == {"Held": True}
    for position in (before, now(ada)):
        assert listed(overseer, ada.id, at_position=position) == both
    row = overseer.get_session(held)
    assert list(overseer.sessions(owner="*", id_prefix=held[:8])) == [row]
    assert overseer.get_session(held, at_version=2).deleted
    assert [action.name for action in row.actions if action.allowed] == []
    assert "marmot" in str([frame.event for frame in overseer.watch(held)])
    assert texts(overseer, held) == ["marmot =>"]
    assert "marmot" in str(list(overseer.events(held)))
    assert found(overseer, firm.bob.id) == {}
    assert listed(ada, None) == found(ada, None) == found(ada, None, "=>") == {"Kept": False}
    assert listed(ada, None, at_position=now(ada)) == {"Kept": False}
    assert held not in [it.event.stream_id for it in replayed(ada.watch()) if it.event.content]
    assert outcome(texts, ada, held) == "session_not_found"

    firm.admin.release_hold(hold.id)

    assert listed(overseer, ada.id) == found(overseer, ada.id) == {"Kept": False}
    assert outcome(texts, overseer, held) == "session_not_found"


def test_deleting_does_not_move_a_session_out_of_the_dates_that_it_was_active(firm):
    held = titled(firm.ada, "Held")
    until = firm.ada.create_session().created_at
    firm.admin.place_hold("Matter 7", session_id=held)

    firm.ada.delete_session(held)

    assert listed(firm.auditor, firm.ada.id, until=until) == {"Held": True}
    assert firm.auditor.get_session(held).updated_at < until


def test_subagents_and_ancestors_stay_in_the_list_and_the_tree(firm):
    ada = firm.ada
    ancestor = titled(ada, "Ancestor")
    sibling = ada.fork_session(ancestor, title="Sibling").id
    held = ada.fork_session(ancestor, title="Held").id
    child = titled(ada, "Child", parent_id=held)
    titled(ada, "Grandchild", parent_id=child)
    firm.admin.place_hold("Matter 7", session_id=held)
    survivor = ada.fork_session(held, title="Survivor").id

    for session in (ancestor, sibling, held):
        ada.delete_session(session)

    def tree(book):
        nodes = book.session_tree(survivor).nodes
        return [(node.depth, node.session.title, node.session.deleted) for node in nodes]

    kept = dict.fromkeys(("Ancestor", "Held", "Child", "Grandchild"), True)
    assert listed(firm.auditor, ada.id) == kept | {"Survivor": False}
    assert found(firm.auditor, ada.id).keys() == {"Ancestor", "Child", "Grandchild"}
    assert tree(firm.auditor) == [
        (0, "Ancestor", True),
        (1, "Held", True),
        (2, "Child", True),
        (3, "Grandchild", True),
        (2, "Survivor", False),
    ]
    assert tree(ada) == [(0, "Survivor", False)]


def test_a_new_session_with_the_same_key_takes_none_of_the_held_ones_subagents(firm):
    ada, auditor = firm.ada, firm.auditor
    firm.admin.place_hold("Matter 7", owner=ada.id)
    families = []
    for name in ("Old", "New"):
        child = titled(ada, f"{name} child", parent_key="parent")
        families.append((titled(ada, name, key="parent"), child))
        if name == "Old":
            ada.delete_session(families[0][0])

    for parent, child in families:
        assert [row.id for row in auditor.sessions(owner=ada.id, parent_id=parent)] == [child]
        assert auditor.get_session(child).parent_id == parent
        assert [node.session.id for node in auditor.session_tree(child).nodes] == [parent, child]
    assert listed(ada, None) == {"New": False, "New child": False}


@pytest.mark.parametrize("on", ["person", "session"])
def test_a_hold_placed_after_the_delete_brings_back_what_still_has_its_key(firm, on):
    ada, late = firm.ada, titled(firm.ada, "Late")
    ada.fork_session(late, title="Fork")
    for session in (late, titled(ada, "Destroyed")):
        ada.delete_session(session)
    assert (listed(firm.auditor, ada.id), found(firm.auditor, ada.id)) == ({"Fork": False}, {})

    firm.admin.place_hold(
        "Matter 7", **{"owner": ada.id} if on == "person" else {"session_id": late}
    )

    assert listed(firm.auditor, ada.id) == {"Late": True, "Fork": False}
    assert found(firm.auditor, ada.id) == {"Late": True}


def test_the_past_has_a_placeholder_that_tells_a_member_nothing_of_a_hold(firm):
    ada = firm.ada
    earlier, held, destroyed = (titled(ada, "Secret", labels={"of": "acme"}) for _ in range(3))
    ada.delete_session(earlier)
    then = now(ada)
    ada.append(destroyed, user("Later"))
    firm.admin.place_hold("Matter 7", session_id=held)
    for session in (held, destroyed):
        ada.delete_session(session)

    def past(book):
        page = book.list_sessions(owner=ada.id, at_position=then)
        assert page.total == 2
        return {row.id: row for row in page.sessions}

    own, overseen = past(ada), past(firm.auditor)

    assert (own.keys(), overseen[destroyed]) == ({held, destroyed}, own[destroyed])
    assert (overseen[held].title, overseen[held].erased) == ("Secret", False)
    particular = {"id", "created_at", "updated_at"}
    assert own[held].model_dump(exclude=particular) == own[destroyed].model_dump(exclude=particular)
    row = own[held]
    assert (row.deleted, row.erased, row.version, row.message_count) == (True, True, 2, 1)
    assert (row.title, row.labels, row.first_preview) == ("", {}, "")


def test_renaming_archiving_rewinding_and_clearing_hide_nothing_that_is_held(firm):
    ada, auditor = firm.ada, firm.auditor
    held, unheld = titled(ada, "Bribes"), titled(ada, "Bribes")
    hold = firm.admin.place_hold("Matter 7", session_id=held)
    for session in (held, unheld):
        ada.append(session, {"type": "rewind", "to": ""})
        ada.delete_session(ada.clear_session(session).id)
        ada.update_session(session, title="Lunch", archived=True)
    archived = now(ada)
    ada.update_session(held, meta="changed since")

    assert [(hit.session_id, hit.kind) for hit in auditor.search("bribes", owner=ada.id)] == [
        (held, "former_title")
    ]
    for when in ({}, {"at_position": archived}):
        assert [row.id for row in auditor.sessions(owner="*", **when)] == [held]
    assert held in [hit.session_id for hit in auditor.search("marmot", owner=ada.id)]
    assert texts(auditor, held) == ["marmot =>"]
    assert (found(ada, None, "bribes"), listed(ada, None)) == ({}, {})
    firm.admin.release_hold(hold.id)
    assert (found(auditor, ada.id, "bribes"), listed(auditor, "*")) == ({}, {})


def test_a_deleted_schedule_service_or_memory_stays_for_the_auditor(firm):
    ada, auditor = firm.ada, firm.auditor
    schedule = ada.create_schedule("Nightly", "Shred it", cron="0 0 1 1 *", harness="any").id
    ada.fire_schedule(schedule)
    service = ada.create_service("Desk", instruction="Deny it", harness="any").id
    proposal = ada.propose("habit", "Hides things", evidence=titled(ada, "Source"))
    ada.decide_proposal(proposal.id, "approve", expected_version=1, reason="True")
    hold = firm.admin.place_hold("Matter 7", owner=ada.id)

    ada.delete_schedule(schedule)
    ada.delete_service(service)
    ada.archive_memory("habit", expected_revision=1, reason="Tidy")

    for owner in (ada.id, "*"):
        assert list(auditor.schedules(owner=owner)) == [auditor.get_schedule(schedule)]
        assert list(auditor.services(owner=owner)) == [auditor.get_service(service)]
    row, served = auditor.get_schedule(schedule), auditor.get_service(service)
    assert (row.prompt, row.deleted, row.next_at) == ("Shred it", True, None)
    assert (served.instruction, served.deleted) == ("Deny it", True)
    assert len(list(auditor.fires(schedule))) == 1
    assert [it.key for it in auditor.memory(owner=ada.id, removed=True)] == ["habit"]
    assert "Hides things" in [it.value for it in auditor.memory_history("habit", owner=ada.id)]
    assert list(ada.schedules()) == list(ada.services()) == []
    with refused("schedule_not_found"):
        ada.get_schedule(schedule)
    with refused("schedule_not_found"):
        firm.admin.fire_schedule(schedule)
    with refused("on_hold"):
        firm.admin.erase_person(ada.id)

    firm.admin.release_hold(hold.id)

    assert list(auditor.schedules(owner="*")) == list(auditor.services(owner="*")) == []
    with refused("service_not_found"):
        auditor.get_service(service)


def test_the_command_marks_finds_and_exports_it_until_its_key_is_destroyed(store, cli, tmp_path):
    with Client() as book:
        held = Desk(book, tmp_path).run(BUNDLED["pi"])[0].session_id
        book.append(held, user("marmot"))
        titled(book, "Child", parent_id=held)
        then = now(book)
        hold = book.place_hold("Matter 7", session_id=held)
        book.delete_session(held)
        assert book.read_log(types=["session.key_destroyed"]).events == []
    short, mark = held[:8], "deleted, but preserved"

    for command in (
        ["sessions", "list"],
        ["sessions", "list", "--at-position", then],
        ["sessions", "show", short],
        ["sessions", "tree", short],
        ["sessions", "export", short, "--format", "markdown"],
        ["search", "marmot"],
    ):
        assert mark in cli(*command).output, command
    assert (
        cli("sessions", "export", short, "--format", "original").data == BUNDLED["pi"].read_bytes()
    )
    cli("audit", "bundle", short, "-o", tmp_path / "bundle")

    cli("holds", "release", hold.id)
    with Client() as book:
        wait_until(lambda: len(book.read_log(types=["session.key_destroyed"]).events) == 2)
        book.place_hold("Too late", owner=book.identity().principal.id)

    assert cli("sessions", "list", "--all", "--json").rows == []
    assert cli("search", "marmot", "--json").rows == []
    assert "session_not_found" in cli("sessions", "show", short, status=1).errors
    assert "(deleted since)" in cli("sessions", "list", "--at-position", then).output


def test_an_auditors_export_has_the_files_of_a_held_sessions_subagents(
    firm, gateway, cli, tmp_path, monkeypatch
):
    [parent] = Desk(firm.ada, tmp_path).run(BUNDLED["pi"])
    subagent = titled(firm.ada, "Child", parent_id=parent.session_id)
    where = {"name": "child.txt", "generation": 1, "start": 0, "end": 4}
    digest = hashlib.sha256(b"note").hexdigest()
    mark = {"type": "source_mark", "source": where, "side_file": True, "sha256": digest}
    firm.ada.append(subagent, mark | {"original": {"data": b"note"}})
    firm.admin.place_hold("Matter 7", session_id=parent.session_id)
    firm.ada.delete_session(parent.session_id)
    monkeypatch.setenv("MINUTEBOOK_SERVER", gateway[0])
    monkeypatch.setenv("MINUTEBOOK_TOKEN", firm.auditor.issued.secret)

    out = tmp_path / "out"
    cli("sessions", "export", parent.session_id[:8], "--format", "original", "--output", out)

    assert (out / "child.txt").read_bytes() == b"note"


def test_the_console_marks_it_and_offers_nothing_to_do_with_it(store, servers):
    server = servers()
    with server.client() as operator:
        issued = operator.create_token("ada")
        with Client(server.grpc, issued.secret) as ada:
            held, destroyed = titled(ada, "Held"), titled(ada, "Destroyed")
            then = ada.create_session().created_at.isoformat()
            operator.place_hold("Matter 7", session_id=held)
            for session in (held, destroyed):
                ada.delete_session(session)
    owner = issued.token.principal.id
    with Browser(server, server.token) as admin, Browser(server, issued.secret) as member:
        for address in ("/?owner=*", f"/?q=marmot&owner={owner}", f"/sessions/{held[:8]}"):
            assert "deleted, but preserved" in admin.get(address).text, address
        assert "Fork from here" not in admin.get(f"/sessions/{held}").text
        past = html.unescape(member.get("/", params={"at_time": then}).text)
        assert member.get(f"/sessions/{held[:8]}").status_code == 404

    assert past.count("Deleted session") == 2
    assert [text for text in ("Held", "preserved", f"/sessions/{held}") if text in past] == []
