"""Finds all the events in a session that repeat the content of an event being redacted."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from minutebook.commands.privacy import side_files
from minutebook.commands.privacy.line_copies import line_of, on_copies_of
from minutebook.commands.privacy.masked_quotes import echoes_before_masking
from minutebook.commands.privacy.superseded_copies import other_accounts
from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part, ToolResultPart
from minutebook.domain.runs.events import InteractionOpened
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces, telemetry
from minutebook.domain.session.redaction_bars import echo_of_result, echoes_of
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import event_indexes
from minutebook.store.lookups.redactions import events_at, redacted_versions

_CHUNK_TYPES = (e.OutputContinued.type, e.OutputClosed.type)
_CHUNK_PAGE_EVENTS = 64


class RedactionPlan(NamedTuple):
    gone: list[Event]
    """The events to redact: the target and those that repeat it, unless already redacted."""
    kept_blobs: set[str]
    """The redacted events' blobs that must be kept, because other events still refer to them."""
    barred: set[str]
    """Digests of source records and echoed texts, which a later import must not bring back."""


def plan_redaction(log: Log, session: Session, version: int) -> RedactionPlan:
    [event] = log.stream(session.id, after=version - 1, up_to=version)
    if isinstance(event.facts, e.ContentReplaced):
        return plan_redaction(log, session, event.facts.replaces)
    if isinstance(event.facts, e.SourceAdvanced) and not event.facts.side_file:
        raise errors.InvalidArgument(
            "That event records a whole imported file and cannot be redacted. "
            "Erase the session instead."
        )
    target = _Target(log, session, event)
    return plan_of(
        log,
        session,
        target.repeats(),
        target.lines.values(),
        target.echoes | target.own_tags,
        event,
    )


def plan_of(
    log: Log,
    session: Session,
    events: Iterable[Event],
    lines: Iterable[e.SourceRange],
    echoes: set[str],
    *targets: Event,
) -> RedactionPlan:
    """Plans the removal of `events`, which were read from `lines` and quoted with `echoes`.

    The plan says which of the blobs of `targets` are kept, even if they were redacted before.
    """
    before = redacted_versions(log, session.id)
    gone = [it for it in events if it.version not in before]
    replacements = log.replacements(session.id, [it.version for it in gone])
    gone += (it._replace(sealed=None) for it in events_at(log, session.id, replacements.values()))
    records = {line.record for line in (*lines, *map(line_of, gone)) if line and line.record}
    blobs = {blob for it in (*targets, *gone) for blob in it.blobs}
    sharing = set(event_indexes.linking(log, session.id, with_any=blobs) if blobs else ())
    others = events_at(log, session.id, sharing.difference(before, (it.version for it in gone)))
    kept = {blob for it in others if it.sealed for blob in it.blobs}
    files = side_files.bars_for(log, session, gone)
    return RedactionPlan(gone, kept & blobs, echoes | records | files)


def repeating(log: Log, session: Session, versions: Iterable[int]) -> set[int]:
    """Every version that redacting `versions` would remove."""
    named = [*events_at(log, session.id, versions)]
    replaced = (it.facts.replaces for it in named if isinstance(it.facts, e.ContentReplaced))
    targets = (_Target(log, session, it) for it in (*named, *events_at(log, session.id, replaced)))
    found = {event.version for target in targets for event in target.repeats()}
    return found.union(log.replacements(session.id, found).values())


