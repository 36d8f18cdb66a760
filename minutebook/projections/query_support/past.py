"""Resolves the point in the past that a query asks for by version, position or time."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from minutebook.api.base import AtPosition, AtVersion
from minutebook.domain import errors
from minutebook.domain.aggregate import Aggregate
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model, from_micros, to_micros
from minutebook.store.log.event_log import Log

A = TypeVar("A", bound=Aggregate)
Row = TypeVar("Row", bound=Model)

_IMPORTED = (
    " This session was imported, so its events count as recorded at the time of the import, not"
    " at the times that its messages show. Give a message's version instead."
)


def position_of(log: Log, query: AtPosition) -> int | None:
    """Return the log position that the query asks for, or None if it gives no position or time."""
    asked = [name for name in AtVersion.model_fields if vars(query).get(name) is not None]
    if len(asked) > 1:
        raise errors.InvalidArgument(f"Give {asked[0]} or {asked[1]}, not both.", field=asked[1])
    if not (query.at_time or query.at_position):
        return query.at_position
    head = log.rows.head().position
    if query.at_time:
        return log.rows.last_before(to_micros(query.at_time) + 1, head)
    if (query.at_position or 0) > head:
        raise errors.VersionNotFound(f"The log ends at position {head}.")
    return query.at_position


def version_of(log: Log, state: Aggregate, query: AtVersion) -> int:
    if (position := position_of(log, query)) is None:
        return existing_version(state.version, query.at_version)
    if not (version := log.rows.version_at(state.id, position=position)):
        began = from_micros(log.rows.of_stream(state.id, limit=1)[0].recorded_micros)
        is_imported = query.at_time and isinstance(state, Session) and state.created_at < began
        asked = query.at_time.isoformat(timespec="seconds") if query.at_time else None
        raise errors.VersionNotFound(
            f"This {type(state).__name__.lower()} had not been recorded yet "
            f"at {asked or f'position {position}'}. "
            f"Its first event was recorded at {began.isoformat(timespec='seconds')}."
            + (_IMPORTED if is_imported else "")
        )
    return min(version, state.version)


def row_as_of(log: Log, now: A, query: AtVersion, row_of: Callable[[Log, A], Row]) -> Row:
    """Return an aggregate's API row as of the point that the query asks for."""
    then = at_version(log, now, version_of(log, now, query))
    return dated(log, row_of(log, then), query, then.position)


def at_version(log: Log, now: A, version: int) -> A:
    """Return the state at `version`, marked as erased or deleted if the stream has been since."""
    marks = {"key_destroyed": now.key_destroyed, "deleted": now.deleted}
    return log.as_of(now, version).changed({name: True for name in marks if marks[name]})


def instant(log: Log, query: AtPosition, position: int | None = None) -> datetime | None:
    """Return a reply's `as_of` time. For a query by version, pass that version's `position`."""
    if query.at_time:
        return query.at_time
    at = query.at_position if vars(query).get("at_version") is None else position
    return from_micros(log.rows.recorded_at(at)) if at else None


def dated(log: Log, row: Row, query: AtPosition, position: int | None = None) -> Row:
    return row.changed({"as_of": when}) if (when := instant(log, query, position)) else row
