"""The inventory: every session that is not deleted, newest activity first."""

from collections.abc import Iterator, Sequence

from minutebook.domain import limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.naming import OwnerNaming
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
from minutebook.projections.paging import page_token, place_in
from minutebook.projections.projection import Projection, Reader
from minutebook.projections.rows import row_of
from minutebook.projections.scope import naming_of, rows_of
from minutebook.store.database import Transaction, insert, lookup, marks
from minutebook.store.log import Log, Ref
from minutebook.wire.models import ListSessions, SessionPage, SessionRow

ANY_TOOL = "*"

_STORED = "SELECT id, state, created FROM {keys} CROSS JOIN sessions WHERE id = column1"
_REPLACE = """
    ON CONFLICT (id) DO UPDATE SET (updated_at, status, archived, state)
    = (excluded.updated_at, excluded.status, excluded.archived, excluded.state)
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
    f"3.{SHAPE}.{SCHEDULE_SHAPE}",
    project,
    forgets_on=lambda facts: isinstance(facts, e.SessionDeleted | ScheduleDeleted | ServiceDeleted),
)


def list_sessions(model: Reader, log: Log, caller: Caller, query: ListSessions) -> SessionPage:
    conditions = list(_filters(query, naming_of(log, caller)))
    conditions.append(rows_of(caller))
    where = " AND ".join(sql for sql, _ in conditions)
    values = [value for _, some in conditions for value in some]
    before = place_in(query, query.page_token, 2) if query.page_token else [2**62, 0]
    with model.read() as tx:
        (total,) = tx.execute(f"SELECT count(*) FROM sessions WHERE {where}", values).fetchone()
        found = tx.execute(
            f"SELECT state, updated_at, created FROM sessions WHERE {where}"
            " AND (updated_at, created) < (?, ?) ORDER BY updated_at DESC, created DESC LIMIT ?",
            [*values, *before, query.page_size + 1],
        ).fetchall()
    rows: list[SessionRow] = []
    size = 0
    for state, *_ in found[: query.page_size]:
        rows.append(with_relatives(model, log, row_of(log, Session.model_validate_json(state))))
        size += len(rows[-1].model_dump_json())
        if size > limits.PAGE_BYTES.value:
            break
    more = page_token(query, *found[len(rows) - 1][1:]) if len(found) > len(rows) else ""
    return SessionPage(sessions=rows, total=total, next_page_token=more)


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
    )


def _new_facets(tx: Transaction, session_id: str, events: Sequence[Event]) -> list[tuple[str, ...]]:
    """Also records the session's spawns, and drops the labels that it has replaced."""
    facets: set[tuple[str, str | None]] = set()
    labels = None
    for event in events:
        facts = event.facts
        facets.update(_facets(event))
        if isinstance(facts, e.SessionCreated | e.SessionUpdated) and facts.labels is not None:
            labels = facts.labels
        elif isinstance(facts, e.SubagentLinked) and facts.call_id:
            spawn = [session_id, facts.child_id or facts.child_key, event.version, event.owner]
            tx.execute("INSERT INTO spawns VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", spawn)
    if labels is not None:
        tx.execute("DELETE FROM facets WHERE session_id = ? AND name = 'label'", [session_id])
        facets.update(("label", label) for label in labels)
    return [(session_id, name, value) for name, value in facets if value]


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


def _filters(query: ListSessions, naming: OwnerNaming) -> Iterator[tuple[str, Sequence[object]]]:
    if query.kinds:
        yield f"kind IN ({marks(len(query.kinds))})", query.kinds
    if query.states:
        yield f"status IN ({marks(len(query.states))})", query.states
    if query.archived != "include":
        yield "archived = ?", [query.archived == "only"]
    if query.since:
        yield "updated_at >= ?", [to_micros(query.since)]
    if query.until:
        yield "updated_at < ?", [to_micros(query.until)]
    if query.id_prefix:
        yield "id >= ? AND id < ?", [query.id_prefix, query.id_prefix + "~"]
    if query.parent_id:
        by_key = "parent_id IS NULL AND parent_key = (SELECT key FROM sessions WHERE id = ?)"
        yield f"(parent_id = ? OR {by_key})", [query.parent_id] * 2
    facets = [
        ("harness", query.harness),
        ("model", naming.name(query.model)),
        ("project", naming.name(query.project)),
        ("tool", naming.name(query.tool)),
        (
            "failed_tool",
            ANY_TOOL if query.failed_tool == ANY_TOOL else naming.name(query.failed_tool),
        ),
        ("stop_reason", query.stop_reason),
        ("trace_id", query.trace_id),
        ("service", query.service_id),
        ("given", query.given),
        *(("label", naming.label(key, value)) for key, value in query.labels.items()),
    ]
    for name, value in facets:
        if value:
            yield (
                "id IN (SELECT session_id FROM facets WHERE name = ? AND value = ?)",
                [name, value],
            )
