"""Reads a log's epochs for a verifier, and checks them against the restores that it has accepted.

A verifier accepts a restore by giving a key that is named after the origin which the restore began.
Anchors vouch for each origin separately, so only this check keeps a log from returning to an
earlier one.
"""

from typing import NamedTuple

from minutebook.domain.errors import VerificationFailed
from minutebook.store.database import Database
from minutebook.wire import notes
from minutebook.wire.trust import Trust

_LAST_POSITIONS = "SELECT epoch_number, max(position) FROM events GROUP BY epoch_number"


class Epoch(NamedTuple):
    origin: str
    positions: range


def checked_epochs(database: Database, trust: Trust) -> list[Epoch]:
    """The epochs, oldest first. Raises unless each accepted origin is one of them, with events."""
    with database.peek() as tx:
        epochs = dict(tx.execute("SELECT number, epoch FROM epochs ORDER BY number").fetchall())
        ends = dict(tx.execute(_LAST_POSITIONS).fetchall()) if len(epochs) > 1 else {}
    if 1 not in epochs or len(set(epochs.values())) < len(epochs):
        raise VerificationFailed.at(1, "the log has no first epoch, or has one epoch twice")
    found, last = [], 0
    for number, epoch in epochs.items():
        positions = range(last + 1, (last := ends.get(number, last)) + 1)
        found.append(Epoch(notes.origin(epochs[1], epoch), positions))
    present, own = {it.origin for it in found if it.positions}, notes.key_name(epochs[1])
    for key in trust.log_keys:
        is_accepted = key.name.startswith(own) and notes.follows_a_restore(key.name)
        if is_accepted and key.name not in present:
            raise VerificationFailed.at(
                1,
                f"the log lacks the restore that you accepted with the key {key.name}, so every "
                "event since then is gone. If the operator has accounted for that with a later "
                "restore, leave that key out",
            )
    return found
