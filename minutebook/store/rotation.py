"""Wraps every key again under the newest master key. No event, content or hash changes."""

from collections.abc import Generator, Sequence

from minutebook.domain.custody import MasterKeyRotated, retired, retirement_of
from minutebook.domain.events import Caller
from minutebook.store.log import Log
from minutebook.store.pending import Pending
from minutebook.store.sealing import WrappedKey

_BATCH_KEYS = 500
_LEFT = "FROM keys WHERE wrapped IS NOT NULL AND master_id != ?"


def rewrap(
    log: Log, caller: Caller, newest: str, retiring: Sequence[str]
) -> Generator[tuple[int, int], None, None]:
    """Yields (keys done, keys in all). Cut short, it leaves each under one master or the other.

    The retired ones are claimed first, so no process can add a key under one behind this walk.
    """
    if log.recorder.holders([retirement_of(newest)]):
        raise retired(newest)
    pending = Pending(caller)
    pending.note(MasterKeyRotated(master_id=newest, retired=list(retiring)))
    claims = list(map(retirement_of, retiring))
    taken, holder = log.recorder.holders(claims), pending.drafts[0].originator_id
    pending.terms.claims += [(claim, holder) for claim in claims if claim not in taken]
    log.save(*pending.drafts, terms=pending.terms)
    [(total,)] = log.database.rows(f"SELECT count(*) {_LEFT}", [newest])
    sql = f"SELECT key_id, master_id, wrapped {_LEFT} AND key_id > ? ORDER BY key_id LIMIT ?"
    after, done, master = "", 0, log.keys.master
    while rows := log.database.rows(sql, [newest, after, _BATCH_KEYS]):
        pairs = [(old, master.wrap(master.unwrap(old))) for old in map(WrappedKey._make, rows)]
        with log.database.write() as tx:
            # One that was destroyed meanwhile must stay so.
            tx.executemany(
                "UPDATE keys SET master_id = ?, wrapped = ? WHERE key_id = ? AND wrapped = ?",
                [(new.master_id, new.wrapped, old.key_id, old.wrapped) for old, new in pairs],
            )
        after, done = rows[-1][0], done + len(rows)
        yield done, max(done, total)
    log.database.empty_wal()
