"""Places, lists and releases legal holds.

A hold can be placed only on data whose key still exists, and that key cannot be destroyed while the
hold lasts.
"""

from asyncio import to_thread
from contextlib import suppress
from dataclasses import replace

from minutebook.api import erasure as m
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Change, Claim, Event
from minutebook.domain.memory.events import MemoryRevised
from minutebook.domain.owner_scope import EVERY_OWNER
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.privacy.erasure import HoldDetails, HoldPlaced, HoldReleased
from minutebook.domain.session.state import Session
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import label_holds, labelled
from minutebook.store.lookups.owners import owners_with_keys

_MOST_OWNERS_LABELS = limits.EVENT_BYTES.value // 40
"""As many digests as fit in an event. A hold covers any further owners by its text alone."""


class Holds:
    def __init__(self, log: Log, committer: Committer) -> None:
        self._log = log
        self._committer = committer

    async def place(self, caller: Caller, command: m.PlaceHold) -> m.PlacedHold:
        if bool(command.session_id) == bool(command.owner or command.labels):
            raise errors.InvalidArgument("A hold needs either session_id, or owner or labels.")
        if command.owner == EVERY_OWNER and not command.labels:
            raise errors.InvalidArgument("owner: a hold on everyone needs labels.", field="owner")
        try:
            [placed] = await self._committer.commit_pending(
                await to_thread(self._placing, caller, command)
            )
        except WriteConflict:
            raise (errors.SessionErased if command.session_id else errors.OwnerNotFound) from None
        return m.PlacedHold(hold=await to_thread(self._row, placed))

    async def again(self, caller: Caller, facts: HoldPlaced, hold_id: str) -> None:
        """Place a hold that a restore has lost, even if its session is lost too."""
        key, details = Key.generate(hold_id), HoldDetails(reason="Placed again after a restore.")
        await self._committer.commit_pending(self._holding(caller, facts, details, key))

    async def release(self, caller: Caller, command: m.ReleaseHold) -> m.Released:
        events = await to_thread(self._log.page, command.id, 0, 2)
        if not (events and isinstance(facts := events[0].facts, HoldPlaced)):
            raise errors.HoldNotFound
        if events[0].tenant != caller.tenant:
            raise errors.HoldNotFound
        if len(events) == 1:
            pending = UnitOfWork(replace(caller, owner=events[0].owner))
            pending.note(HoldReleased(session_id=facts.session_id), command.id, 2)
            pending.conditions.releases = [(None, command.id)]
            with suppress(WriteConflict):  # A concurrent call has released it.
                await self._committer.commit_pending(pending)
        await self._committer.confirm_replicated()
        return m.Released()

    def page(self, tenant: str, query: m.ListHolds) -> m.HoldPage:
        scope, size = rules.holds_of_tenant(tenant), query.page_size
        ids = self._log.claims.holders_in(scope, size + 1, query.page_token)
        placed = self._log.fetch((id_, 1) for id_ in ids[:size]).values()
        return m.HoldPage(
            holds=list(map(self._row, placed)), next_page_token=ids[size - 1] if ids[size:] else ""
        )

    def _placing(self, caller: Caller, command: m.PlaceHold) -> UnitOfWork:
        details = HoldDetails(reason=command.reason, labels=command.labels or None)
        if command.labels:
            return self._holding(caller, self._on_labels(caller, command), details, Key.generate())
        if not command.session_id:
            return self._holding(caller, HoldPlaced(), details, Key.generate())
        session = self._log.session(caller.scope, command.session_id, deleted=True)
        if session.key_destroyed:
            raise errors.SessionNotFound if session.deleted else errors.SessionErased
        _, *ancestors = (id_ for id_, _ in self._log.lineage(session))
        facts = HoldPlaced(
            session_id=session.id,
            ancestors=ancestors,
            told=self._told(session),
            key=session.origin.key,
        )
        pending = self._holding(caller, facts, details, Key.generate())
        pending.conditions.guards.append(KeyAlive(session.id))
        return pending

    def _on_labels(self, caller: Caller, command: m.PlaceHold) -> HoldPlaced:
        whole_tenant = command.owner in ("", EVERY_OWNER)
        owners = owners_with_keys(self._log, caller.tenant) if whole_tenant else [caller.owner]
        wanted = labelled.wanted_by(self._log, owners, command.labels).values()
        return HoldPlaced(
            labels=label_holds.digests(self._log, caller.tenant, command.labels),
            whole_tenant=whole_tenant,
            owners_labels=[it for own in wanted for it in own.labels][:_MOST_OWNERS_LABELS],
        )

    def _told(self, session: Session) -> list[str]:
        """The streams that the session's briefing refers to, which a hold on it must cover too."""
        if (briefed := session.live.briefing) is None:
            return []
        given = self._log.fetch(briefed.revisions).values()
        told = [text for it in given if (text := it.facts_as(MemoryRevised).text)]
        told += [briefed.instruction.stream_id] if briefed.instruction else []
        if briefed.passage and (source := self._log.load(briefed.passage.session_id)):
            told += [id_ for id_, _ in self._log.lineage(source)]
        return told

    def _holding(
        self, caller: Caller, facts: HoldPlaced, details: HoldDetails, key: Key
    ) -> UnitOfWork:
        scopes = rules.claimed_by_hold(facts, caller.tenant, caller.owner)
        scopes.append(rules.holds_of_tenant(caller.tenant))
        claims = tuple(Claim(scope, key.id) for scope in scopes)
        pending = UnitOfWork(caller)
        if not facts.whole_tenant:
            pending.conditions.guards.append(KeyAlive(caller.owner))
        placed = Change(facts, details, claims=claims)
        pending.start(key, self._log.keys.master, placed)
        return pending

    def _row(self, placed: Event) -> m.Hold:
        facts, content = placed.facts_as(HoldPlaced), self._log.open(placed)
        details = content if isinstance(content, HoldDetails) else HoldDetails()
        return m.Hold(
            id=placed.stream_id,
            owner=EVERY_OWNER if facts.whole_tenant else placed.owner,
            session_id=facts.session_id,
            reason=details.reason,
            by_label=bool(facts.labels),
            labels=details.labels or {},
            placed_by=placed.actor,
            placed_at=placed.recorded_at,
        )
