"""Replays the ledger into a restored or recovered log, before any process serves it.

Entries are applied in their original order, so each destruction meets the same legal holds as it
did the first time. A hold may have been placed while an erasure ran, so an erasure is not carried
out all at once at its start entry. Each recorded destruction is repeated at its own entry. Any
remaining work is done at the erasure's completion entry.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from minutebook.api.erasure import ReleaseHold
from minutebook.api.identity import RevokeToken
from minutebook.commands.executor import Executor
from minutebook.commands.identity.sign_ins import SignIns
from minutebook.commands.identity.tokens import Tokens
from minutebook.commands.privacy import destruction, erase_memory, side_files
from minutebook.commands.privacy.erasures import Erasures
from minutebook.commands.privacy.holds import Holds
from minutebook.commands.recovery.restore_purges import LostPurges, is_of_a_purge
from minutebook.commands.recovery.restore_withdrawals import LostWithdrawals, caller_of
from minutebook.commands.runs.commands import RunCommands
from minutebook.commands.schedules.commands import ScheduleCommands, Timing
from minutebook.domain import errors
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Caller, Claim, Event, Facts
from minutebook.domain.identity.events import LinkUsed, SignedOut, TokenRevoked
from minutebook.domain.memory.events import ReviewPolicySet
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.privacy.erasure import (
    ErasureCompleted,
    ErasureStarted,
    HoldPlaced,
    HoldReleased,
)
from minutebook.domain.privacy.retention import CleanupEnded, MinimumRetentionSet
from minutebook.domain.services.events import SecretRotated
from minutebook.domain.services.state import Service
from minutebook.domain.session.collected import collected_keys_of
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.domain.session.state import Session
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.redactions import events_at, redacted_versions
from minutebook.store.recovery.ledger import event_of
from minutebook.store.recovery.seen_events import SeenEvent

_OF_THE_TENANT = (ReviewPolicySet, CleanupEnded, MinimumRetentionSet, HoldReleased)
_SPARED = (errors.OnHold, errors.UnderRetention, errors.PermissionDenied)


async def reapply(log: Log, entries: Iterable[SeenEvent], lost: Collection[SeenEvent]) -> int:
    """Apply the ledger, and return the number of lost commands that were repeated.

    `lost` holds the entries that the log lacks and that no earlier recovery has applied. A command
    whose subject is missing from the log is not counted.
    """
    committer = Committer(log, lambda _: None)
    executor = Executor(log, committer)
    try:
        lacked = await _LedgerReplay(log, executor, committer).run(entries, set(lost))
        await RunCommands(log, executor).after_restore()
        await ScheduleCommands(log, executor, Timing()).after_restore()
        return lacked
    finally:
        await executor.close()
        await committer.close()


def _is_of_the_tenant(facts: Facts) -> bool:
    if isinstance(facts, HoldPlaced):
        return facts.whole_tenant
    if isinstance(facts, rules.ErasureTarget):
        return facts.by_label
    return isinstance(facts, _OF_THE_TENANT)


class _LedgerReplay:
    def __init__(self, log: Log, executor: Executor, committer: Committer) -> None:
        async def no_index_yet(_caller: Caller, _position: int) -> None:
            """Skip the purge check: read models apply these erasures before answering queries."""

        self._executor = executor
        self._log = log
        self._committer = committer
        self._erasures = Erasures(log, self._executor, no_index_yet)
        self._holds = Holds(log, committer)
        self._tokens = Tokens(log, executor)
        self._withdrawals = LostWithdrawals(log, executor, committer)
        self._purges = LostPurges(log, executor, committer)
        self._sign_ins = SignIns(log, committer)
        self._reached: defaultdict[str, list[str]] = defaultdict(list)
        """For each erasure under way, the sessions that it is known to have reached."""

    async def run(self, entries: Iterable[SeenEvent], lost: set[SeenEvent]) -> int:
        lacked: set[str] = set()
        secrets = {}
        for entry in sorted({*entries, *lost}, key=lambda it: (it.recorded_micros, it.position)):
            event = event_of(entry)
            if is_of_a_purge(event.facts):
                if await self._purges.apply(event):
                    lacked.add(event.command_id)
                continue
            # If the log has lost the owner, it has lost their data too. Only their tenant-wide
            # decisions still apply.
            if not (self._has(event.owner, 1) or _is_of_the_tenant(event.facts)):
                continue
            match event.facts:
                case (
                    KeyDestroyed(erasure=str(erasure_id))
                    | ContentRedacted(erasure=str(erasure_id))
                    | OtherKeyDestroyed(erasure=str(erasure_id))
                ) if not self._has(erasure_id, 1):
                    await self._without_its_start(event, erasure_id)
                case KeyDestroyed(erasure=str(erasure_id), key=key):
                    await self._destroyed(erasure_id, event, key)
                case ContentRedacted(erasure=str(erasure_id), versions=versions):
                    await self._redacted(erasure_id, event, versions)
                case OtherKeyDestroyed(erasure=str(erasure_id)):
                    if found := self._under_way(erasure_id):
                        eraser = rules.eraser(found[0], event.owner)
                        await self._erase_other(eraser, event.stream_id, erasure_id)
                case ErasureCompleted():
                    await self._complete(event.stream_id, was_completed=True)
                case SecretRotated():
                    secrets[event.stream_id] = event
                case ErasureStarted() | HoldPlaced() | HoldReleased() | TokenRevoked():
                    # Look for the type, since a token's renewal may have the same version here.
                    if not self._log.page(event.stream_id, 0, 1, [event.type]):
                        with suppress(errors.HoldNotFound, errors.TokenNotFound, WriteConflict):
                            await self._decided(event)
                            lacked.add(event.command_id)
                case SignedOut() | LinkUsed() as ended:
                    is_live = ended.expires_at > self._log.now()
                    if is_live and await self._sign_ins.record(caller_of(event), ended):
                        lacked.add(event.command_id)
                case _ if entry in lost:
                    if await self._withdrawals.apply(event):
                        lacked.add(event.command_id)
        await self._withdrawals.finish()
        for last in secrets.values():
            if await self._executor.commit_with_retry(partial(self._rotation, last)):
                lacked.add(last.command_id)
        for erasure_id in self._log.claims.holders_in(rules.ERASING):
            await self._complete(erasure_id)
        await self._purges.finish()
        return len(lacked)

    def _rotation(self, last: Event) -> UnitOfWork:
        """Restore a service's webhook secret to the last one in the ledger."""
        pending, service = UnitOfWork(caller_of(last)), self._log.aggregate(last.stream_id)
        digest = last.facts.digest if isinstance(last.facts, SecretRotated) else None
        if isinstance(service, Service) and not service.deleted and service.secret != digest:
            pending.note(SecretRotated(digest=digest), service.id, service.version + 1)
        return pending

    async def _decided(self, event: Event) -> None:
        match event.facts:
            case ErasureStarted() as facts:
                await self._committer.commit_pending(
                    destruction.beginning(caller_of(event), facts, event.stream_id)
                )
            case HoldPlaced() as facts:
                await self._holds.again(caller_of(event), facts, event.stream_id)
            case HoldReleased():
                await self._holds.release(caller_of(event), ReleaseHold(id=event.stream_id))
            case TokenRevoked():
                await self._tokens.revoke(caller_of(event), RevokeToken(id=event.stream_id))

    async def _without_its_start(self, event: Event, erasure_id: str) -> None:
        """Repeat one destruction, for an erasure whose start entry is missing from the ledger."""
        caller, log = replace(caller_of(event), role="admin", overrides_retention=True), self._log
        if isinstance(event.facts, KeyDestroyed):
            erase = partial(destruction.erase, log, caller, erasure_id=erasure_id, hide=False)
            await self._change(event.stream_id, erase)
        elif isinstance(event.facts, ContentRedacted):
            for version in filter(partial(self._has, event.stream_id), event.facts.versions):
                redact = partial(
                    destruction.redact, log, caller, version=version, erasure_id=erasure_id
                )
                await self._change(event.stream_id, redact)
        else:
            await self._erase_other(caller, event.stream_id, erasure_id)

    async def _destroyed(self, erasure_id: str, event: Event, key: str | None) -> None:
        if not (found := self._under_way(erasure_id)):
            return
        (started, facts), session_id = found, event.stream_id
        eraser = rules.eraser(started, event.owner)
        if self._has(session_id, 1):
            await self._change(
                session_id,
                lambda session: destruction.erase(
                    self._log, eraser, session, erasure_id, hide=facts.of_person
                ),
            )
        if facts.session_id or facts.by_label:
            await self._reach(started, session_id, key, event.owner)

    async def _erase_other(self, caller: Caller, stream_id: str, erasure_id: str) -> None:
        """Repeat the erasure of a stream other than a session.

        The stream may be a memory text that is current again, because the backup was made before
        its proposal was undone.
        """
        if self._has(stream_id, 1):
            erase = partial(erase_memory.words, self._log, caller, stream_id, erasure_id)
            with suppress(*_SPARED):
                await self._executor.commit_with_retry(erase)

    async def _redacted(self, erasure_id: str, redaction: Event, versions: list[int]) -> None:
        if not (found := self._under_way(erasure_id)):
            return
        (started, facts), session_id = found, redaction.stream_id
        # Version 1 is the same event after a restore, but a later version may be another event.
        events = events_at(self._log, session_id, versions)
        same = [it for it in events if it.version == 1 or it.recorded_at <= redaction.recorded_at]
        # The messages that name a side file will be gone before the erasure is completed.
        targets = [it.version for it in same if it.version == 1 or side_files.is_side_file(it)]
        if session_id == facts.session_id and self._redacted_version(facts):
            # Redacting the event that was asked for reaches the rest, unless the log has lost it.
            targets = sorted((it.version for it in same), key=lambda it: it != facts.version)
        eraser = rules.eraser(started, redaction.owner)
        redact = partial(destruction.redact, self._log, eraser, erasure_id=erasure_id)
        while targets:
            await self._change(session_id, partial(redact, version=targets[0]))
            done = redacted_versions(self._log, session_id)
            targets = [version for version in targets[1:] if version not in done]

    async def _complete(self, erasure_id: str, *, was_completed: bool = False) -> None:
        if not (found := self._under_way(erasure_id)):
            return
        started, facts = found
        if facts.by_label:
            # The backup may have the label on a session that had lost it by the time of the
            # erasure. So search by label only if the ledger cannot say what was erased.
            aims = self._aims_reached(erasure_id) + [facts] * (not was_completed)
        elif facts.session_id is None:
            aims = [facts]
        elif facts.version is not None:
            version = self._redacted_version(facts)
            aims = [facts.changed({"version": version})] if version else []
        else:
            await self._reach(started, facts.session_id, facts.key, started.owner)
            aims = self._aims_reached(erasure_id)
        await self._erasures.carry_out(started, aims)

    def _aims_reached(self, erasure_id: str) -> list[ErasureStarted]:
        reached = dict.fromkeys(self._reached.pop(erasure_id, ()))
        return [ErasureStarted(session_id=session_id) for session_id in reached]

    async def _reach(self, started: Event, session_id: str, key: str | None, owner: str) -> None:
        """Add a session to the erasure's targets.

        If the log has lost the session, use its session key instead. Target the session that now
        has the key and the subagents that name the key, and add a tombstone for the key.
        """
        reached = self._reached[started.stream_id]
        if self._has(session_id, 1):
            reached.append(session_id)
        elif key:
            keyed = [Claim(it, key) for it in (owner, collected_keys_of(owner))]
            reached += self._log.claims.holders(keyed).values()
            reached += self._log.spawned(None, key)
            pending = UnitOfWork(caller := rules.eraser(started, owner))
            pending.conditions.claims.append((rules.tombstone(caller, key), started.stream_id))
            with suppress(WriteConflict):  # The tombstone exists already.
                await self._committer.commit_pending(pending)

    async def _change(self, session_id: str, decide: Callable[[Session], UnitOfWork]) -> None:
        if session := self._log.load(session_id):
            with suppress(*_SPARED):
                await self._executor.commit_with_retry(lambda: decide(session))

    def _redacted_version(self, facts: ErasureStarted) -> int | None:
        """The version to redact, or None if the log has lost that event.

        Leaf hashes are compared, since after a restore another event may have the same version.
        """
        if not (facts.session_id and facts.first):
            return None
        found = self._log.page(facts.session_id, facts.first.version - 1, 1)
        same = found and found[0].leaf_hash.hex() == facts.first.leaf_hash
        return facts.first.version if same else None

    def _under_way(self, erasure_id: str) -> tuple[Event, ErasureStarted] | None:
        events = self._log.page(erasure_id, 0, 2)
        if len(events) == 1 and isinstance(facts := events[0].facts, ErasureStarted):
            return events[0], facts
        return None

    def _has(self, stream_id: str, version: int) -> bool:
        return bool(self._log.rows.of_stream(stream_id, gt=version - 1, limit=1))
