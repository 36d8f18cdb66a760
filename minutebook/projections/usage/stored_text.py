"""Reads from the log the text that a report shows: the names behind aliases, and labels."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from minutebook.domain import errors
from minutebook.domain.events import Content
from minutebook.domain.messages import ToolCallPart, ToolResultPart
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import Details, MessageContent
from minutebook.projections.engine.projection import Reader
from minutebook.projections.usage.projection import stored_states
from minutebook.store.database import lookup
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams

_TRIES = 8
"""An alias is looked for in several sessions, since its name may have been redacted from some."""
_NEXT_SPELLERS = """
    SELECT a.alias, a.session_id, a.version, s.owner
    FROM {keys} CROSS JOIN usage_aliases AS a CROSS JOIN usage_sessions AS s
    WHERE a.alias = column1 AND s.id = a.session_id AND a.session_id = (
        SELECT min(session_id) FROM usage_aliases WHERE alias = column1 AND session_id > column2
    )
"""


def names_behind(model: Reader, log: Log, aliases: Collection[str]) -> dict[str, str]:
    """Maps aliases to names. An alias is left out if no live session has its name."""
    found: dict[str, str] = {}
    last_tried = dict.fromkeys(aliases, "")
    for _ in range(_TRIES):
        if not last_tried:
            break
        with model.read() as tx:
            spellers = list(lookup(tx, _NEXT_SPELLERS, last_tried.items()))
        contents = of_many_streams(log, {(id_, version) for _, id_, version, _ in spellers})
        log.keys.get_many({owner for *_, owner in spellers})  # Caches them with one query.
        for alias, id_, version, owner in spellers:
            if content := contents.get((id_, version)):
                with suppress(errors.SessionNotFound):  # The owner was erased a moment ago.
                    naming = log.owner_name_hasher(owner)
                    found.update(
                        (alias, it) for it in _names_in(content) if naming.name(it) == alias
                    )
        last_tried = {alias: id_ for alias, id_, *_ in spellers if alias not in found}
    return found


def labels_behind(
    model: Reader, log: Log, scope: OwnerScope, sessions: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Maps values of the column `labels` to labels, given a session that has each value."""
    with model.read() as tx:
        states = stored_states(tx, sessions.values())
    refs = {
        labels: (id_, states[id_].labels_version)
        for labels, id_ in sessions.items()
        if id_ in states and (labels != id_ or _is_visible(log, scope, id_))
    }
    contents = of_many_streams(log, refs.values())
    return {
        labels: content.labels or {}
        for labels, ref in refs.items()
        if isinstance(content := contents.get(ref), Details)
    }


def _is_visible(log: Log, scope: OwnerScope, session_id: str) -> bool:
    """A deleted session is visible to auditors and admins while it is kept or held."""
    with suppress(errors.SessionNotFound):
        return bool(log.session(scope, session_id))
    return False


def _names_in(content: Content) -> Iterator[str]:
    yield from (content.names or {}).values()
    for part in content.parts if isinstance(content, MessageContent) else ():
        if isinstance(part, ToolCallPart | ToolResultPart):
            yield part.name
