"""Looks up in the log what an append's rules need to know. Most appends need nothing."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from minutebook.commands.counting.lookups import arriving, look_up
from minutebook.domain.counting.identities import is_unique, may_be_copy, prompt_tokens
from minutebook.domain.entries import Entry
from minutebook.domain.events import Claim, Event
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import corrections, pieces, telemetry
from minutebook.domain.session import events as e
from minutebook.domain.session.append_rules import (
    AppendLookups,
    claims_wanted,
    messages_named,
    minted_version,
    record_claim,
)
from minutebook.domain.session.reparse import CompactionRevised, MessageRevised
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import event_indexes

_MESSAGE_TYPES = (
    *(e.MessageAppended.type, e.OutputStarted.type, e.Compacted.type),
    *(MessageRevised.type, CompactionRevised.type),
)
_VERSION_TYPES = (e.MessageAppended.type, e.MessageCorrected.type, e.Compacted.type)
_VALUE_TYPES = (e.SessionUpdated.type, e.UsageRecorded.type, e.UsageCorrected.type)


def gather(
    log: Log, session: Session, entries: Sequence[Entry], naming: NameHasher, *, fresh: bool
) -> AppendLookups:
    """Without `fresh`, chosen message ids and the random ids of live entries are not looked up.

    A duplicate id then causes a conflict at the commit, and the command is decided again.
    """
    claims = set(claims_wanted(session, entries, naming, chosen_ids=fresh))
    named = messages_named(entries, naming)
    lookups = AppendLookups()
    if any(map(may_be_copy, entries)):
        batch = arriving(log, session, naming, entries)
        lookups.identities = batch.identities
        if not all(_seems_new(session, it, naming, fresh=fresh) for it in entries):
            lookups.counts = look_up(log, [batch])
    if claims or named:
        lookups.claimed = set(log.claims.holders(claims))
        lookups.messages = _existing_messages(log, session, named)
        lookups.documents = corrections.Versions(
            _latest_versions(log, session, entries, lookups.claimed, naming),
            _latest_values(log, session, entries, lookups.claimed, naming),
        )
    if session.telemetry_from and any(map(telemetry.may_supersede, entries)):
        after, up_to = session.telemetry_from - 1, session.version
        lookups.telemetry = list(log.stream(session.id, after=after, up_to=up_to, sealed=False))
    return lookups


def _seems_new(session: Session, entry: Entry, naming: NameHasher, *, fresh: bool) -> bool:
    """Whether the entry may be counted as new unseen, since the commit fails if it is not."""
    if entry.type != "usage":
        return not ((fresh or entry.source) and may_be_copy(entry))
    if fresh or entry.source or entry.inherited or entry.aliases or entry.former_id:
        return False
    if not entry.response_id:
        return True
    # A report without the prompt's size is a correction, and a plain id is often used again.
    is_first = prompt_tokens(entry.usage) > 0 and is_unique(entry.response_id)
    return is_first and naming.for_owner("response", entry.response_id) != session.latest_response


def _latest_versions(
    log: Log, session: Session, entries: Sequence[Entry], claimed: set[Claim], naming: NameHasher
) -> dict[int, corrections.Latest]:
    """Finds the documents' messages that the session has already."""
    wanted = {
        entry.source.start: entry.source
        for entry in entries
        if entry.source and corrections.message_claim(session.id, entry) in claimed
    }
    found = {}
    for event, was in _latest_events(log, session, wanted, _VERSION_TYPES):
        source, size = wanted[was.start], 0
        is_same = was.record == naming.for_stream("record", source.record_id)
        if not (is_same or was.id == naming.for_owner("source", source.name)):
            content = log.open(event)
            size = corrections.size_of(
                content.parts if isinstance(content, e.MessageContent) else []
            )
        is_unverified = event.version < (session.adopted_version or 0)
        facts = event.facts_as(e.MessageFacts)
        found[was.start] = corrections.Latest(facts, event.version, size, is_unverified)
    return found


def _latest_values(
    log: Log, session: Session, entries: Sequence[Entry], claimed: set[Claim], naming: NameHasher
) -> dict[int, e.SourceRange]:
    """For each title or usage that the session has had before, finds its latest value's source."""
    sources = (it.source for it in entries if it.source and corrections.is_value(it))
    starts = {it.start for it in sources if record_claim(session, it, naming) in claimed}
    return {was.start: was for _, was in _latest_events(log, session, starts, _VALUE_TYPES)}


def _latest_events(
    log: Log, session: Session, starts: Iterable[int], types: Collection[str]
) -> Iterator[tuple[Event, e.SourceRange]]:
    """For each `source.start` of a document, yields the latest event that has one of the types.

    It uses the index, because scanning the session for each batch of a file would be quadratic.
    """
    found = (event_indexes.from_line(log, session.id, start) for start in starts)
    waiting = [[it for it in versions if it <= session.version] for versions in found]
    while by_last := {versions.pop(): versions for versions in waiting if versions}:
        for event in log.fetch((session.id, version) for version in by_last).values():
            source = event.facts_as(e.SessionFacts).source if event.type in types else None
            if source and source.generation == pieces.GENERATION:
                del by_last[event.version]
                yield event, source
        waiting = [*by_last.values()]


def _existing_messages(log: Log, session: Session, named: set[str]) -> set[str]:
    """The message ids in `named` that exist. Only ids from outside this session need a scan."""
    missing = named - {session.tip}
    if missing:
        claims = log.claims.holders([Claim(session.id, id_) for id_ in missing])
        versions = filter(None, (minted_version(session, id_) for id_ in missing))
        minted = log.fetch((session.id, v) for v in versions if v <= session.version).values()
        missing -= {claim.digest for claim in claims}
        missing -= {it.facts.message_id for it in minted if isinstance(it.facts, e.MessageFacts)}
    for stream_id, version in log.lineage(session) if missing else ():
        for event in log.backwards(stream_id, version, _MESSAGE_TYPES):
            if isinstance(event.facts, e.MessageFacts):
                missing.discard(event.facts.message_id)
            if not missing:
                return named
    return named - missing
