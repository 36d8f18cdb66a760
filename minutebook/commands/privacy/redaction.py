"""Finds all the events in a session that repeat the content of an event being redacted."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.runs.events import InteractionOpened
from minutebook.domain.session import events as e
from minutebook.domain.session.append_rules import echoes_of
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log


class RedactionPlan(NamedTuple):
    gone: list[Event]
    """The events to redact: the target and those that repeat it, unless already redacted."""
    kept_blobs: set[str]
    """The blobs that the remaining events refer to."""
    barred: set[str]
    """Digests of source records and echoed texts, which a later import must not bring back."""


def plan_redaction(log: Log, session: Session, version: int) -> RedactionPlan:
    def history(*types: str) -> Iterator[Event]:
        return log.stream(session.id, up_to=session.version, types=types, sealed=False)

    [event] = log.stream(session.id, after=version - 1, up_to=version)
    if isinstance(event.facts, e.SourceAdvanced):
        raise errors.InvalidArgument(
            "That event records a whole imported file and cannot be redacted. "
            "Erase the session instead."
        )
    target = _Target(log, session, event)
    redactions = (it.facts_as(e.ContentRedacted) for it in history(e.ContentRedacted.type))
    before = {version for it in redactions for version in it.versions}
    found = RedactionPlan([], set(), set(target.echoes))
    for event in history():
        if event.version in before or not event.has_content:
            continue
        if not target.is_repeated_by(event):
            found.kept_blobs.update(event.blobs)
            continue
        found.gone.append(event)
        if (source := line_of(event)) and source.record:
            found.barred.add(source.record)
    return found


def repeating(log: Log, session: Session, versions: Iterable[int]) -> set[int]:
    """Every version that redacting `versions` would remove, found in one pass over the session."""
    events = log.fetch((session.id, version) for version in versions).values()
    targets = [_Target(log, session, event) for event in events]
    return {
        event.version
        for event in log.stream(session.id, up_to=session.version, sealed=False)
        if event.has_content and any(target.is_repeated_by(event) for target in targets)
    }


class _Target:
    def __init__(self, log: Log, session: Session, event: Event) -> None:
        self._log = log
        self._event = event
        self._first = _first_said(event)
        self._line = line_of(event)
        self._parts: list[Part] = []
        self.echoes: set[str] = set()
        content = log.open(event) if isinstance(event.facts, e.MessageAppended) else None
        if isinstance(content, e.MessageContent):
            self._parts = content.parts
            if self._line:
                bodies = [content.preview or "", *map(body_of, content.parts)]
                texts = (body for body in bodies if isinstance(body, str))
                self.echoes = set(echoes_of(texts, log.name_hasher(session)))

    def is_repeated_by(self, event: Event) -> bool:
        facts, own, line = event.facts, self._event.facts, line_of(event)
        if _first_said(event) == self._first:
            return True
        if line and self._line and rules.same_record(self._line, line):
            return True
        match facts:
            case e.HarnessEventRecorded():
                return not self.echoes.isdisjoint(facts.echoes)
            case e.StateRecorded() if isinstance(own, e.MessageFacts):
                repeats = own.repeats if isinstance(own, e.MessageAppended) else []
                return facts.summary or not {*facts.tags}.isdisjoint(repeats)
            case InteractionOpened() if event.run_id == self._event.run_id:
                calls = own.calls if isinstance(own, e.MessageAppended) else []
                return any(call.id == facts.call_id for call in calls)
            case e.MessageAppended() if isinstance(own, e.MessageAppended) and self._parts:
                is_copy = facts.role == own.role and not (facts.counts and own.counts)
                return is_copy and self._parts == self._parts_of(event)
        return False

    def _parts_of(self, event: Event) -> list[Part] | None:
        place = (event.stream_id, event.version)
        content = self._log.contents([place]).get(place)
        return content.parts if isinstance(content, e.MessageContent) else None


def line_of(event: Event) -> e.SourceRange | None:
    if isinstance(event.facts, e.SessionFacts) and not isinstance(event.facts, e.SourceAdvanced):
        return event.facts.source
    return None


def _first_said(event: Event) -> int:
    """The version where the event's text first appeared: its first chunk, or its steer."""
    facts = event.facts
    if isinstance(facts, e.MessageAppended) and facts.derived_from and not facts.injected:
        source = facts.derived_from[0]
        return source.version if source.stream_id == event.stream_id else event.version
    return e.first_version(event)
