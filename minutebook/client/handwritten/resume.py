"""The client's method that takes a session back to an agent."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from minutebook.client.handwritten.base import Calls

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient


class ResumedSession(NamedTuple):
    session_id: str
    version: int
    harness: str
    harness_session_id: str
    """The id by which the agent knows the new session."""
    path: Path
    cwd: Path
    command: str
    """What opens the session, quoted for a POSIX shell."""


class ResumeCalls(Calls):
    async def resume_session(
        self,
        session_id: str,
        *,
        at_version: int | None = None,
        harness: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> ResumedSession:
        """Write the model context at a version as a new session of an agent on this machine.

        `harness` is `claude-code`, `codex` or `pi`, and by default the session's own. `cwd` is the
        folder to work in: by default the session's own if it exists here, or else the current one.
        When the file is imported, it becomes a fork of the session at that version.
        """
        from minutebook.client.resuming import resume  # The formats are slow to import.

        folder = None if cwd is None else Path(cwd)
        return await resume(cast("AsyncClient", self), session_id, at_version, harness, folder)
