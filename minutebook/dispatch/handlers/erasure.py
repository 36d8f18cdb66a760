"""What the erasure service's methods do."""

from asyncio import to_thread
from collections.abc import Mapping
from contextlib import suppress

from minutebook.api import erasure as m
from minutebook.api.erasure import (
    ERASE_MEMORY,
    ERASE_PERSON,
    ERASE_PROPOSAL,
    ERASE_SERVICE,
    ERASE_SESSION,
    GET_ERASURE,
    LIST_ERASURES,
    LIST_HOLDS,
    PLACE_HOLD,
    REDACT,
    RELEASE_HOLD,
)
from minutebook.commands.privacy.erasures import Erasures
from minutebook.commands.privacy.holds import Holds
from minutebook.dispatch.handlers.audit import Proofs
from minutebook.dispatch.handlers.base import Handlers
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.privacy.erasure import ErasureStarted
from minutebook.domain.values import Model
from minutebook.projections.engine.read_model import ReadModel
from minutebook.projections.inventory import listings
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories
from minutebook.stream import cursors


class Erasing:
    def __init__(
        self,
        log: Log,
        erasures: Erasures,
        holds: Holds,
        proofs: Proofs,
        models: Mapping[str, ReadModel],
    ) -> None:
        self._log = log
        self._erasures = erasures
        self._holds = holds
        self._proofs = proofs
        self._models = models

    def handlers(self) -> Handlers:
        return {
            ERASE_SESSION: self._erase,
            REDACT: self._erase,
            ERASE_PERSON: self._erase,
            ERASE_PROPOSAL: self._erase,
            ERASE_SERVICE: self._erase,
            ERASE_MEMORY: self._erase_memory,
            GET_ERASURE: lambda caller, query: self._result(caller, query.id),
            LIST_ERASURES: self._list,
            PLACE_HOLD: self._holds.place,
            RELEASE_HOLD: self._holds.release,
            LIST_HOLDS: lambda caller, query: to_thread(self._holds.page, caller, query),
        }

    async def _erase(self, caller: Caller, command: Model) -> m.ErasureResult:
        facts = ErasureStarted(**command.model_dump(exclude={"owner"}))
        return await self._result(caller, await self._erasures.erase(caller, facts))

    async def _erase_memory(self, caller: Caller, command: m.EraseMemory) -> m.ErasureResult:
        facts = ErasureStarted(
            slot=await to_thread(memories.to_erase, self._log, caller.owner, command)
        )
        return await self._result(caller, await self._erasures.erase(caller, facts))

    async def _result(self, caller: Caller, erasure_id: str) -> m.ErasureResult:
        row = await to_thread(self._row, erasure_id)
        if row.owner != caller.owner:
            raise errors.ErasureNotFound
        if row.completed_at:
            with suppress(errors.NotSignedYet, errors.SigningRefused):
                completion, checkpoint = await self._proofs.prove(erasure_id, 2)
                row = row.changed({"completion": completion, "checkpoint": checkpoint})
        head = await to_thread(self._log.rows.head)
        return m.ErasureResult(erasure=row, token=cursors.token(head))

    async def _list(self, caller: Caller, query: m.ListErasures) -> m.ErasurePage:
        position = await to_thread(cursors.position_of_token, self._log, query.token)
        model = await self._models["inventory"].at(position, caller)
        rows, more = await to_thread(
            listings.streams,
            model,
            self._log,
            caller,
            ErasureStarted,
            query,
            lambda id_, _: self._row(id_),
        )
        return m.ErasurePage(erasures=rows, next_page_token=more)

    def _row(self, erasure_id: str) -> m.Erasure:
        events = self._log.page(erasure_id, 0, 2)
        if not (events and isinstance(events[0].facts, ErasureStarted)):
            raise errors.ErasureNotFound
        started, *completed = events
        fields = vars(started.facts) | {"owner": started.owner, "started_at": started.recorded_at}
        del fields["key"], fields["first"]
        for event in completed:
            fields |= vars(event.facts) | {"completed_at": event.recorded_at}
        return m.Erasure.model_validate(fields | {"id": erasure_id})
