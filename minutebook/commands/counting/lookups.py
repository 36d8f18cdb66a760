"""Finds the identities of some entries, and what has been counted under them."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from minutebook.commands.counting.first_release import FirstRelease
from minutebook.domain.counting import marks
from minutebook.domain.counting.counts import Counts, Reported
from minutebook.domain.counting.identities import Context, Countable, Identity, identify
from minutebook.domain.counting.rules import response_claims, response_digests
from minutebook.domain.counting.tally import Tally, scope_of
from minutebook.domain.entries import CountedAs, Entry
from minutebook.domain.events import Claim, Content, Event
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.store.keys.sealing import Key
from minutebook.store.keys.tenant_keys import tenant_key
from minutebook.store.log.event_log import Log, Ref

_USAGE_TYPES = (e.UsageRecorded.type, e.UsageCorrected.type)


class Arriving(NamedTuple):
    """Entries on their way into a session."""

    session: Session
    naming: NameHasher
    entries: Sequence[Entry]
    identities: Mapping[int, Identity]


def arriving(
    log: Log,
    session: Session,
    naming: NameHasher,
    entries: Sequence[Entry],
    created: Content | None = None,
) -> Arriving:
    """Identifies the entries. `created` is the session's first content, if that is not stored."""
    context = _Context(log, session, naming, entries, created)
    return Arriving(session, naming, entries, identify(entries, context))


class _Context(Context):
    def __init__(
        self,
        log: Log,
        session: Session,
        naming: NameHasher,
        entries: Sequence[Entry],
        created: Content | None,
    ) -> None:
        super().__init__(session, naming)
        self._log, self._entries, self._created = log, entries, created
        self._key: Key | None = None

    def for_tenant(self, purpose: str, value: str) -> str:
        self._key = self._key or tenant_key(self._log, self.session.tenant)
        return self._key.digest(purpose, value)

    def harness_session_id(self) -> str | None:
        return self._details.harness_session_id if isinstance(self._details, e.Details) else None

    def exporter(self, hint: CountedAs) -> str | None:
        event = self._exported.get((hint.session_id, hint.version)) if hint.session_id else None
        # The time tells the event from one that took its version after a restore.
        if event and (event.tenant, event.recorded_at) == (self.session.tenant, hint.recorded_at):
            return event.stream_id
        return None

    @cached_property
    def _details(self) -> Content | None:
        first = self.session.id, 1
        return self._created or self._log.contents([first]).get(first)

    @cached_property
    def _exported(self) -> dict[Ref, Event]:
        hints = (it for entry in self._entries if entry.source for it in entry.source.counted_as)
        return self._log.fetch((it.session_id, it.version) for it in hints if it.session_id)


def look_up(log: Log, batches: Sequence[Arriving]) -> Counts:
    """Reads what the rules need to count these entries, which are all for one owner."""
    counts = Counts(holders=log.claims.holders({it for one in batches for it in _claims(one)}))
    for one in batches:
        if one.session.version > 1 and counts.holders:  # A new session has no reports or copies.
            counts.reported |= _reported(log, one, counts.holders)
            counts.descendants.update(_descendants(log, one, counts.holders))
    _complete(log, counts, batches)
    return counts


def look_up_anew(log: Log, counts: Counts, batch: Arriving, keeping: Container[str]) -> None:
    """Adds to `counts`, so that the rules decide as if the session had counted nothing yet.

    The session stays in the tallies whose digests are in `keeping`, and in those of its telemetry.
    """
    counts.holders |= log.claims.holders({it for it in _claims(batch) if it not in counts.holders})
    counts.descendants.update(_descendants(log, batch, counts.holders))
    for tally in _complete(log, counts, [batch]):
        is_telemetrys = tally.occasion and tally.occasion.way == "t"
        if not (tally.digest in keeping or is_telemetrys or marks.is_telemetrys(tally.digest)):
            tally.shares.pop(batch.session.id, None)


