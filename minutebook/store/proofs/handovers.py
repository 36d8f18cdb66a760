"""Records the handovers of the signing key in the log, and reads them back."""

from contextlib import suppress

import orjson

from minutebook.domain.errors import CheckpointUntrusted
from minutebook.domain.events import Caller
from minutebook.domain.store_events import SigningKeyRotated
from minutebook.store.database import Database
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.wire.notes import Handover

STREAM_ID = "00000000-0000-4000-8000-000000000001"
_ENVELOPES = "SELECT envelope FROM events WHERE stream_id = ? ORDER BY version"


def recorded(database: Database) -> list[Handover]:
    """The log's handovers, oldest first.

    An event that both of its keys have not signed is skipped. Anyone who can write to the database
    can append one, and refusing it would stop signing permanently.
    """
    with database.peek() as tx:
        envelopes = tx.execute(_ENVELOPES, [STREAM_ID]).fetchall()
    found = []
    for (envelope,) in envelopes:
        with suppress(CheckpointUntrusted, KeyError, TypeError, ValueError):
            found.append(Handover.verified(str(orjson.loads(envelope)["facts"]["handover"])))
    return found


def record(log: Log, caller: Caller, note: str) -> None:
    """Append a handover, unless the log has it already."""
    if note in [handover.note for handover in recorded(log.database)]:
        return
    last = log.rows.of_stream(STREAM_ID, desc=True, limit=1)
    pending, version = UnitOfWork(caller), last[0].originator_version + 1 if last else 1
    pending.note(SigningKeyRotated(handover=note), STREAM_ID, version)
    log.save(*pending.drafts, conditions=pending.conditions)
