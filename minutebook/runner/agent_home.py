"""The `HOME` of a session's agent: its own, with the agent's settings and login brought in.

Agents keep every conversation under `HOME`, and run the hooks that their settings there name. With
the user's real one, each session could read the others, and leave a hook behind for the user.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from minutebook.runner.sandbox.policy import Policy
from minutebook.runner.settings import HarnessSettings


class _Kept(NamedTuple):
    """Where an agent keeps things, below `HOME`."""

    folder: str
    settings: str
    """Names in that folder, with spaces between them."""
    login: str = ""


_OF_EVERY_AGENT = [
    _Kept("", ".gitconfig"),
    _Kept(".config/git", "config ignore attributes"),
    _Kept(".local", "lib"),  # Where `pip install --user` puts packages.
    _Kept(".agents", "skills"),
]
_BY_NAME = {
    "claude": [
        _Kept("", ".claude.json"),
        _Kept(
            ".claude",
            "settings.json CLAUDE.md agents commands hooks output-styles plugins rules skills",
            login=".credentials.json",
        ),
    ],
    "codex": [_Kept(".codex", "config.toml AGENTS.md prompts rules skills", login="auth.json")],
    "gemini": [
        _Kept(
            ".gemini",
            "settings.json GEMINI.md .env google_accounts.json trustedFolders.json commands "
            "extensions policies skills",
            login="oauth_creds.json",
        )
    ],
    "opencode": [
        _Kept(
            ".config/opencode",
            "opencode.json opencode.jsonc config.json AGENTS.md agent agents command commands "
            "plugin plugins skill skills tool tools node_modules",
        ),
        _Kept(".local/share/opencode", "", login="auth.json"),
    ],
}


def furnish(home: Path, harness: HarnessSettings, policy: Policy) -> None:
    """A file of settings is copied, since agents rewrite theirs. All else is linked.

    A login stays one shared file, because renewing it ends the copies of the old one.
    """
    users = Path(harness.set_env.get("HOME") or Path.home())
    kept = [
        *_OF_EVERY_AGENT,
        *(it for name in known_agents(harness.command) for it in _BY_NAME[name]),
    ]
    settings = [users / it.folder / name for it in kept for name in it.settings.split()]
    logins = [users / it.folder / it.login for it in kept if it.login]
    policy.allow(filter(os.path.isdir, settings))
    policy.allow(logins, "write")
    named = [*harness.read, *harness.writable_paths()]
    for source in sorted({*settings, *logins, *named}):
        is_sound = os.path.exists(source) and not policy.protected.is_planted(source)
        if is_sound and users in source.parents:
            is_copied = source.is_file() and source not in (*logins, *named)
            # The agent has made something else of the place, which it may then keep.
            with suppress(NotADirectoryError, IsADirectoryError, FileExistsError):
                _bring(source, home, source.relative_to(users), is_copied)


def shared_home(harness: HarnessSettings) -> list[Path]:
    """The `HOME` that is set for an agent whose settings cannot be told from its other files."""
    given = harness.set_env.get("HOME")
    return [Path(given)] if given and not known_agents(harness.command) else []


def known_agents(command: Sequence[str]) -> list[str]:
    """An agent is known by the name of its program, or of its package."""
    names = [it.partition("node_modules/")[2] or PurePath(it).name for it in command]
    return [agent for agent in _BY_NAME if any(agent in name for name in names)]


def _bring(source: Path, home: Path, place: PurePath, is_copied: bool) -> None:
    with _folder(home, place.parent) as folder:
        with suppress(FileNotFoundError):
            os.unlink(place.name, dir_fd=folder)
        if not is_copied:
            os.symlink(source, place.name, dir_fd=folder)
            return
        created = os.open(place.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(created, "wb") as copy, source.open("rb") as original:
            shutil.copyfileobj(original, copy)


@contextmanager
def _folder(home: Path, below: PurePath) -> Iterator[int]:
    """It follows no link, since the agent could aim one at any folder of the runner's."""
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(home, os.O_DIRECTORY))
        for name in below.parts:
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
            folder = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder
