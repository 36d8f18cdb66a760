"""The inventory: every session that is not deleted, newest activity first."""

from collections.abc import Iterator, Sequence

from minutebook.domain.events import Event
from minutebook.domain.schedule.events import ScheduleDeleted
from minutebook.domain.schedule.state import SHAPE as SCHEDULE_SHAPE
from minutebook.domain.service.events import ServiceDeleted
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import SessionBriefed
from minutebook.domain.session.run_events import RunQueued
from minutebook.domain.session.state import SHAPE, Session, fold
from minutebook.domain.values import to_micros
from minutebook.projections import listings, schedules
from minutebook.projections.memory import revision_id
from minutebook.projections.projection import Projection, Reader
from minutebook.store.database import Transaction, insert, lookup
from minutebook.store.log import Log, Ref
from minutebook.wire.models import SessionRow

ANY_TOOL = "*"

_STORED = "SELECT id, state, created FROM {keys} CROSS JOIN sessions WHERE id = column1"
_REPLACE = """
    ON CONFLICT (id) DO UPDATE SET (updated_at, status, archived, state, position)
    = (excluded.updated_at, excluded.status, excluded.archived, excluded.state, excluded.position)
"""
_PARENT = "SELECT id FROM sessions WHERE key = ?"
_SPAWN = "SELECT session_id, version FROM spawns WHERE child IN (?, ?) AND owner = ? LIMIT 1"


def project(tx: Transaction, events: Sequence[Event], _log: Log) -> None:
    streams: dict[str, list[Event]] = {}
    timetables: dict[str, list[Event]] = {}
    for event in events:
        if event.type.startswith(listings.TYPES):
            listings.project(tx, event)
            continue
        kind = timetables if event.type.startswith("schedule.") else streams
        kind.setdefault(event.stream_id, []).append(event)
    for own in timetables.values():
        schedules.project(tx, own)
    stored = {id_: rest for id_, *rest in lookup(tx, _STORED, ([id_] for id_ in streams))}
    rows, facets = [], []
    for stream_id, own in streams.items():
        state, created = stored.get(stream_id, (None, own[0].position))
        session = Session.model_validate_json(state) if state else None
        for event in own:
            session = fold(session, event)
        if session and session.deleted:
            tx.execute("DELETE FROM sessions WHERE id = ?", [stream_id])
            tx.execute("DELETE FROM facets WHERE session_id = ?", [stream_id])
            tx.execute("DELETE FROM spawns WHERE session_id = ?", [stream_id])
        elif session:
            rows.append(_row(session, created))
            facets += _new_facets(tx, stream_id, own)
    insert(tx, "sessions", rows, then=_REPLACE)
    insert(tx, "facets", facets, then="ON CONFLICT DO NOTHING")


PROJECTION = Projection(
    "inventory",
    f"5.{SHAPE}.{SCHEDULE_SHAPE}",
    project,
    forgets_on=lambda facts: isinstance(facts, e.SessionDeleted | ScheduleDeleted | ServiceDeleted),
    opens_content=False,
)


def with_relatives(model: Reader, log: Log, row: SessionRow) -> SessionRow:
    """A subagent imported before its parent is joined to it here."""
    if row.relation != "subagent" or not (session := log.load(row.id, fresh=False)):
        return row
    origin = session.origin
    with model.read() as tx:
        parent = tx.execute(_PARENT, [origin.parent_key]).fetchone()
        spawn = tx.execute(_SPAWN, [session.id, origin.key, session.owner]).fetchone()
    return row.model_copy(
        update={
            "parent_id": row.parent_id or (parent and parent[0]),
            "spawn_call_id": row.spawn_call_id or (spawn and _call_id(log, spawn)),
        }
    )


def _call_id(log: Log, link: Ref) -> str:
    event = log.fetch([link])[link]
    call_id: str = vars(event.facts)["call_id"]
    content = log.open(event)
    return content.names.get(call_id, call_id) if content and content.names else call_id


def _row(session: Session, created: int) -> tuple[object, ...]:
    origin = session.origin
    return (
        *(session.id, session.owner, session.tenant, to_micros(session.updated_at), created),
        *(origin.kind, session.state, session.archived),
        *(origin.key, origin.parent_id, origin.parent_key),
        session.model_dump_json(exclude_defaults=True),
        session.position,
    )


def _new_facets(
    tx: Transaction, session_id: str, events: Sequence[Event]
) -> list[Sequence[object]]:
    """Also records the session's spawns, and drops the labels that it has replaced."""
    facets: dict[tuple[str, str | None], int] = {}
    labels: dict[tuple[str, str | None], int] | None = None
    for event in events:
        facts = event.facts
        for facet in _facets(event):
            facets.setdefault(facet, event.position)
        if isinstance(facts, e.SessionCreated | e.SessionUpdated) and facts.labels is not None:
            labels = {("label", label): event.position for label in facts.labels}
        elif isinstance(facts, e.SubagentLinked) and facts.call_id:
            spawn = [session_id, facts.child_id or facts.child_key, event.version, event.owner]
            tx.execute("INSERT INTO spawns VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", spawn)
    if labels is not None:
        tx.execute("DELETE FROM facets WHERE session_id = ? AND name = 'label'", [session_id])
        facets |= labels
    return [(session_id, name, value, at) for (name, value), at in facets.items() if value]


def _facets(event: Event) -> Iterator[tuple[str, str | None]]:
    facts = vars(event.facts)
    yield "trace_id", event.trace_id
    if facts.get("inherited") or facts.get("visibility") == "context":
        return
    for name in ("harness", "model", "project", "stop_reason"):
        yield name, facts.get(name)
    if isinstance(event.facts, RunQueued):
        yield "harness", event.facts.choices.harness
    if isinstance(event.facts, e.SessionCreated) and event.facts.service:
        yield "service", event.facts.service.service_id
    if isinstance(event.facts, SessionBriefed):
        yield from (("given", revision_id(*revision)) for revision in event.facts.revisions)
    if isinstance(event.facts, e.MessageAppended):
        for call in event.facts.calls:
            yield "tool", call.tool
        for result in event.facts.results:
            if result.failed:
                yield from (("failed_tool", result.tool), ("failed_tool", ANY_TOOL))
