"""Keeps the signer's refusal until the log verifies again, for every process to report.

It is kept in the database, which gateways read, and in the checkpoint folder, so that whoever
changed the log cannot also clear it.
"""

import re
from contextlib import suppress

from minutebook.domain.errors import MinutebookError, SigningRefused
from minutebook.store.database import Database
from minutebook.store.proofs import checkpoints
from minutebook.store.proofs.checkpoints import Folder, read_note

_FILE = "refused"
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


def remove_from(folder: Folder) -> None:
    (folder.path / _FILE).unlink(missing_ok=True)
