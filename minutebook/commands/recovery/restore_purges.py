"""Repeats the purges of secrets that a restored log has lost.

The ledger has each purge's traces, so its text is found and masked again. If that fails for an
event that the purge had masked, the event's whole content is redacted instead. A stream other than
a session cannot be redacted, and so is erased.
"""

from contextlib import suppress
from dataclasses import replace

from minutebook.commands.executor import Executor
from minutebook.commands.privacy import destruction, erase_memory
from minutebook.commands.recovery.restore_withdrawals import caller_of
from minutebook.commands.secrets import purges
from minutebook.commands.secrets.purge_walk import PurgeWalk
from minutebook.domain import errors
from minutebook.domain.events import Event, Facts
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.secrets.events import (
    PURGING,
    ContentMasked,
    PurgeCompleted,
    PurgeLifted,
    PurgeStarted,
    was_refused,
)
from minutebook.domain.session import events as e
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.redactions import events_at


def is_of_a_purge(facts: Facts) -> bool:
    if isinstance(facts, e.ContentRedacted):
        return facts.replaced
    return isinstance(facts, PurgeStarted | PurgeCompleted | PurgeLifted | ContentMasked)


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
                await self._mask_again(entry, facts.erasure, facts.versions)
            case ContentMasked() as facts:
                await self._mask_again(entry, facts.purge, facts.versions)
            case PurgeCompleted() as facts if started := self._under_way(entry.stream_id):
                await self._complete(started, facts)
            # Lifting twice would also lift a later purge of the same text.
            case PurgeLifted() if self._lacks_lift(entry):
                await self._purges.lift(caller_of(entry), entry.stream_id)
        return False

    async def finish(self) -> None:
        for started in filter(None, map(self._under_way, self._log.claims.holders_in(PURGING))):
            await self._purges.carry_out(started)

    def _under_way(self, purge_id: str) -> Event | None:
        events = self._log.page(purge_id, 0, 2)
        return events[0] if len(events) == 1 else None

    def _lacks_lift(self, entry: Event) -> bool:
        return len(self._log.page(entry.stream_id, 0, entry.version)) == entry.version - 1

    async def _complete(self, started: Event, outcome: PurgeCompleted) -> None:
        """Whether the text was too common is settled, however many copies the backup has."""
        if was_refused(outcome.kept):
            await self._executor.commit_with_retry(
                lambda: purges.completion(self._log, started, lambda: outcome)
            )
        else:
            unlimited = started.facts.changed({"most_events": None})
            await self._purges.carry_out(started._replace(facts=unlimited))

    async def _mask_again(self, entry: Event, purge_id: str, removed: list[int]) -> None:
        """Masks at the entry's own place in the ledger, so that a later hold does not stop it."""

        def unmasked() -> list[Event]:
            events = events_at(self._log, entry.stream_id, removed)
            # After an earlier restore, a later event may have one of these versions.
            return [it for it in events if it.sealed and it.recorded_at <= entry.recorded_at]

        def redaction() -> UnitOfWork:
            admin = replace(caller_of(entry), role="admin", overrides_retention=True)
            if isinstance(entry.facts, ContentMasked):
                return erase_memory.words(self._log, admin, entry.stream_id, purge_id)
            session = self._log.session(admin.scope, entry.stream_id, deleted=True)
            return destruction.redact_events(self._log, admin, session, unmasked(), purge_id)

        if not (events := unmasked()):
            return
        for started in self._log.page(purge_id, 0, 1):
            versions = {it for event in events for it in (e.first_version(event), _read_at(event))}
            walk = PurgeWalk(self._log, self._executor, started)
            await walk.mask(entry.stream_id, sorted(versions))
        with suppress(errors.OnHold, errors.SessionNotFound):
            if unmasked():
                await self._executor.commit_with_retry(redaction)


def _read_at(event: Event) -> int:
    facts = event.facts
    return facts.replaces if isinstance(facts, e.ContentReplaced | ContentMasked) else event.version
