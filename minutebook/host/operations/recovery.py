"""Recovers a log that has lost its last events: begins a new epoch and reapplies the ledger."""

import asyncio
import secrets
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import NamedTuple

from minutebook.commands.recovery.restore_erasures import reapply
from minutebook.domain import errors, limits
from minutebook.domain.events import Claim, Facts
from minutebook.domain.store_events import LogRecovered
from minutebook.host import home
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import checkpoint_folder, log_of, own_folder, signing_key_path
from minutebook.store.database import Database, Holding, schema
from minutebook.store.locked_storage.comparison import Comparison
from minutebook.store.locked_storage.contents import Contents
from minutebook.store.log.commit_batch import Write
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.event_log import Log, system_micros
from minutebook.store.log.rows import LogRows
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.proofs import checkpoints
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.recovery import history_check
from minutebook.store.recovery import lost_events as losses
from minutebook.store.recovery.ledger import Ledger
from minutebook.store.recovery.lost_events import Loss


class Recovered(NamedTuple):
    epoch: str
    first_lost: int
    last_lost: int
    lost_events: int
    lost_checkpoints: int
    reapplied: int


def can_decide(settings: Settings, database: Database) -> bool:
    """Whether this process may declare the log intact, or recover it.

    It may if no other process can know more about the log's history. A signer that has lost its
    checkpoint folder may too, because otherwise no process could.
    """
    return (
        database.dialect == "sqlite"
        or own_folder(settings, database) is not None
        or checkpoints.posted(database) is None
        or ("jobs" in settings.roles and signing_key_path(settings).exists())
    )


def known_loss(
    settings: Settings, database: Database, bucket: Contents | None = None, *, thorough: bool = True
) -> Loss | None:
    """The loss shown by the `lost_events` table, the checkpoint folder and `bucket`. Read-only."""
    folder = own_folder(settings, database)
    shown = losses.shown_by(folder, database, thorough=thorough) if folder else []
    found = losses.unsettled(database) + shown
    if bucket:
        bucket.require_own(schema.origin(database))
        known = {it.digest for it in found}
        found += [it for it in Comparison(bucket, database).losses() if it.digest not in known]
    return Loss(found) if found else None


@contextmanager
def alone(database: Database) -> Iterator[Holding | None]:
    """Hold the recovery lock, or yield None if it is taken. A thread renews it during long work."""
    turn, done = threading.Lock(), threading.Event()
    with database.sole("recovery") as holding, ThreadPoolExecutor(1) as thread:

        def renew() -> None:
            with turn:
                if holding:
                    holding()

        def keep_renewing() -> None:
            while not done.wait(limits.SILENCE_SECONDS.value / 4):
                renew()

        thread.submit(keep_renewing)
        try:
            yield renew if holding else None
        finally:
            done.set()


def take_ledger(bucket: Contents, folder: Folder, origin: str) -> None:
    """Put the bucket's ledger back in the folder, from where it is applied."""
    bucket.require_own(origin)
    if log_of(folder) - {origin}:
        raise errors.Misconfigured(
            f"{folder.path} belongs to another log. Set checkpoint_folder to this log's folder."
        )
    bucket.copy_ledger_to(folder)


def on_request(
    settings: Settings, database: Database, bucket: Contents | None, *, without_ledger: bool
) -> Recovered | None:
    """Run `minutebook store recover`. Returns None if nothing is known to be lost."""
    with alone(database) as holding:
        if holding is None:
            raise errors.Overloaded("Another process is checking or recovering the log; try again.")
        server = history_check.status(database).server
        loss, folder = known_loss(settings, database, bucket), own_folder(settings, database)
        has_ledger = (folder and Ledger(folder).reached().origin) or (bucket and bucket.public_key)
        needs_ledger = (loss and loss.needs_operator) or not can_decide(settings, database)
        if needs_ledger and not (has_ledger or without_ledger):
            raise errors.Misconfigured(
                f"{checkpoint_folder(settings).path} has no ledger of this log, so erasures that "
                "the log has lost cannot be reapplied. Set checkpoint_folder, or pass "
                "--without-ledger to recover anyway."
            )
        if bucket and loss:
            take_ledger(bucket, checkpoint_folder(settings), schema.origin(database))
        done = recover(settings, database, loss, holding, automatic=False) if loss else None
        history_check.confirm_server(database, server)
    return done


