"""The client's methods for erasure and legal holds."""

from functools import partial
from typing import Any, Unpack

from minutebook.api import erasure as m
from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api.methods import Method
from minutebook.client.calls.base import Calls, every_page
from minutebook.client.items import Items


class ErasureCalls(Calls):
    async def erase_session(self, session_id: str) -> m.Erasure:
        """Destroy the keys of a session and its subagents, for good. Their facts stay."""
        return await self._erasure(methods.ERASE_SESSION, session_id=session_id)

    async def redact(self, session_id: str, version: int) -> m.Erasure:
        """Remove the content of the message at a version, with its original bytes, for good."""
        return await self._erasure(methods.REDACT, session_id=session_id, version=version)

    async def erase_person(self, owner: str) -> m.Erasure:
        """Erase everything of one principal's, and who they were."""
        return await self._erasure(methods.ERASE_PERSON, owner=owner)

    async def erase_proposal(self, proposal_id: str) -> m.Erasure:
        """Destroy its words, note and reasons. A key that has its value loses it."""
        return await self._erasure(methods.ERASE_PROPOSAL, proposal_id=proposal_id)

    async def erase_memory(self, key: str, **options: Unpack[o.OfKey]) -> m.Erasure:
        """Destroy every value that a key has had or was proposed."""
        return await self._erasure(methods.ERASE_MEMORY, key=key, **options)

    async def erase_service(self, service_id: str) -> m.Erasure:
        """Delete it, destroy its name and instructions, and close its sessions."""
        return await self._erasure(methods.ERASE_SERVICE, service_id=service_id)

    async def erasure(self, erasure_id: str) -> m.Erasure:
        """An erasure as it stands. With `completed_at` and a `checkpoint`, it is a receipt."""
        return await self._erasure(methods.GET_ERASURE, id=erasure_id)

    def erasures(self, **whose: Unpack[o.Listing]) -> Items[m.Erasure]:
        """Newest first, without the proofs that `erasure` adds."""
        ask = partial(self._query, methods.LIST_ERASURES, **whose)
        return every_page(ask, lambda page: page.erasures)

    async def place_hold(
        self, reason: str, *, session_id: str | None = None, owner: str | None = None
    ) -> m.Hold:
        """Keep a session, or all of a person's, from every kind of destruction."""
        held = {"session_id": session_id, "owner": owner}
        return (await self._call(methods.PLACE_HOLD, reason=reason, **held)).hold

    async def release_hold(self, hold_id: str) -> None:
        """What was deleted under the hold then loses its key; a refused erasure does not resume."""
        await self._call(methods.RELEASE_HOLD, id=hold_id)

    def holds(self) -> Items[m.Hold]:
        """The tenant's holds that are in force."""
        return every_page(partial(self._call, methods.LIST_HOLDS), lambda page: page.holds)

    async def _erasure(self, method: Method[Any, m.ErasureResult], /, **fields: Any) -> m.Erasure:
        result = await self._call(method, **fields)
        self._saw(result.token)
        return result.erasure
