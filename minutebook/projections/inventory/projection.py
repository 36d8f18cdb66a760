"""The inventory projection: one row for each session, with the facets that lists filter on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from minutebook.domain.events import Event, Facts
from minutebook.domain.runs.events import RunQueued, TurnEnded
from minutebook.domain.schedules.events import ScheduleDeleted
from minutebook.domain.schedules.state import Schedule
from minutebook.domain.services.events import ServiceDeleted
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import SessionBriefed
from minutebook.domain.session.project_names import short_name
from minutebook.domain.session.reparse import SessionReparsed
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.projections.engine.projection import Projection
from minutebook.projections.from_log.memory import revision_id
from minutebook.projections.inventory import (
    agent_ids,
    listings,
    message_times,
    schedules,
    scores,
    session_counts,
)
from minutebook.store.database import Transaction, insert, lookup
from minutebook.store.log.event_log import Log

EVER_LABELLED = "ever_labelled"
"""The facet of the labels that a session has or once had."""
ANY_TOOL = "*"

NEVER = 2**62
"""The value of the `deletion` column (a log position) for a session that is not deleted."""
# Deleting a session frees its key for reuse. A subagent that names its parent only by key therefore
# belongs to the earliest session with that key that was not yet deleted when the subagent began.
PARENT_BY_KEY = """(
    SELECT parent.id FROM sessions AS parent
    WHERE parent.key = {key} AND parent.deletion > {created} ORDER BY parent.created LIMIT 1
)"""
CHILD_BY_KEY = f"""
    parent_id IS NULL AND parent_key = (SELECT key FROM sessions WHERE id = ?)
    AND {PARENT_BY_KEY.format(key="sessions.parent_key", created="sessions.created")} = ?
"""
"""A condition that matches a parent's children by key. Bind the parent's id twice."""

_STORED = """
    SELECT id, state, created, deletion, gone FROM {keys} CROSS JOIN sessions WHERE id = column1
"""
_REPLACE = """
    ON CONFLICT (id) DO UPDATE
    SET (updated_at, status, archived, parent_id, state, position, deletion, gone, kept)
    = (excluded.updated_at, excluded.status, excluded.archived, excluded.parent_id, excluded.state,
       excluded.position, excluded.deletion, excluded.gone, excluded.kept)
