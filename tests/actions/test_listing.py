"""Listing and blaming, on both databases."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.projections.actions.filters import PathFilter
from tests.compatibility.conftest import kept, of_the_first_release  # noqa: F401
from tests.importers import agents
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.projections.conftest import book  # noqa: F401
from tests.projections.entries import call, result, session_with, user
from tests.projections.test_search_privacy import stored_bytes

# ruff: noqa: F811
MARCH = datetime(2026, 3, 1, tzinfo=UTC)
IN_SHOP = {"meta": '{"cwd": "/srv/shop"}', "project": "the shop"}
FULL_ID = "1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4d"
CALL = "toolu_01A9bC8dE7fG6hJ5kL4mN3pQ"


def ran(command, output="", *, id_="c", failed=False, day=None):
    at = {"occurred_at": MARCH + timedelta(days=day)} if day else {}
    asked = call(id_, arguments={"command": command}) | at
    return [asked] if output is None else [asked, result(id_, text=output, failed=failed) | at]


def told(actions):
    return [
        f"{it.kind} {it.path or it.url or it.commit or it.command or it.tool} {it.outcome}"
        for it in actions
    ]


def rows(table):
    with opened(Settings.load()) as store, store.builders["actions"].tables.read() as tx:
        return tx.execute(f"SELECT * FROM {table}").fetchall()


def test_filters_find_calls_and_not_prose(book):
    session = session_with(
        book,
        user("Never rm -rf the .env"),
        *ran("cd app && cat .env", "rm -rf", day=1),
        *ran("rm -rf build", "no", failed=True, day=2),
        *ran("sed -i s/a/b/ a.py && pytest", "no", failed=True, day=3),
        call("d", name="Write", arguments={"file_path": "b.md", "content": "rm -rf " * 30_000}),
        call("e", name="refund", arguments={"order": 4411}),
        **IN_SHOP,
    )
    other = session_with(book, *ran("cat /etc/.env", day=4))

    assert told(book.actions(command="rm -rf")) == ["command rm -rf build failed"]
    assert told(book.actions(command="^rm", kinds=["delete"])) == ["delete /srv/shop/build failed"]
    assert told(book.actions(file=".env")) == [
        "read /etc/.env succeeded",
        "read /srv/shop/app/.env succeeded",
    ]
    assert told(book.actions(file="shop/*.{py,md}")) == [
        "write /srv/shop/b.md unknown",
        "write /srv/shop/a.py unknown",
    ]
    assert [it.detail for it in book.actions(kinds=["other"])] == ['{"order": 4411}']
    for narrowed in (
        {"project": "the shop"},
        {"session_id": session},
        {"until": MARCH + timedelta(days=4)},
    ):
        [found] = book.actions(file=".env", **narrowed)
        assert (found.session_id, found.version, found.result_version) == (session, 3, 4)
        assert (found.project, found.prompt_version) == ("the shop", 2)
    [later] = book.actions(file=".env", since=MARCH + timedelta(days=4))
    assert later.session_id == other
    with pytest.raises(errors.InvalidArgument, match="RE2"):
        book.actions_page(command="(?=rm)")


def test_a_commit_is_found_by_any_length_of_its_id_once_its_result_arrives(book):
    session_with(book, *ran("git log --oneline", "1a2b3c4 Fix"))
    session = session_with(book, user("Commit it"), *ran("git commit -m Fix", None))
    assert list(book.blame("1a2b3c4")) == []

    book.append(session, result("c", text="[main 1a2b3c4] Fix"))

    for id_ in ("1a2b", "1A2B3C4", FULL_ID):
        [found] = book.blame(id_)
        assert (found.session_id, found.version, found.prompt) == (session, 3, "Commit it")
    assert list(book.blame("1a2b3c5")) == []
    book.redact(session, 4)
    assert (list(book.blame(FULL_ID)), rows("terms")) == ([], [])


def test_a_file_is_blamed_on_what_changed_it(book):
    session_with(
        book,
        *ran("echo 1 > a.py"),
        *ran("cat a.py"),
        *ran("echo 2 > a.py", "Permission denied", failed=True),
        *ran("echo 3 > a.py", "This command requires approval", failed=True),
        *ran("echo 4 > lib/a.py"),
        **IN_SHOP,
    )

    assert [it.command for it in book.blame("/srv/shop/a.py")] == ["echo 1 > a.py"]


@pytest.mark.sqlite_only
def test_the_index_finds_every_path_that_a_glob_matches(book):
    files = [
        "/srv/shop/.worktrees/fix/app/Big_Ledger.py",
        "C:/w/app/big_ledger.py",
        "~/.ssh",
        "a.b",
    ]
    session_with(book, *ran(f"cat {' '.join(files)}"))
    globs = ["*_Ledger.py", "*_[Ll]edger.p[y]", "shop/app/*", "/srv/shop/app/Big_Ledger.py"]
    globs += ["c:/W/**/*.{py,js}", "~/.ssh/", "*.b", "{app,w/app}/*.py", "**", "*ledger*"]

    for glob in globs:
        expected = list(filter(PathFilter(glob, "file").matches, files))
        assert [it.path for it in book.actions(file=glob)] == expected != [], glob


def test_pages_and_short_scans_give_every_action_once(book, lower):
    commands = [f"cat {n}.txt b.py" if n % 60 else "rm a.py c.py" for n in range(130)]
    session_with(book, *(it for command in commands for it in ran(command, day=1)))
    whole = told(book.actions())
    lower(SCAN_SECONDS=0)

    paged, page = [], None
    while page is None or page.next_page_token:
        page = book.actions_page(page_size=47, page_token=page and page.next_page_token)
        paged += told(page.actions)
    first = book.actions_page(command="^rm a.py b", page_size=1)

    assert (len(whole), paged) == (390, whole)
    assert (first.actions, first.scanned_to) == ([], MARCH + timedelta(days=1))
    assert len(list(book.actions(file="a.*"))) == 3
    with pytest.raises(errors.CursorMalformed):
        book.actions_page(command="^rm", page_token=first.next_page_token)


def test_a_copied_call_is_listed_once_while_any_copy_remains(book, tmp_path):
    def history(**more):
        return [
            r.user("u", None, "Tidy up", **more),
            r.assistant("a", "u", r.tool_use(CALL, command="rm -rf x"), **more),
            r.tool_result("r", "a", CALL, "", **more),
        ]

    desk = Desk(book, tmp_path)
    first = desk.load(*history()).session_id
    second = desk.load(*history(sessionId=r.OTHER_SESSION), name=f"{r.OTHER_SESSION}.jsonl")
    book.delete_session(book.fork_session(second.session_id).id)
    fork = book.fork_session(first).id

    assert [it.session_id for it in book.actions(command="rm")] == [first]
    assert [it.inherited for it in book.actions(command="rm", session_id=second.session_id)] == [
        True
    ]
    book.delete_session(first)
    assert [(it.session_id, it.inherited_by) for it in book.actions(command="rm")] == [
        (first, fork)
    ]
    book.delete_session(fork)
    assert [it.session_id for it in book.actions(command="rm")] == [second.session_id]


def test_a_corrected_call_replaces_the_old_one_unless_it_is_held(book, tmp_path):
    def imported(*turn):
        path = agents.write("gemini-document", tmp_path, "chat", [agents.Turn("Go", *turn)])
        return Desk(book, tmp_path).run(path)[0].session_id

    session = imported("Now", "rm a.py")
    imported("Now, at last", "rm a.py", "gone")
    assert told(book.actions(file="*.py")) == ["delete a.py succeeded"]

    imported("Now, at last", "cat b.py", "gone")
    assert told(book.actions(file="*.py")) == ["read b.py succeeded"]
    book.place_hold("a matter", session_id=session)
    assert [(it.path, it.former) for it in book.actions(file="*.py")] == [
        ("b.py", False),
        ("a.py", True),
    ]


def test_the_index_holds_no_text_and_loses_what_is_removed(book, cli):
    name = "zqxjmarmot"
    commit = ran(f"cat {name}/{name}.{name}; git commit", f"[main {FULL_ID}] {name}", id_="d")
    redacted, erased = (session_with(book, *commit, **IN_SHOP) for _ in range(2))
    assert len(list(book.actions(file=f"{name}.*"))) == len(list(book.blame(FULL_ID))) == 2
    stored = stored_bytes()
    assert [it for it in (name, FULL_ID, "srv/shop") if it.encode() in stored] == []
    digests = [
        it.encode() for *_, keys, traits in rows("calls") for it in f"{keys} {traits}".split()
    ]

    book.redact(redacted, 2)
    book.erase_session(erased)

    assert (list(book.actions()), rows("calls"), rows("terms")) == ([], [], [])
    files = Path(os.environ["MINUTEBOOK_HOME"]).glob("views/actions*")
    left = b"".join(path.read_bytes() for path in files)
    assert (len(digests) > 10, [it for it in digests if it in left]) == (True, [])
    cli("projections", "diff", "actions")


@pytest.mark.sqlite_only
def test_the_command_escapes_what_agents_wrote_and_names_a_bad_option(book, cli):
    session_with(book, *ran("echo \x1b[2J\nls"), *ran("echo \x1b[2J\nls"))

    shown = cli("actions", "--limit", "1")

    assert shown.output.endswith("command  echo \\x1b[2J\\nls  [succeeded]\n")
    assert shown.errors == "There are more actions; raise --limit.\n"
    assert "'read', 'write'" in cli("actions", "--kind", "edit", status=1).errors
    assert "--file is empty" in cli("actions", "--file", "", status=1).errors
    assert cli("blame", "1a2b3c4").errors == "No recorded call made this commit or file.\n"


def test_the_index_goes_off_with_search(monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_SEARCH", "false")

    with Client() as book, pytest.raises(errors.SearchDisabled):
        book.actions_page()


@of_the_first_release
def test_what_the_first_release_stored_has_actions(kept):
    with Client() as book:
        assert {"read", "write", "command"} <= {it.kind for it in book.actions(owner="*")}


def test_a_fork_shows_the_calls_that_it_inherits_even_if_its_parent_is_deleted(book):
    parent = session_with(book, *ran("rm early.txt"), title="Hidden", **IN_SHOP)
    fork = book.fork_session(parent, title="Kept").id
    book.append(parent, ran("rm late.txt", id_="d"))

    def found(**filters):
        return [(it.path, it.inherited_by) for it in book.actions(file="*.txt", **filters)]

    assert found() == [("/srv/shop/late.txt", None), ("/srv/shop/early.txt", None)]
    assert found(session_id=fork) == [("/srv/shop/early.txt", fork)]
    book.delete_session(parent)
    assert found() == found(owner="*") == found(session_id=fork) == [("/srv/shop/early.txt", fork)]
    assert [it.title for it in book.blame("early.txt")] == ["Kept"]
    book.delete_session(fork)
    assert found(owner="*") == []
