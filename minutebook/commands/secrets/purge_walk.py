"""Finds every copy of one purge's text, and masks them a commit at a time."""

from asyncio import to_thread
from collections.abc import Iterator
from functools import partial

import orjson

from minutebook.commands.executor import Executor
from minutebook.commands.secrets.masked_content import spans_in
from minutebook.commands.secrets.replacement import replace_copies, replace_in_record
from minutebook.commands.secrets.staged_copies import mask_staged
from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.domain.identity.events import Access
from minutebook.domain.secrets import events as rules
from minutebook.domain.secrets.events import KeptCopies, PurgeCompleted, PurgeStarted, Reason
from minutebook.domain.secrets.traces import Finder
from minutebook.domain.session import events as e
from minutebook.store.keys.secret_digests import SecretDigests
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import Row
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.session_content import bodies_of, stored_bytes

_PAGE_EVENTS = 1000
_EVENTS_A_COMMIT = 200
_MASKING_SCANS = 3
_OWNERS_TYPES = ("session.", "schedule.", "service.", "memory.", "proposal.", "reflection.")
"""How the types begin whose content an owner may read. A hold's reason, for one, is not theirs."""
_Found = dict[str, list[int]]
"""Each stream that has the text, with the versions that have it."""


class PurgeWalk:
    """One purge's traversal. It is idempotent, so an interrupted one can simply be run again.

    It reads the log itself and trusts no read model, since a copy need not look like a secret.
    """

    def __init__(self, log: Log, executor: Executor, started: Event) -> None:
        self.scope = rules.scope_of(started)
        self._log = log
        self._executor = executor
        self._started = started
        self._id = started.stream_id
        self._facts = started.facts_as(PurgeStarted)
        self.finder: Finder = SecretDigests(log, started.tenant).finder([self._facts.traces])
        self._kept: list[KeptCopies] = []

    async def run(self) -> None:
        """Scans and masks until a scan finds nothing that it can mask.

        The text is barred from imports only once the first scan shows that it is not too common.
        So there is always a second scan, for what was imported during the first.
        """
        is_barred = await to_thread(self._log.claims.holders, [rules.bar(self._started)])
        most = None if is_barred else self._facts.most_events
        found = await self._scan(most)
        if most is not None and sum(map(len, found.values())) > most:
            self._kept = [_kept(id_, versions, "too_common") for id_, versions in found.items()]
            return
        await self._executor.commit_with_retry(self._barring)
        collected = self._facts.by_admin
        await to_thread(mask_staged, self._log, self.scope, self.finder, collected=collected)
        await self._mask_all(found)
        for scans in range(1, _MASKING_SCANS + 1):
            if not await self._mask_all(await self._scan(), only_check=scans == _MASKING_SCANS):
                return

    async def mask(
        self, stream_id: str, versions: list[int], *, only_check: bool = False
    ) -> Reason | None:
        """Masks the copies at these versions. If it can mask none, returns why."""
        [first] = await to_thread(self._log.page, stream_id, 0, 1)
        caller, can_mask = rules.purger(self._started, first.owner), False
        # Whoever looked for the text may have left it in the audit log, as what they asked.
        if not (isinstance(first.facts, Access) or first.type.startswith(_OWNERS_TYPES)):
            return "outside_sessions"

        def decide(some: list[int]) -> UnitOfWork:
            nonlocal can_mask
            if isinstance(first.facts, e.SessionCreated):
                session = self._log.session(caller.scope, stream_id, deleted=True)
                pending = replace_copies(self._log, caller, session, some, self.finder, self._id)
            else:
                pending = replace_in_record(
                    self._log, caller, stream_id, some, self.finder, self._id
                )
            can_mask |= bool(pending.drafts)
            return UnitOfWork(caller) if only_check else pending

        try:
            for start in range(0, len(versions), _EVENTS_A_COMMIT):
                async with self._executor.turn(stream_id):
                    some = versions[start : start + _EVENTS_A_COMMIT]
                    await self._executor.commit_with_retry(partial(decide, some))
        except errors.OnHold:
            return "held"
        except errors.UnderRetention:
            return "retained"
        except errors.PermissionDenied:
            return "collected"
        except (errors.SessionNotFound, errors.BlobNotFound):
            return None  # It was erased or redacted meanwhile, as the next scan will show.
        return None if can_mask else "name"

    def outcome(self) -> PurgeCompleted:
        """The counts are read from the log, because other processes may have done some work."""
        sessions, records, events, questions = set(), set(), 0, 0
        types = [e.ContentRedacted.type, rules.ContentMasked.type]
        select, after = self._log.rows.headers, self._started.position
        while rows := select(after, 2**62, _PAGE_EVENTS, None, types, [self._id]):
            for event in map(self._log.mapper.to_domain_event, rows):
                if isinstance(event.facts, e.ContentRedacted):
                    sessions.add(event.stream_id)
                    events += self._masked_by(event)
                elif isinstance(self._log.page(event.stream_id, 0, 1)[0].facts, Access):
                    questions += 1
                else:
                    records.add(event.stream_id)
                    events += 1
            after = rows[-1].id
        unreached: list[rules.Unreached] = ["backups", "exports", "agent_files"]
        if self._log.database.rows("SELECT 1 FROM relays LIMIT 1"):
            unreached.append("kafka_topic")
        most = limits.LISTED_SURVIVORS.value
        return PurgeCompleted(
            fingerprint=self._facts.fingerprint,
            whole_tenant=self._facts.whole_tenant,
            sessions=len(sessions),
            records=len(records),
            events=events,
            questions=questions,
            kept=self._kept[:most],
            unlisted=len(self._kept[most:]),
            unreached=unreached,
        )

    def _barring(self) -> UnitOfWork:
        pending = UnitOfWork(rules.purger(self._started, self._started.owner))
        if not self._log.claims.holders([bar := rules.bar(self._started)]):
            pending.conditions.claims.append((bar, self._id))
        return pending

    async def _mask_all(self, found: _Found, *, only_check: bool = False) -> bool:
        """Notes what is kept if no scan follows. Returns whether any copy could be masked."""
        reasons = {
            id_: await self.mask(id_, it, only_check=only_check) for id_, it in found.items()
        }
        self._kept = [_kept(id_, found[id_], it or "still_arriving") for id_, it in reasons.items()]
        return None in reasons.values()

    def _masked_by(self, redaction: Event) -> int:
        """A redaction also lists the replacements of an earlier purge, which must not count."""
        versions = redaction.facts_as(e.ContentRedacted).versions
        events = self._log.fetch((redaction.stream_id, version) for version in versions).values()
        return sum(not isinstance(event.facts, e.ContentReplaced) for event in events)

    async def _scan(self, most: int | None = None) -> _Found:
        """It stops early once it has found more than `most` events."""
        found: _Found = {}
        pages, count = self._pages(), 0
        while (page := await to_thread(next, pages, None)) is not None:
            for event in page:
                found.setdefault(event.stream_id, []).append(event.version)
            if most is not None and (count := count + len(page)) > most:
                break
        return found

    def _pages(self) -> Iterator[list[Event]]:
        select, after, head = self._log.rows.from_position, 0, self._log.rows.last_position()
        while rows := select(after + 1, _PAGE_EVENTS, head, owner=self.scope.only_owner):
            events = ((row, self._log.mapper.to_domain_event(row)) for row in rows)
            yield [it for row, it in events if self.scope.covers(it) and self._has_text(row, it)]
            after = rows[-1].id

    def _has_text(self, row: Row, event: Event) -> bool:
        if not (self._facts.by_admin or event.type.startswith(_OWNERS_TYPES)):
            return False
        occurs_in = self.finder.occurs_in
        if occurs_in(row.state) and any(map(occurs_in, _values(orjson.loads(row.state)["facts"]))):
            return True
        if not event.has_content:
            return False
        data = stored_bytes(self._log, event)
        if (
            data is not None
            and not isinstance(event.facts, e.OutputStarted)
            and not occurs_in(data)
        ):
            return False
        return any(any(spans_in(self._log, self.finder, it)) for it in bodies_of(self._log, event))


def _kept(stream_id: str, versions: list[int], reason: Reason) -> KeptCopies:
    return KeptCopies(stream_id=stream_id, events=len(versions), reason=reason)


def _values(facts: object) -> Iterator[bytes]:
    if isinstance(facts, str):
        yield facts.encode()
    elif isinstance(facts, dict | list):
        for inner in facts.values() if isinstance(facts, dict) else facts:
            yield from _values(inner)