"""


class _Entry(NamedTuple):
    """A session's row. For a deleted session, `session` is its state just before the deletion.

    A kept session is different: it can still grow, so its state follows its events.
    """

    session: Session | None
    created: int
    deletion: int = NEVER
    gone: bool = False


def project(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    streams: dict[str, list[Event]] = {}
    timetables: dict[str, list[Event]] = {}
    for event in events:
        is_listed = event.type.startswith(listings.TYPES)
        if is_listed:
            listings.project(tx, event)
        if event.type.startswith(schedules.TYPES):
            timetables.setdefault(event.stream_id, []).append(event)
        elif not is_listed:
            streams.setdefault(event.stream_id, []).append(event)
    for own in timetables.values():
        schedules.project(tx, own)
    stored = {
        id_: _Entry(Session.model_validate_json(state), *rest)
        for id_, state, *rest in lookup(tx, _STORED, ([id_] for id_ in streams))
    }
    rows, facets, entries = [], [], []
    for stream_id, own in streams.items():
        entry = stored.get(stream_id) or _Entry(None, own[0].position)
        entries.append(entry := _after_all(entry, own, log))
        if entry.session:
            rows.append(_row(entry.session, entry))
            facets += _new_facets(tx, stream_id, own)
    insert(tx, "sessions", rows, then=_REPLACE)
    insert(tx, "facets", facets, then="ON CONFLICT DO NOTHING")
    agent_ids.project(tx, events, log)
    message_times.project(tx, events)
    deleted = {it.session.id for it in entries if it.session and it.deletion != NEVER}
    scores.project(tx, events, deleted)
    session_counts.update(tx, _not_deleted(stored.values()), _not_deleted(entries))


def _after_all(entry: _Entry, events: Sequence[Event], log: Log) -> _Entry:
    if entry.deletion == NEVER and e.SessionDeleted not in {type(it.facts) for it in events}:
        return _Entry(reduce(Session.fold, events, entry.session), entry.created)
    for event in events:
        entry = _after(entry, event, log)
    return entry


def _after(entry: _Entry, event: Event, log: Log) -> _Entry:
    if entry.session and entry.session.kept:
        kept = entry.session.after(event)
        return entry._replace(session=kept, gone=kept.key_destroyed)
    if entry.deletion != NEVER:
        return entry._replace(gone=entry.gone or isinstance(event.facts, e.KeyDestroyed))
    if not isinstance(event.facts, e.SessionDeleted):
        return _Entry(Session.fold(entry.session, event), entry.created)
    session, created = entry.session, entry.created
    # A deletion is applied even to a parked stream, so earlier events may have been skipped.
    if (not session or session.version < event.version - 1) and (now := log.load(event.stream_id)):
        session = log.as_of(now, event.version - 1)
        created = log.rows.of_stream(now.id, limit=1)[0].id
    if session and (event.facts.kept or session.kept):
        session = session.after(event)
    return _Entry(session, created, event.position, bool(session and session.key_destroyed))


PROJECTION = Projection(
    "inventory",
    ".".join(["13", *(kind.shape.partition("/")[2] for kind in (Session, Schedule))]),
    project,
    forgets_on=lambda facts: isinstance(facts, e.SessionDeleted | ScheduleDeleted | ServiceDeleted),
    opens_content=False,
)


def _not_deleted(entries: Iterable[_Entry]) -> list[Session]:
    return [it.session for it in entries if it.session and it.deletion == NEVER]


def _row(session: Session, entry: _Entry) -> tuple[object, ...]:
    origin = session.origin
    return (
        *(session.id, session.owner, session.tenant, to_micros(session.updated_at), entry.created),
        *(origin.kind, session.state, session.archived),
        *(origin.key, session.parent[0], origin.parent_key),
        session.model_dump_json(exclude_defaults=True),
        *(session.position, entry.deletion, entry.gone),
        (session.collected if entry.deletion == NEVER else session.kept) and not entry.gone,
    )


def _new_facets(
    tx: Transaction, session_id: str, events: Sequence[Event]
) -> list[Sequence[object]]:
    """Return the facet rows to insert. Also record spawns, and delete replaced labels."""
    facets: dict[tuple[str, str | None], int] = {}
    labels: dict[tuple[str, str | None], int] | None = None
    for event in events:
        facts = event.facts
        if event.trace_id:
            facets.setdefault(("trace_id", event.trace_id), event.position)
        if type(facts) in _WITHOUT_FACETS:
            continue
        if isinstance(facts, SessionReparsed | e.SessionUpdated) and facts.project:
            tx.execute("DELETE FROM facets WHERE session_id = ? AND name = 'project'", [session_id])
            facets = {facet: at for facet, at in facets.items() if facet[0] != "project"}
            facets["project", facts.project] = event.position
            facets["project", short_name(facts.project)] = event.position
        for facet in _facets(facts):
            facets.setdefault(facet, event.position)
        if isinstance(facts, e.SessionCreated | e.SessionUpdated) and facts.labels is not None:
            labels = {("label", label): event.position for label in facts.labels}
            facets = {(EVER_LABELLED, label): event.position for label in facts.labels} | facets
        elif isinstance(facts, e.SubagentLinked) and facts.call_id:
            spawn = [session_id, facts.child_id or facts.child_key, event.version, event.owner]
            tx.execute("INSERT INTO spawns VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", spawn)
    if labels is not None:
        tx.execute("DELETE FROM facets WHERE session_id = ? AND name = 'label'", [session_id])
        facets |= labels
    owner = events[0].owner
    return [(session_id, name, value, at, owner) for (name, value), at in facets.items() if value]


_WITHOUT_FACETS = frozenset({e.HarnessEventRecorded, e.SourceAdvanced, e.OutputContinued})
"""The commonest events that have no facets, which are skipped to save time."""
_WithModel = e.SessionCreated | e.RunStarted | e.OutputStarted | e.UsageRecorded | e.UsageCorrected
_WithStopReason = e.OutputClosed | e.RunEnded | TurnEnded


def _facets(facts: Facts) -> Iterator[tuple[str, str | None]]:
    if isinstance(facts, e.MessageAppended):
        if facts.describes_session:
            yield from (("model", facts.model), ("stop_reason", facts.stop_reason))
            for call in facts.calls:
                yield "tool", call.tool
            for result in facts.results:
                if result.failed:
                    yield from (("failed_tool", result.tool), ("failed_tool", ANY_TOOL))
        return
    if isinstance(facts, e.MessageFacts) and not facts.counts:
        return
    if isinstance(facts, e.UsageRecorded) and facts.inherited and not facts.tally:
        return
    if isinstance(facts, _WithModel):
        yield "model", facts.model
    if isinstance(facts, _WithStopReason):
        yield "stop_reason", facts.stop_reason
    match facts:
        case e.SessionCreated():
            yield from (("harness", facts.harness), ("project", facts.project))
            yield "project", facts.project and short_name(facts.project)
            yield "service", facts.service.service_id if facts.service else None
        case RunQueued():
            yield "harness", facts.choices.harness
        case SessionBriefed():
            yield from (("given", revision_id(*revision)) for revision in facts.revisions)