def recover(
    settings: Settings, database: Database, loss: Loss, holding: Holding, *, automatic: bool
) -> Recovered:
    """Recover from a loss. The caller must hold the `alone` lock.

    Every step is safe to repeat, and no process serves the log until the loss is settled.
    """
    losses.record(database, loss.seen_events)
    log, folder = after_loss(settings, database, loss), own_folder(settings, database)
    lost = loss.positions(log.rows)
    stated = LogRecovered(
        former_epoch=log.rows.head().epoch,
        lost_events=len(lost),
        last_lost_position=lost[-1],
        last_checkpoint=loss.notes[-1] if loss.notes else None,
        ledger_entries=len(loss.entries),
        automatic=automatic,
    )
    evidence = sha256(b"".join(sorted(it.digest for it in loss.seen_events))).hexdigest()
    with suppress(WriteConflict):  # An interrupted recovery has already recorded this loss.
        begin_epoch(log, stated, Claim("recoveries", evidence))
    epoch = log.rows.head().epoch
    entries = Ledger(folder).entries() if folder and loss.entries else ()
    reapplied = asyncio.run(reapply(log, entries, loss.entries))
    _withdraw_checkpoints(database, folder, loss, epoch)
    if database.dialect == "sqlite" and loss.entries:
        # The read models may have been restored with the log, and so still hold erased text.
        shutil.rmtree(home.views_folder(settings))
        database.empty_wal()
    holding()
    losses.settle(database, loss)
    if folder:
        Ledger(folder).catch_up(database, log.rows)
    return Recovered(epoch, lost[0], lost[-1], len(lost), len(loss.notes), reapplied)


def after_loss(settings: Settings, database: Database, loss: Loss) -> Log:
    """Open the log with a clock later than every lost event, so the ledger stays in time order."""
    times = (it.recorded_micros for it in loss.seen_events if it.kind != "signed")
    earliest = 1 + max(times, default=0)
    master = home.master_key(settings, database)
    return Log(database, master, lambda: max(system_micros(), earliest))


def begin_epoch(log: Log, facts: Facts, *claims: Claim) -> str:
    pending, epoch = UnitOfWork(home.home_owner(log)), secrets.token_hex(16)
    pending.note(facts)
    pending.conditions.claims += [(claim, pending.drafts[0].event.stream_id) for claim in claims]
    rows = [log.mapper.to_stored_event(draft) for draft in pending.drafts]
    log.begin_epoch(epoch, Write(rows, pending.conditions))
    return epoch


def complete_ledger(settings: Settings, database: Database) -> None:
    """Add the entries that ledger format 1 omitted. Skipped while there is an unsettled loss."""
    folder = own_folder(settings, database)
    if folder and not (Ledger(folder).reached().is_complete or known_loss(settings, database)):
        Ledger(folder).catch_up(database, LogRows(database))


def describe(database: Database, loss: Loss) -> str:
    return loss.describe(LogRows(database))


def _withdraw_checkpoints(
    database: Database, folder: Folder | None, loss: Loss, epoch: str
) -> None:
    """Set aside checkpoints of the lost history, or the signer would refuse to sign again."""
    lost = set(loss.notes)
    if folder and (files := [file for file, note in folder.notes() if note in lost]):
        folder.set_aside(files, epoch)
        folder.settle()
    # The folder's copy of a checkpoint may have cosignatures, which follow the signer's note.
    posted = checkpoints.posted(database)
    if posted and posted.note and any(note.startswith(posted.note) for note in lost):
        checkpoints.post(database, posted._replace(note=None))
