"""The client's methods for comparing, replaying and investigating sessions."""

from typing import Unpack

from minutebook.api import debugging as m
from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api.models import SessionRow
from minutebook.client.calls.base import Calls, with_key


class DebugCalls(Calls):
    async def diff_sessions(
        self,
        session_id: str,
        other_id: str | None = None,
        *,
        version: int | None = None,
        other_version: int | None = None,
    ) -> m.SessionDiff:
        """Two sessions, or without `other_id` two versions of one, aligned by turn."""
        other = {"other_id": other_id, "other_version": other_version}
        return await self._call(
            methods.DIFF_SESSIONS, session_id=session_id, version=version, **other
        )

    async def session_tree(self, session_id: str) -> m.SessionTree:
        """Its whole family, depth first from its first ancestor."""
        return await self._query(methods.GET_SESSION_TREE, session_id=session_id)

    async def replay(
        self,
        session_id: str,
        from_version: int = 1,
        *,
        prompt: str | None = None,
        **options: Unpack[o.Prompting],
    ) -> SessionRow:
        """Fork it and queue its later prompts, of which `prompt` replaces the first.

        The replay is over when its session has no `run_id`.
        """
        asked = {"session_id": session_id, "from_version": from_version, "prompt": prompt}
        fields = with_key(o.with_choices(options))
        return (await self._write(methods.REPLAY_SESSION, **asked, **fields)).session

    async def debug(
        self, session_id: str, question: str, **options: Unpack[o.Reflecting]
    ) -> SessionRow:
        """Begin a linked session whose agent can read this one, and nothing else."""
        asked = {"session_id": session_id, "question": question}
        fields = with_key(o.with_choices(options))
        return (await self._write(methods.DEBUG_SESSION, **asked, **fields)).session
