"""Finds the branch and the revision that a recorded turn began with."""

import asyncio
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import aclosing, suppress
from datetime import datetime

from minutebook.api.sessions import SessionRow
from minutebook.cases.turns import Turn
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain.session.events import HarnessEventRecorded
from minutebook.formats import base as f
from minutebook.formats.actions.records import folder_in
from minutebook.formats.derived import embedded

REVISION = re.compile(r"[0-9a-f]{7,64}")
_GIT_SECONDS = 10


async def checkout_of(
    book: AsyncClient, row: SessionRow, turn: Turn, folders: Sequence[str], notes: list[str]
) -> dict[str, str]:
    """The keys of a case's `workspace`. A runner notes the checkout after the prompt."""
    first = (turn.rest or turn.prompts)[0]
    then = await book.get_session(
        row.id, at_version=first.version if first.session_id == row.id else 1
    )
    meta = embedded(row.meta)
    # Claude Code gives HEAD as the branch of a folder that is in no repository.
    branch = then.branch or f.text(meta.get("git_branch"))
    branch = "" if branch == "HEAD" else branch
    revision = then.revision or (await _codex_commit(book, row) if row.harness == "codex" else "")
    if not revision:
        here = [*filter(None, [*folders, folder_in(meta)])]
        revision = await asyncio.to_thread(_revision_at, turn.prompts[0].occurred_at, here, branch)
        if revision:
            notes.append(f"Its revision is {revision[:10]}, by git's history at the prompt's time.")
        elif branch:
            notes.append(
                "The session has no revision, so a try starts from HEAD. Set workspace.revision, "
                "or name a clone with --folder."
            )
    found = {
        "name": then.choices and then.choices.workspace,
        "project": row.project,
        "remote": meta.get("git_remote"),
        "branch": branch,
        "revision": revision,
    }
    return {key: it for key, it in found.items() if it and isinstance(it, str)}


async def _codex_commit(book: AsyncClient, row: SessionRow) -> str:
    """Codex names the commit that it started from in its file's first line."""
    events = book.events(row.id, types=[HarnessEventRecorded.type], page_size=1)
    async with aclosing(events):
        header = await anext(events, None)
    record = embedded(header and header.original)
    return f.text(f.fields(f.fields(record.get("payload", record)).get("git")).get("commit_hash"))


def _revision_at(time: datetime, folders: Sequence[str], branch: str) -> str:
    """Asks the repositories on this machine, since most transcripts name no commit.

    A branch's reflog says what it pointed to then. A later clone has only the dates of commits.
    """
    own = f"refs/heads/{branch}" if branch else "HEAD"
    ways = [("--walk-reflogs", own), ("--first-parent", own)]
    ways.append(("--first-parent", f"refs/remotes/origin/{branch or 'HEAD'}"))
    # An agent may have written the repository's settings, and a fetch would run what they name.
    env = os.environ | {"GIT_ALLOW_PROTOCOL": "none"}
    for folder in folders:
        for way in ways:
            ask = [
                "git",
                "-C",
                folder,
                "rev-list",
                "-1",
                f"--before=@{int(time.timestamp())}",
                *way,
            ]
            with suppress(OSError, ValueError, subprocess.TimeoutExpired):
                ran = subprocess.run(
                    [*ask, "--"], capture_output=True, env=env, timeout=_GIT_SECONDS
                )
                if REVISION.fullmatch(found := ran.stdout.decode().strip()):
                    return found
    return ""
