"""The client's methods for memory."""

from abc import abstractmethod
from collections.abc import AsyncGenerator
from difflib import unified_diff
from functools import partial
from typing import Unpack

from minutebook.api import memory as m
from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api.models import SessionRow
from minutebook.client.calls.base import every_page, with_key
from minutebook.client.calls.proposals import ProposalCalls
from minutebook.client.items import Items


class MemoryCalls(ProposalCalls):
    @abstractmethod
    def sessions(self, **filters: Unpack[o.Filters]) -> Items[SessionRow]: ...

    async def get_memory(
        self, key: str, *, revision: int | None = None, **options: Unpack[o.KeyAsOf]
    ) -> m.Revision:
        """Its present value, that of a position or a time, or one revision by its number."""
        return (
            await self._call(methods.GET_MEMORY, key=key, revision=revision, **options)
        ).revision

    def memory(self, *, removed: bool = False, **options: Unpack[o.KeyAsOf]) -> Items[m.Revision]:
        """Each key's latest revision, newest first. With `removed`, also if it has no value."""
        ask = partial(self._call, methods.LIST_MEMORY, removed=removed, **o.with_instants(options))
        return every_page(ask, lambda page: page.revisions)

    def memory_history(self, key: str, **options: Unpack[o.OfKey]) -> Items[m.Revision]:
        """A key's revisions, newest first."""
        ask = partial(self._call, methods.LIST_REVISIONS, key=key, **options)
        return every_page(ask, lambda page: page.revisions)

    async def memory_diff(
        self, key: str, old: int | None = None, new: int | None = None, **options: Unpack[o.OfKey]
    ) -> str:
        """A unified diff of two revisions: by default the latest and the one before it."""
        if new is None:
            page = await self._call(methods.LIST_REVISIONS, key=key, page_size=1, **options)
            new = page.revisions[0].revision
        old = new - 1 if old is None else old

        async def lines(number: int) -> list[str]:
            if not number:
                return []
            it = await self.get_memory(key, revision=number, **options)
            heading = [f"description: {it.description}"] if it.description else []
            return heading + (it.value.split("\n") if it.value else [])

        names = (f"{key}@{old}", f"{key}@{new}")
        diff = unified_diff(await lines(old), await lines(new), *names, lineterm="")
        return "".join(f"{line}\n" for line in diff)

    async def memory_changes(self, **query: Unpack[o.ChangesQuery]) -> m.MemoryChanges:
        """A page of revisions in the log's order. Pass its `cursor` as `after` to go on."""
        return await self._call(methods.READ_MEMORY_CHANGES, **query)

    def explain_memory(self, key: str, **options: Unpack[o.OfKey]) -> Items[m.Explanation]:
        """Each revision, newest first, with its proposal and the sessions that were given it."""

        async def pages() -> AsyncGenerator[list[m.Explanation], None]:
            async for it in self.memory_history(key, **options):
                given = self.sessions(given=it.id, archived="include", owner=options.get("owner"))
                explained = m.Explanation(
                    revision=it,
                    proposal=await self.get_proposal(it.proposal_id) if it.proposal_id else None,
                    sessions=[] if it.removed else [row async for row in given],
                )
                yield [explained]

        return Items(pages())

    async def archive_memory(
        self, key: str, *, expected_revision: int, reason: str, **options: Unpack[o.Revising]
    ) -> m.Revision:
        """Later sessions are not given it. Its revisions stay."""
        asked = {"key": key, "expected_revision": expected_revision, "reason": reason}
        return (await self._write(methods.REVISE_MEMORY, **asked, **with_key(options))).revision

    async def roll_back_memory(
        self,
        key: str,
        to_revision: int,
        *,
        expected_revision: int,
        reason: str,
        **options: Unpack[o.Revising],
    ) -> m.Revision:
        """Make an earlier approved value the active one, as a new revision."""
        asked = {"key": key, "expected_revision": expected_revision, "reason": reason}
        asked |= with_key({**options, "to_revision": to_revision})
        return (await self._write(methods.REVISE_MEMORY, **asked)).revision

    async def brief_session(self, session_id: str) -> m.Briefing:
        """For an agent of your own: record that the session is given memory, and return it."""
        briefed = await self._write(methods.BRIEF_SESSION, session_id=session_id)
        return briefed.briefing

    async def briefing(self, session_id: str) -> m.Briefing:
        """What a session's agents are told before its own history."""
        return (await self._call(methods.GET_BRIEFING, session_id=session_id)).briefing
