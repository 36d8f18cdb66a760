"""The transcript read model: the order of each session's messages and rewinds, without content."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson

from minutebook.domain.events import Event, Facts
from minutebook.domain.session import events as e
from minutebook.domain.session.views import Jump, Span, Turn, active_spans, clip, within
from minutebook.projections.engine.projection import Projection
from minutebook.store.database import Transaction, insert
from minutebook.store.log.event_log import Log, Ref

_REWINDS = """
    SELECT version, message_id, (
        SELECT max(version) FROM messages m INDEXED BY messages_by_id
        WHERE m.session_id = r.session_id AND m.message_id = r.message_id AND m.version < r.version
    )
    FROM rewinds r WHERE session_id = ? AND version <= ? ORDER BY version
"""


def project(tx: Transaction, events: Sequence[Event], _log: Log) -> None:
    messages, rewinds, extended, destroyed = [], [], {}, []
    for event in events:
        facts, ref = event.facts, (event.stream_id, event.version)
        if isinstance(facts, e.MessageFacts):
            messages.append((*ref, event.version, facts.message_id, *_shape(facts)))
        elif isinstance(facts, e.OutputContinued | e.OutputClosed):
            extended[event.stream_id, facts.started] = event.version
        elif isinstance(facts, e.Rewound):
            rewinds.append((*ref, facts.to))
        elif _is_gone(facts):
            destroyed.append([event.stream_id])
    insert(tx, "messages", messages)
    insert(tx, "rewinds", rewinds)
    tx.executemany(
        "UPDATE messages SET last_version = ? WHERE session_id = ? AND version = ?",
        [(last, *ref) for ref, last in extended.items()],
    )
    tx.executemany("DELETE FROM messages WHERE session_id = ?", destroyed)
    tx.executemany("DELETE FROM rewinds WHERE session_id = ?", destroyed)


def _is_gone(facts: Facts) -> bool:
    """True for a deletion's key destruction. An erased session keeps its rows, without content."""
    return isinstance(facts, e.KeyDestroyed) and facts.erasure is None


PROJECTION = Projection("transcript", "2", project, forgets_on=_is_gone, opens_content=False)


def _shape(facts: e.MessageFacts) -> tuple[str | None, str | None, str | None]:
    tools = None
    if isinstance(facts, e.MessageAppended) and (facts.calls or facts.results):
        ids = [[call.id for call in facts.calls], [result.id for result in facts.results]]
        tools = orjson.dumps([*ids, facts.only_tools]).decode()
    return (
        None if facts.visibility == "everywhere" else facts.visibility,
        (facts.keep_from or "") if isinstance(facts, e.Compacted) else None,
        tools,
    )


class Segment(NamedTuple):
    """One stream's part of a forked history. Its version `v` has the ordinal `base + v`."""

    session_id: str
    base: int
    version: int


class Place(NamedTuple):
    """A message's location. `last_version` is the version of its last chunk in this history."""

    ordinal: int
    session_id: str
    version: int
    last_version: int
    is_summary: bool
    tools: str | None

    def turn(self, own_session: str) -> Turn:
        calls, results, only_tools = orjson.loads(self.tools) if self.tools else ((), (), False)
        ancestor = "" if self.session_id == own_session else self.session_id
        return Turn(self.ordinal, calls, results, ancestor, only_tools)


class History:
    """A session at one version, with everything that it inherits."""

    def __init__(self, tx: Transaction, lineage: Sequence[Ref]) -> None:
        self._tx = tx
        self._segments: list[Segment] = []
        self.last = 0
        for session_id, version in reversed(lineage):
            self._segments.append(Segment(session_id, self.last, version))
            self.last += version
        self.active = active_spans(list(self._jumps()), self.last)
        self.compaction, self.context_from = self._last_compaction()

    def places(
        self, spans: Sequence[Span], *, hiding: str, backward: bool = False, limit: int = 2**62
    ) -> list[Place]:
        """The messages within the spans, except those whose visibility is `hiding`."""
        pieces = [
            (segment, span)
            for segment in self._segments
            for span in clip(spans, segment.base + 1, segment.base + segment.version)
        ]
        found: list[Place] = []
        for (session_id, base, version), span in reversed(pieces) if backward else pieces:
            rows = self._tx.execute(
                "SELECT version, last_version, keep_from IS NOT NULL, tools FROM messages"
                " WHERE session_id = ? AND version BETWEEN ? AND ?"
                " AND coalesce(visibility, '') != ?"
                f" ORDER BY version {'DESC' if backward else ''} LIMIT ?",
                [session_id, span.first - base, span.last - base, hiding, limit - len(found)],
            ).fetchall()
            found += (
                Place(base + at, session_id, at, min(last, version), is_summary, tools)
                for at, last, is_summary, tools in rows
            )
            if len(found) == limit:
                break
        return found

    def context(self) -> list[Place]:
        """Return the model context: the last summary, the messages it kept, and all later ones."""
        places = self.places(self._context_spans(), hiding="transcript")
        summary = [place for place in places if place.ordinal == self.compaction]
        return summary + [place for place in places if not place.is_summary]

    def context_tail(self, count: int) -> list[Place] | None:
        """Return about `count` messages from the end of the context, or None if it has fewer."""
        places = self.places(self._context_spans(), hiding="transcript", backward=True, limit=count)
        return [it for it in places[::-1] if not it.is_summary] if len(places) == count else None

    def _context_spans(self) -> list[Span]:
        return clip(self.active, self.context_from, self.last)

    def _jumps(self) -> Iterator[Jump]:
        for session_id, base, version in self._segments:
            for at, message_id, own in self._tx.execute(_REWINDS, [session_id, version]).fetchall():
                if message_id is None:
                    yield Jump(base + at, 0)
                # A rewind to a message that was never recorded must not hide the history.
                elif to := base + own if own else self._find(message_id, before=base + 1):
                    yield Jump(base + at, to)

    def _last_compaction(self) -> tuple[int, int]:
        """Return the ordinals of the last compaction and of the first message it kept, or zeros."""
        for session_id, base, version in reversed(self._segments):
            for at, keep_from in self._tx.execute(
                "SELECT version + ?, keep_from FROM messages INDEXED BY compactions"
                " WHERE session_id = ? AND version <= ? AND keep_from IS NOT NULL"
                " ORDER BY version DESC",
                [base, session_id, version],
            ).fetchall():
                if within(self.active, at):
                    kept = self._find(keep_from, before=at)
                    return at, kept if kept and within(self.active, kept) else at
        return 0, 0

    def _find(self, message_id: str, *, before: int) -> int | None:
        for session_id, base, version in reversed(self._segments):
            [(found,)] = self._tx.execute(
                "SELECT max(version) FROM messages INDEXED BY messages_by_id"
                " WHERE session_id = ? AND message_id = ? AND version <= ?",
                [session_id, message_id, min(version, before - base - 1)],
            ).fetchall()
            if found:
                return int(base + found)
        return None
