"""Reads the sessions in a verified bundle, with no store, by the same rules as a transcript."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import IO

from minutebook.api.audit import ProvenEvent
from minutebook.api.bundle_file import StatedStream
from minutebook.api.sessions import Message
from minutebook.client.matters.records import Approval, SessionRecord, Shown, Withheld
from minutebook.client.matters.replaced_messages import ReplacedMessages
from minutebook.domain.events import Content, Event
from minutebook.domain.large_bodies import body_of, pieces, with_body
from minutebook.domain.messages import Blob, MediaPart, OpaquePart, Part, ToolCallPart, Usage
from minutebook.domain.runs import events as r
from minutebook.domain.session import description
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.domain.session.views import Span
from minutebook.domain.values import from_micros
from minutebook.projections.transcript.history import History
from minutebook.projections.transcript.messages import message_at
from minutebook.projections.transcript.projection import PROJECTION, project
from minutebook.store.log.event_log import Ref
from minutebook.store.log.mapper import parse_content
from minutebook.store.proofs.bundle_check import check_bundle
from minutebook.wire.envelope import foreign_event_fields
from minutebook.wire.trust import Trust

_Extent = tuple[int, int]
"""An offset and a size in the spool."""


@contextmanager
def verified_bundle(file: IO[bytes], trust: Trust) -> Iterator["BundleReader"]:
    """Verifies the whole file first. It is read once, so what is shown is what was verified."""
    with tempfile.TemporaryFile() as spool:
        yield BundleReader(file, trust, _Record(spool))


class _Record:
    """A bundle's events. Their content and blobs wait in a file, so that few are in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.events: dict[str, list[Event]] = {}
        self.sessions: dict[str, Session] = {}
        self.replacements: dict[Ref, Event] = {}
        """For each event that a purge masked, the event that has its content now."""
        self._spool = spool
        self._contents: dict[Ref, _Extent] = {}
        self._blobs: dict[str, _Extent] = {}

    def keep_event(self, proven: ProvenEvent, content: bytes | None) -> None:
        event = Event(
            **foreign_event_fields(proven.envelope),
            position=proven.position,
            recorded_at=from_micros(proven.recorded_micros),
            has_content=proven.content_digest is not None,
        )
        id_ = event.stream_id
        self.events.setdefault(id_, []).append(event)
        before = self.sessions.get(id_)
        self.sessions[id_] = before.after(event) if before else Session.begun(event)
        if content is not None:
            self._contents[id_, event.version] = self._spool.seek(0, os.SEEK_END), len(content)
            self._spool.write(content)
        if isinstance(event.facts, e.ContentReplaced):
            self.replacements[id_, event.facts.replaces] = event
            event = self.events[id_][event.facts.replaces - 1]
        self.open(event)  # Content that is signed but malformed must fail before any is shown.

    def keep_chunk(self, data: bytes) -> None:
        self._spool.seek(0, os.SEEK_END)
        self._spool.write(data)

    def end_blob(self, sha256: str, size: int) -> None:
        self._blobs[sha256] = self._spool.tell() - size, size

    def open(self, event: Event, *, original: bool = False) -> Content | None:
        ref, schema_version = (event.stream_id, event.version), event.schema_version
        if holder := self.replacements.get(ref):
            ref = (holder.stream_id, holder.version)
            schema_version = holder.facts_as(e.ContentReplaced).content_schema
        if ref not in self._contents:
            return None
        plain = self._read(self._contents[ref])
        return parse_content(plain, event.type, schema_version, original=original)

    def stream(
        self, stream_id: str, *, after: int, up_to: int, types: Sequence[str]
    ) -> Iterator[Event]:
        events = self.events[stream_id]
        return (events[at] for at in range(after, up_to) if events[at].type in types)

    def blob(self, blob: Blob) -> bytes:
        return self._read(self._blobs[blob.sha256])

    def _read(self, extent: _Extent) -> bytes:
        self._spool.seek(extent[0])
        return self._spool.read(extent[1])


