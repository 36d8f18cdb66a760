"""The transcript read model: the order of each session's messages and rewinds, without content."""

from collections.abc import Sequence

import orjson

from minutebook.domain.events import Event, Facts
from minutebook.domain.session import events as e
from minutebook.domain.session.reparse import Revised, SessionReparsed
from minutebook.projections.engine.projection import Projection
from minutebook.projections.transcript.reparses import store_history, unplaced_id
from minutebook.store.database import Transaction, insert


def project(tx: Transaction, events: Sequence[Event], _log: object) -> None:
    messages, rewinds, extended, destroyed = [], [], {}, []
    corrections, moves, histories, superseded = [], [], [], []
    for event in events:
        facts, ref = event.facts, (event.stream_id, event.version)
        if isinstance(facts, e.MessageCorrected) and not facts.moved:
            corrections.append((event.stream_id, facts.replaces, event.version, _shape(facts)[-1]))
            extended[event.stream_id, facts.replaces] = event.version
        elif isinstance(facts, e.MessageFacts):
            place = (unplaced_id(ref[0]), ref[1]) if isinstance(facts, Revised) else ref
            messages.append((*place, event.version, facts.message_id, *_shape(facts), None, None))
            if isinstance(facts, e.MessageCorrected):
                moves.append((event.version, event.stream_id, facts.replaces))
        elif isinstance(facts, e.OutputContinued | e.OutputClosed):
            extended[event.stream_id, facts.started] = event.version
        elif isinstance(facts, e.Rewound):
            rewinds.append((*ref, facts.to))
        elif isinstance(facts, SessionReparsed) and facts.history is not None:
            histories.append((*ref, facts.history))
        elif isinstance(facts, e.MessagesSuperseded):
            superseded.append((event.version, event.stream_id, facts.first, event.version))
        elif _is_gone(facts):
            destroyed.append([event.stream_id, unplaced_id(event.stream_id) + "~"])
    insert(tx, "messages", messages)
    insert(tx, "rewinds", rewinds)
    insert(tx, "corrections", corrections)
    tx.executemany("UPDATE messages SET moved_at = ? WHERE session_id = ? AND version = ?", moves)
    tx.executemany(
        "UPDATE messages SET moved_at = ?"
        " WHERE session_id = ? AND version BETWEEN ? AND ? AND moved_at IS NULL",
        superseded,
    )
    tx.executemany(
        "UPDATE messages SET last_version = ? WHERE session_id = ? AND version = ?",
        [(last, *ref) for ref, last in extended.items()],
    )
    for history in histories:
        store_history(tx, *history)
    for table in ("messages", "rewinds", "corrections", "reparses"):
        tx.executemany(f"DELETE FROM {table} WHERE session_id BETWEEN ? AND ?", destroyed)


def _is_gone(facts: Facts) -> bool:
    """Whether the event destroys a key because its session was deleted.

    An erasure does not count: an erased session keeps its rows, which hold no content.
    """
    return isinstance(facts, e.KeyDestroyed) and facts.erasure is None


PROJECTION = Projection("transcript", "4", project, forgets_on=_is_gone, opens_content=False)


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
