"""Keeps the signer's refusal until the log verifies again, for every process to report.

It is kept in the database, which gateways read, and in the checkpoint folder, so that whoever
changed the log cannot also clear it. Its end is an event, so an undone change leaves a trace.
"""

import re
from contextlib import suppress

import orjson

from minutebook.domain.errors import MinutebookError, SigningRefused
from minutebook.domain.events import Caller
from minutebook.domain.store_events import SigningResumed
from minutebook.store.database import Database
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.proofs import checkpoints
from minutebook.store.proofs.checkpoints import Folder, read_note

_FILE = "refused"
_STREAM_ID = "00000000-0000-4000-8000-000000000002"
_POSITIONS = re.compile(r"At positions? (-?\d{1,19})(?: to (\d{1,19}))?, ")


def because_of(error: MinutebookError) -> SigningRefused:
    where = {name: error.details[name] for name in ("first", "last") if name in error.details}
    return SigningRefused(problem=error, **where)


def standing(database: Database, folder: Folder | None) -> SigningRefused | None:
    """The refusal that is in force, with its positions as `first` and `last` if it has any."""
    posted = checkpoints.posted(database)
    message = posted and posted.refusal
    if folder and not message:
        with suppress(OSError):  # Only the jobs role needs access to the folder.
            message = read_note(folder.path / _FILE).strip()
    if not message:
        return None
    found = _POSITIONS.search(message)
    where = {"first": found[1], "last": found[2] or found[1]} if found else {}
    return SigningRefused(message, **where)


def keep(database: Database, folder: Folder | None, refusal: SigningRefused) -> None:
    if folder:
        with suppress(OSError):  # A full or read-only disk must not hide the refusal.
            folder.write(_FILE, f"{refusal}\n")
    with database.change() as tx:
        tx.execute("UPDATE signer SET refusal = ?", [str(refusal)])


def end(log: Log, caller: Caller, folder: Folder, refusal: SigningRefused) -> None:
    """Record that the refusal is over, and only then clear it."""
    last = log.rows.of_stream(_STREAM_ID, desc=True, limit=1)
    pending, version = UnitOfWork(caller), last[0].originator_version + 1 if last else 1
    where = {name: int(at) for name, at in refusal.details.items() if name in ("first", "last")}
    pending.note(SigningResumed.model_validate(where), _STREAM_ID, version)
    log.save(*pending.drafts, conditions=pending.conditions)
    with log.database.change() as tx:
        tx.execute("UPDATE signer SET refusal = NULL")
    remove_from(folder)


def ended(database: Database) -> list[SigningResumed]:
    """The earlier refusals, oldest first."""
    sql = "SELECT envelope FROM events WHERE stream_id = ? AND type = ? ORDER BY version"
    with database.peek() as tx:
        rows = tx.execute(sql, [_STREAM_ID, SigningResumed.type]).fetchall()
    return [SigningResumed.model_validate(orjson.loads(it)["facts"]) for (it,) in rows]


def remove_from(folder: Folder) -> None:
    (folder.path / _FILE).unlink(missing_ok=True)