class BundleReader:
    def __init__(self, file: IO[bytes], trust: Trust, record: _Record) -> None:
        self.checked = check_bundle(file, trust, record)
        self._record = record
        self._streams = streams = self.checked.statement.streams
        self._withheld = {(it.stream_id, version) for it in streams for version in it.withheld}
        self._masked = {
            (id_, e.first_version(record.events[id_][version - 1]))
            for id_, version in record.replacements
        }

    def sessions(self) -> list[SessionRecord]:
        """The session and its subagents. What it inherits is among the session's own messages."""
        first, *others = self._streams
        return [self._described(it) for it in (first, *(it for it in others if it.subagent_of))]

    def messages(self, session: SessionRecord) -> Iterator[Shown]:
        """The session's transcript, and then the recorded messages that a transcript hides."""
        record, lineage = self._record, self._lineage(session)
        events = self._history(session)
        with closing(sqlite3.connect(":memory:")) as tx:
            tx.executescript(PROJECTION.schema("sqlite"))
            project(tx, events, record)
            history = History(tx, lineage)
            places, marks = (
                history.places([Span(1, history.last)], hiding="context"),
                history.marks(),
            )
        replaced, placed = ReplacedMessages(), set[Ref]()
        for place in places:
            id_, stored = place.session_id, record.events[place.session_id]
            first, event = (
                stored[place.version - 1],
                stored[(place.correction or place.version) - 1],
            )
            marked = marks(place) | {"inherited": id_ != session.session_id}
            message = message_at(record, event, place.last_version, **marked)
            replaced.note(
                message := message.changed({"version": first.version, "position": first.position})
            )
            placed.add((id_, event.version))
            yield self._shown(message, event, is_replaced=False)
        for event in events:
            ref = (event.stream_id, event.version)
            if isinstance(event.facts, e.MessageFacts) and ref not in placed:
                message = message_at(record, event, len(record.events[event.stream_id]))
                if replaced.adds(event.facts, message):
                    yield self._shown(message, event, is_replaced=True)

    def usage(self, session: SessionRecord) -> Usage:
        """As in the session's row, it leaves out what ancestors and subagents used."""
        return self._record.sessions[session.session_id].usage

    def approvals(self, session: SessionRecord) -> list[Approval]:
        found: dict[tuple[str, str], Approval] = {}
        for event in self._history(session):
            if isinstance(facts := event.facts, r.InteractionOpened):
                found[event.stream_id, facts.interaction_id] = self._asked(event, facts)
            elif isinstance(facts, r.InteractionAnswered) and (
                it := found.get((event.stream_id, facts.interaction_id))
            ):
                it.verdict, it.by, it.actor = facts.verdict, facts.by, event.actor
                said, it.answered_at = self._record.open(event), event.happened_at
                it.answer = said.text if isinstance(said, e.TextContent) else ""
        return list(found.values())

    def files(self, session: SessionRecord) -> Iterator[OpaquePart | MediaPart]:
        """The files that were stored with the session's history, such as long results of tools."""
        for event in self._history(session):
            if not (isinstance(event.facts, e.SourceAdvanced) and event.facts.side_file):
                continue
            content = self._record.open(event, original=True)
            if isinstance(content, e.SourceContent) and content.original:
                parts = pieces(content.original)
                data = b"".join(
                    self._record.blob(it) if isinstance(it, Blob) else it for it in parts
                )
                try:
                    yield OpaquePart.unchecked({"kind": content.name, "text": data.decode()})
                except UnicodeDecodeError:
                    yield MediaPart.unchecked({"uri": content.name, "data": data})

    def _asked(self, event: Event, facts: r.InteractionOpened) -> Approval:
        content = self._record.open(event)
        parts = self._whole(content.parts) if isinstance(content, e.MessageContent) else []
        return Approval(
            stored_in=event.stream_id,
            version=event.version,
            asked_at=event.happened_at,
            kind=facts.kind,
            tool=next((it.name for it in parts if isinstance(it, ToolCallPart)), facts.tool),
            request="\n".join(it for it in map(body_of, parts) if isinstance(it, str)),
            withheld=self._why_withheld(event, is_gone=event.has_content and content is None),
        )

    def _history(self, session: SessionRecord) -> list[Event]:
        lineage = reversed(self._lineage(session))
        return [event for id_, _ in lineage for event in self._record.events[id_]]

    def _lineage(self, session: SessionRecord) -> list[Ref]:
        if session.session_id != self.checked.statement.session_id:
            return [(session.session_id, session.version)]
        return [(it.stream_id, it.version) for it in self._streams if not it.subagent_of]

    def _described(self, stream: StatedStream) -> SessionRecord:
        record, session = self._record, self._record.sessions[stream.stream_id]
        refs = (it for it in description.described_by(session) if it[0] in record.events)
        opened = ((ref, record.open(record.events[ref[0]][ref[1] - 1])) for ref in refs)
        contents = {ref: content for ref, content in opened if content}
        is_erased, (parent_id, relation) = session.id in self.checked.erased_streams, session.parent
        project = session.origin.project
        return SessionRecord(
            session_id=session.id,
            owner=session.owner,
            owner_name=None,
            version=stream.version,
            parent_id=stream.subagent_of or parent_id,
            relation=relation,
            status="erased" if is_erased else "hidden" if session.deleted else "present",
            title=description.title(session, contents),
            labels=description.details(session, session.labels_version, contents).labels or {},
            project=description.names(session, contents).get(project or "", project),
            harness=session.live.choices.harness or session.origin.harness,
        )

    def _shown(self, message: Message, event: Event, *, is_replaced: bool) -> Shown:
        why = self._why_withheld(event, is_gone=message.erased)
        return Shown(message.changed({"parts": self._whole(message.parts)}), why, [], is_replaced)

    def _whole(self, parts: Sequence[Part]) -> list[Part]:
        return [with_body(it, self._record.blob(it.blob)) if it.blob else it for it in parts]

    def _why_withheld(self, event: Event, *, is_gone: bool) -> Withheld | None:
        ref = (event.stream_id, event.version)
        if not is_gone:
            return "purged" if ref in self._masked else None
        if ref[0] in self.checked.erased_streams:
            return "erased"
        holder = self._record.replacements.get(ref)
        return (
            "left_out"
            if (ref[0], holder.version if holder else ref[1]) in self._withheld
            else "redacted"
        )
