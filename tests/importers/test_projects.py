"""A session's project is its repository."""

import json
import shutil
import subprocess

import pytest

from minutebook.client.repositories import project_of
from minutebook.formats.projects import project_name, remote_address
from tests.importers.records import SESSION, codex, user

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.mark.parametrize(
    "folder",
    [
        "/srv/bakery/",
        "/srv/bakery/.claude/worktrees/otter",
        "/srv/bakery/.claude/worktrees/otter/src/.claude/worktrees/inner",
        "/srv/bakery/.worktrees/otter/src",
        "/srv/bakery.worktrees/otter",
        "/home/ann/.codex/worktrees/4f2a/bakery/src",
        "/home/ann/.cursor/worktrees/bakery/otter",
        "/home/ann/.worktrees/bakery/otter",
        "/Users/ann/conductor/workspaces/bakery/otter",
        "C:\\code\\bakery\\.claude\\worktrees\\otter\\src",
    ],
)
def test_a_worktree_in_a_known_layout_belongs_to_its_repository(folder):
    assert project_name(folder) == "bakery"


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://example.com/acme/bakery.git/", "example.com/acme/bakery"),
        ("git@example.com:acme/bakery.git", "example.com/acme/bakery"),
        ("ssh://git@example.com:2222/acme/bakery", "example.com/acme/bakery"),
        ("https://ann:s3/c@ret@example.com/acme/bakery.git", "example.com/acme/bakery"),
        ("https://example.com/acme/bakery.git?token=s3cret", "example.com/acme/bakery"),
        ("/srv/git/bakery/.git", "/srv/git/bakery"),
        ("https://ann:s3?cret@example.com/acme/bakery", ""),
        ("https://example.com/acme/bakery?token=s3@cr/et", ""),
        ("https://s3cret@example.com", ""),
        ("ext::helper --token s3cret /acme/bakery", ""),
    ],
)
def test_a_remote_is_kept_without_its_credential(url, address):
    assert remote_address(url) == address


def test_a_recorded_remote_names_the_project(desk):
    git = {"repository_url": "https://ann:s3cret@example.com/acme/bakery.git"}

    row = desk.row(desk.load(codex("session_meta", id=SESSION, cwd="/srv/clone-2", git=git)))

    assert row.project == "acme/bakery"
    assert json.loads(row.meta) == {"cwd": "/srv/clone-2", "git_remote": "example.com/acme/bakery"}


def test_claude_code_says_where_a_worktree_came_from(desk):
    state = {"type": "worktree-state", "worktreeSession": {"originalCwd": "/srv/bakery"}}

    assert desk.row(desk.load(state, user("u", None, "go", cwd="/srv/otter"))).project == "bakery"


def test_a_subagent_in_a_subfolder_has_the_project_that_claude_code_was_started_in(desk):
    record = user("u", None, "go", cwd="/srv/bakery/src", isSidechain=True, agentId="a")

    report = desk.load(record, name=f"-srv-bakery/{SESSION}/subagents/agent-a.jsonl")

    assert desk.row(report).project == "bakery"


def git(folder, *arguments):
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    subprocess.run(["git", "-C", folder, *who, *arguments], check=True, capture_output=True)


@pytest.fixture
def checkout(tmp_path):
    """A repository in the folder `shop`, with a worktree `otter` beside it."""
    git(tmp_path, "init", "shop")
    git(tmp_path / "shop", "commit", "--allow-empty", "-m", "Begin")
    git(tmp_path / "shop", "worktree", "add", "../otter")
    (tmp_path / "otter" / "src").mkdir()
    return tmp_path / "shop"


@needs_git
@pytest.mark.parametrize("inside", ["shop/deleted", "otter/src", "shop/.claude/worktrees/gone"])
def test_the_working_folders_git_files_give_its_root_or_else_its_remote(desk, checkout, inside):
    folder = str(checkout.parent / inside)
    assert project_of(folder) == "shop"

    git(checkout, "remote", "add", "backup", "https://example.com/acme/mirror.git")
    git(checkout, "remote", "add", "origin", "https://ann:s3cret@example.com/acme/bakery.git")
    row = desk.row(desk.load(user("u", None, "go", cwd=folder)))

    assert row.project == "acme/bakery"
    assert json.loads(row.meta) == {"cwd": folder, "git_remote": "example.com/acme/bakery"}


@needs_git
def test_a_fork_belongs_to_the_repository_that_was_forked(desk, checkout):
    def recording(number, remote):
        about = {"id": f"{number}{SESSION[1:]}", "git": {"repository_url": remote}}
        meta = codex("session_meta", cwd=str(checkout), **about)
        return desk.row(desk.load(meta, name=f"{number}.jsonl")).project

    git(checkout, "remote", "add", "origin", "git@example.com:countess/api.git")
    git(checkout, "remote", "add", "upstream", "https://example.com/acme/api")
    assert project_of(str(checkout)) == "acme/api"
    assert recording(1, "https://example.com/countess/api") == "acme/api"
    assert recording(2, "https://example.com/other/api") == "other/api"

    git(checkout, "remote", "set-url", "upstream", "https://example.com/acme/template")
    assert project_of(str(checkout)) == "countess/api"


@needs_git
def test_a_repository_in_the_home_folder_does_not_claim_the_folders_below_it(tmp_path):
    git(tmp_path, "init")

    assert project_of(str(tmp_path / "notes")) == "notes"


@pytest.mark.parametrize(
    ("remote", "project"),
    [
        ("git@work-alias:acme/api.git", "acme/api"),
        ("https://example.com/acme/api", "acme/api"),
        ("acme/api", "acme/api"),
        ("https://example.com/acme/tools/api.git", "acme/tools/api"),
        ("https://ann@dev.azure.com/acme/shop/_git/api", "acme/shop/api"),
        ("git@ssh.dev.azure.com:v3/acme/shop/api", "acme/shop/api"),
        ("git@example.com:api.git", "api"),
        ("/home/ann/git/api.git", "api"),
        ("file:///srv/git/api", "api"),
        ("C:\\git\\api", "api"),
    ],
)
def test_a_remote_gives_its_path_without_the_host(remote, project):
    assert project_name("/srv/clone", remote) == project


def test_repositories_with_one_name_are_two_projects_that_the_name_still_finds(desk):
    for number, path in enumerate(["acme/api", "other/api", "acme/web-api"]):
        git = {"repository_url": f"git@example.com:{path}.git"}
        meta = codex("session_meta", id=f"{number}{SESSION[1:]}", cwd="/srv/api", git=git)
        session = desk.load(meta, name=f"{number}.jsonl").session_id
        desk.book.append(session, {"type": "usage", "usage": {"input_tokens": 1}})

    for given, found in (("api", ["acme/api", "other/api"]), ("acme/api", ["acme/api"])):
        assert sorted(it.project for it in desk.book.sessions(project=given)) == found
        assert [it.project for it in desk.book.usage(by=["project"], project=given)] == found