class _Target:
    def __init__(self, log: Log, session: Session, event: Event) -> None:
        self._log = log
        self._session = session
        self._event = event
        self._first = _first_said(event)
        self._parts: list[Part] = []
        self.echoes: set[str] = set()
        self.own_tags: set[str] = set()
        """For a message from a document or from telemetry, what keeps its later versions out."""
        self._tags: set[str] = set()
        self._versions: set[int] = set()
        for each in (*self._all_versions(), *other_accounts(log, session, event)):
            self._versions.add(each.version)
            if isinstance(each.facts, e.MessageAppended):
                self._take(each, each.facts)
        self._tags |= self.own_tags
        self._quoting = [it._replace(sealed=None) for it in self._candidates() if self._quotes(it)]
        copies = (it for it in self._quoting if isinstance(it.facts, e.MessageAppended))
        self.lines = on_copies_of(log, session, filter(None, map(line_of, (event, *copies))))
        """The events that share an imported line with the target or with a copy, by version."""

    def repeats(self) -> list[Event]:
        """The target and the events that repeat it, in order and without their content."""
        others = self.lines.keys() - {event.version for event in self._quoting}
        on_lines = events_at(self._log, self._session.id, others)
        events = [*self._quoting, *(event._replace(sealed=None) for event in on_lines)]
        stems = side_files.stems_in(self._log, [self._event])
        files = side_files.with_stems(self._log, self._session, stems)
        events += (it for it in files if it.version != self._event.version)
        return sorted((it for it in events if it.has_content), key=lambda it: it.version)

    def is_repeated_by(self, event: Event) -> bool:
        return event.version in self.lines or self._quotes(event)

    def _all_versions(self) -> Iterator[Event]:
        """The target and, if it was read from a document, everything at its place in any file."""
        line = line_of(self._event)
        if not line or line.generation != pieces.GENERATION:
            yield self._event
            return
        self.own_tags.add(pieces.tag_of(line.start))
        versions = event_indexes.from_line(self._log, self._session.id, line.start)
        stored = (it for it in versions if it <= self._session.version)
        yield from events_at(self._log, self._session.id, stored)

    def _take(self, event: Event, facts: e.MessageAppended) -> None:
        self._tags.update(facts.repeats)
        if isinstance(content := self._log.open(event), e.MessageContent):
            self._parts = content.parts
            if line_of(event):
                bodies = [content.preview or "", *map(body_of, content.parts)]
                texts = [body for body in bodies if isinstance(body, str)]
                naming = self._log.name_hasher(self._session)
                results = (it.call_id for it in content.parts if isinstance(it, ToolResultPart))
                self.echoes.update(echoes_of([*texts, *map(echo_of_result, results)], naming))
                self.echoes |= echoes_before_masking(self._log, self._session.id, texts)
                if facts.is_telemetry:
                    self.own_tags |= telemetry.traces_of(facts.role, content.parts, naming)

    def _candidates(self) -> Iterator[Event]:
        """Yield every event that `_quotes` can accept, and as few others as possible."""
        log, session, own = self._log, self._session, self._event.facts
        # No index leads from a copy to its original, so a copy is compared with every event.
        if isinstance(own, e.MessageAppended) and not own.counts:
            return log.stream(session.id, up_to=session.version)
        versions = {*self._versions, self._first, *self._chunks()}
        versions.update(event_indexes.linking(log, session.id, with_any=self._traces()))
        return events_at(log, session.id, (it for it in versions if it <= session.version))

    def _chunks(self) -> Iterator[int]:
        """If the target's text began as a streamed message, yield its later chunks' versions."""
        log, session_id, after = self._log, self._session.id, self._first
        [first] = log.stream(session_id, after=after - 1, up_to=after, sealed=False)
        if not isinstance(first.facts, e.OutputStarted):
            return
        while after < self._session.version:
            up_to = after + _CHUNK_PAGE_EVENTS
            for event in log.stream(
                session_id, after=after, up_to=up_to, types=_CHUNK_TYPES, sealed=False
            ):
                if e.first_version(event) == self._first:
                    yield event.version
                    if isinstance(event.facts, e.OutputClosed):
                        return
            after = up_to

    def _traces(self) -> set[str]:
        """Return the texts to search for in the envelopes that `event_indexes.linking` covers.

        If such an event repeats the target, its envelope contains at least one of them.
        """
        own = self._event.facts
        traces = {f'"version":{self._first}}}', *self.echoes}  # The first ends a `derived_from`.
        traces |= {f'"{tag}"' for tag in self._tags}
        if isinstance(own, e.MessageFacts):
            traces.add('"summary":true')
        if isinstance(own, e.MessageAppended):
            traces |= {f'"{call.id}"' for call in own.calls}
            traces |= {'"inherited":true', '"visibility":"context"'}
        return traces

    def _quotes(self, event: Event) -> bool:
        """Whether the event is the target, or has its text for a reason other than its line."""
        facts, own = event.facts, self._event.facts
        if _first_said(event) == self._first or event.version in self._versions:
            return True
        match facts:
            case e.HarnessEventRecorded():
                return not self.echoes.isdisjoint(facts.echoes)
            case e.StateRecorded():
                is_summary = facts.summary and isinstance(own, e.MessageFacts)
                return is_summary or not self._tags.isdisjoint(facts.tags)
            case InteractionOpened() if event.run_id == self._event.run_id:
                calls = own.calls if isinstance(own, e.MessageAppended) else []
                return any(call.id == facts.call_id for call in calls)
            case e.MessageAppended() if isinstance(own, e.MessageAppended) and self._parts:
                is_copy = facts.role == own.role and not (facts.counts and own.counts)
                return is_copy and self._parts == self._parts_of(event)
        return False

    def _parts_of(self, event: Event) -> list[Part] | None:
        content = self._log.open(event)
        return content.parts if isinstance(content, e.MessageContent) else None


def _first_said(event: Event) -> int:
    """The version where the event's text first appeared: its first chunk, or its steer."""
    facts = event.facts
    if isinstance(facts, e.MessageAppended) and facts.derived_from and not facts.injected:
        source = facts.derived_from[0]
        return source.version if source.stream_id == event.stream_id else event.version
    return e.first_version(event)