def _complete(log: Log, counts: Counts, batches: Sequence[Arriving]) -> list[Tally]:
    """Reads the tallies that `counts` lacks, and returns them."""
    things = [(one.session.id, it) for one in batches for it in _countables(one)]
    wanted = {it.digest for _, it in things}
    wanted.update(d for _, it in things if it.marks for d in (it.marks.own, *it.marks.theirs))
    wanted.update(it.tally for it in counts.reported.values() if it.tally)
    read = _read_tallies(log, counts, wanted)
    read += _read_tallies(log, counts, {it.same_as for it in read if it.same_as})
    counts.keys.update((one.session.id, one.naming.for_stream) for one in batches)
    compared = filter(None, (counts.tallies.get(it.digest) for _, it in things if it.said))
    for session_id in {it.first_session for it in compared} - {"", *counts.keys}:
        if key := log.keys.get(session_id):
            counts.keys[session_id] = key.digest
    reuses = {digest for session_id, it in things for digest in counts.alternatives(it, session_id)}
    read += _read_tallies(log, counts, reuses)
    first_release = FirstRelease(log, counts)
    for one in batches:
        first_release.adopt(*one)
    counts.own_sessions.update(one.session.id for one in batches)
    known = (wanted | reuses).intersection(counts.tallies)
    named = {session_id for digest in known for session_id in counts.tally(digest).shares}
    named.update(it.counted_by for _, it in things if it.counted_by)
    others = filter(None, map(log.load, named - counts.own_sessions))
    owner = batches[0].session.owner
    counts.own_sessions.update(
        it.id for it in others if it.owner == owner and not (it.deleted or it.key_destroyed)
    )
    return read


def _countables(batch: Arriving) -> Iterator[Countable]:
    return (it for identity in batch.identities.values() for it in identity.counted.values())


def _descendants(
    log: Log, batch: Arriving, holders: Mapping[Claim, str]
) -> Iterator[tuple[str, str]]:
    """Finds the holders that the session must not be linked to, since that would make a loop."""
    session = batch.session
    claims = (Claim(session.owner, it.message) for it in batch.identities.values() if it.message)
    others = set() if session.copied_from else set(map(holders.get, claims)) - {session.id}
    for holder in filter(None, others):
        seen: set[str] = set()
        parent_id: str | None = holder
        while parent_id and parent_id not in seen and (found := log.load(parent_id)):
            seen.add(parent_id)
            parent_id = found.origin.parent_id if found.origin.relation else found.copied_from
        if session.id in seen:
            yield session.id, holder


def _claims(batch: Arriving) -> list[Claim]:
    session, identities = batch.session, batch.identities.values()
    claims = [Claim(session.owner, it.message) for it in identities if it.message]
    claims += [Claim(session.owner, alias) for it in identities for alias in it.aliases]
    for digest in _responses(batch):
        claims += response_claims(session.owner, session.id, digest)
    return claims


def _responses(batch: Arriving) -> set[str]:
    reports = (entry for entry in batch.entries if entry.type == "usage")
    return {digest for entry in reports for digest in response_digests(entry, batch.naming)}


def _read_tallies(log: Log, counts: Counts, digests: Collection[str]) -> list[Tally]:
    scopes = {scope_of(digest): digest for digest in digests if digest not in counts.tallies}
    read = [Tally.read(scopes[it], claims) for it, claims in log.claims.of_scopes(scopes).items()]
    counts.tallies.update((tally.digest, tally) for tally in read)
    return read


def _reported(
    log: Log, batch: Arriving, holders: Mapping[Claim, str]
) -> dict[tuple[str, str], Reported]:
    """What the session was told earlier about the responses in these entries."""
    session = batch.session
    wanted = {
        digest
        for digest in _responses(batch)
        if session.id in map(holders.get, response_claims(session.owner, session.id, digest))
    }
    is_import = any(entry.source for entry in batch.entries)
    found: dict[tuple[str, str], Reported] = {}
    for event in log.backwards(session.id, session.version, _USAGE_TYPES) if wanted else ():
        facts = event.facts
        if not (isinstance(facts, e.UsageRecorded | e.UsageCorrected) and facts.response in wanted):
            continue
        key, reported = (session.id, facts.response), facts.reported or facts.usage
        latest = found.get(key) or Reported(reported, facts.tally)
        if isinstance(facts, e.UsageRecorded) or not facts.withdrawn:
            source_id = facts.source.id if facts.source else None
            found[key] = latest._replace(source_id=source_id, message_id=facts.message_id)
            # Only an import needs to know the source of the first report.
            if is_import and isinstance(facts, e.UsageCorrected):
                continue
        wanted.remove(facts.response)
        if not wanted:
            break
    return found
