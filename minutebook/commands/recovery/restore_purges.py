"""Repeats the purges of secrets that a restored log has lost.

The ledger has each purge's traces, so its text is found and masked again. If that fails for an
event that the purge had masked, the event's whole content is redacted instead.
"""

from contextlib import suppress
from dataclasses import replace

from minutebook.commands.executor import Executor
from minutebook.commands.privacy import destruction
from minutebook.commands.recovery.restore_withdrawals import caller_of
from minutebook.commands.secrets import purges
from minutebook.commands.secrets.purge_walk import PurgeWalk
from minutebook.domain import errors
from minutebook.domain.events import Event, Facts
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.secrets.events import PURGING, PurgeCompleted, PurgeStarted
from minutebook.domain.session import events as e
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.redactions import events_at


def is_of_a_purge(facts: Facts) -> bool:
    if isinstance(facts, e.ContentRedacted):
        return facts.replaced
    return isinstance(facts, PurgeStarted | PurgeCompleted)


class LostPurges:
    def __init__(self, log: Log, executor: Executor, committer: Committer) -> None:
        async def no_index_yet(_scope: OwnerScope, _position: int) -> None:
            """Read models apply these purges before they answer a query."""

        self._log = log
        self._executor = executor
        self._committer = committer
        self._purges = purges.Purges(log, executor, no_index_yet)

    async def apply(self, entry: Event) -> bool:
        """Applies one entry, in ledger order. Returns True if it began a purge that was lost."""
        match entry.facts:
            case PurgeStarted() as facts if not self._log.page(entry.stream_id, 0, 1):
                with suppress(WriteConflict):  # The same purge is under way.
                    begun = purges.beginning(caller_of(entry), facts, entry.stream_id)
                    await self._committer.commit_pending(begun)
                    return True
            case e.ContentRedacted() as facts:
                await self._mask_again(entry, facts)
            case PurgeCompleted():
                await self._complete(entry.stream_id)
        return False

    async def finish(self) -> None:
        for purge_id in self._log.claims.holders_in(PURGING):
            await self._complete(purge_id)

    async def _complete(self, purge_id: str) -> None:
        if len(events := self._log.page(purge_id, 0, 2)) == 1:
            await self._purges.carry_out(events[0])

    async def _mask_again(self, entry: Event, facts: e.ContentRedacted) -> None:
        """Masks at the entry's own place in the ledger, so that a later hold does not stop it."""

        def unmasked() -> list[Event]:
            events = events_at(self._log, entry.stream_id, facts.versions)
            # After an earlier restore, a later event may have one of these versions.
            return [it for it in events if it.sealed and it.recorded_at <= entry.recorded_at]

        def redaction() -> UnitOfWork:
            admin = replace(caller_of(entry), role="admin", overrides_retention=True)
            session = self._log.session(admin.scope, entry.stream_id, deleted=True)
            return destruction.redact_events(self._log, admin, session, unmasked(), facts.erasure)

        if not (events := unmasked()):
            return
        for started in self._log.page(facts.erasure, 0, 1):
            versions = {it for event in events for it in (e.first_version(event), _read_at(event))}
            walk = PurgeWalk(self._log, self._executor, started)
            await walk.mask(entry.stream_id, sorted(versions))
        with suppress(errors.OnHold, errors.SessionNotFound):
            await self._executor.commit_with_retry(redaction)


def _read_at(event: Event) -> int:
    return event.facts.replaces if isinstance(event.facts, e.ContentReplaced) else event.version
