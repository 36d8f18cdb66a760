"""`minutebook store backup`, `restore` and `rotate-key`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minutebook.cli.common import JsonFlag, interrupt_on_sigterm
from minutebook.cli.operating import report, show_progress, store_settings
from minutebook.domain import errors


def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="A new file.")], _json: JsonFlag = False
) -> None:
    """Copy the log at one instant into a file, while it stays in use. No master key is in it."""
    from minutebook.host.store import log_database
    from minutebook.store import schema
    from minutebook.store.backups import back_up
    from minutebook.store.sqlite import Sqlite

    if file.exists() or not file.parent.is_dir():
        raise errors.InvalidArgument(f"{file} exists or has no folder; name a new file.")
    interrupt_on_sigterm()
    with closing(log_database(store_settings())) as database:
        if schema.applied(database) != len(schema.migrations(database.dialect)):
            raise errors.Misconfigured("The store is not at this release's schema.")
        show_progress("rows", back_up(database, file))
    with Sqlite(file, durable=False).peek() as tx:
        [(position,)] = tx.execute("SELECT coalesce(max(position), 0) FROM events").fetchall()
    report(
        f"{file} has the log up to position {position:,}. "
        "To restore it you also need the master key and the checkpoint folder.",
        {"path": str(file), "position": position},
    )


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="What 'store backup' wrote.")],
    without_ledger: Annotated[
        bool, Option("--without-ledger", help="Go on with none, undoing later erasures and holds.")
    ] = False,
    _json: JsonFlag = False,
) -> None:
    """Restore a backup into an empty store, and apply later erasures, holds and revocations."""
    from minutebook.host import restoring

    interrupt_on_sigterm()
    settings = store_settings(any_store=True)
    done = restoring.restore(settings, file, show_progress, without_ledger=without_ledger)
    lost = (
        f"positions {done.position + 1:,} to {done.last_signed:,}" if done.lost_events else "none"
    )
    report(
        f"Restored the log up to position {done.position:,}. It goes on in epoch {done.epoch}.\n"
        f"Signed events that are lost: {lost}. Any after the last checkpoint are lost too.\n"
        f"Applied again from the ledger: {done.reapplied:,}.",
        done._asdict(),
    )


def rotate_key(
    new: Annotated[
        bool, Option(help="Make a key and put it first in the file, or take the one that is first.")
    ] = True,
    retire: Annotated[
        bool, Option("--retire", help="Then drop the old ones. Older backups no longer open.")
    ] = False,
    _json: JsonFlag = False,
) -> None:
    """Wrap every key under a new master key, while the log stays in use."""
    from minutebook.host.home import master_key_path
    from minutebook.host.store import home_owner, open_log
    from minutebook.store.master_file import MasterKeyFile
    from minutebook.store.rotation import rewrap

    settings = store_settings()
    if new and settings.database_url:
        raise errors.Misconfigured(
            "Every process of a cluster must have the new key before one uses it. Add it to "
            "their files as the manual's page on backups describes, then pass --no-new."
        )
    log = open_log(settings)
    with closing(log.database), log.database.sole("rotation") as holding:
        if not holding:
            raise errors.Overloaded("Another process is rotating the master key.")
        caller, file = home_owner(log), MasterKeyFile(path := master_key_path(settings))
        log.keys.check_masters()
        if new:
            file.add_first()
        newest, *older = file.ids
        retiring = [id_ for id_ in older if id_ != newest] if retire else []
        show_progress("keys", rewrap(log, caller, newest, retiring))
        rest = f"Keep the older lines of {path} for older backups." if older else ""
        if retiring and settings.database_url:
            rest = "Remove the other lines from every process's file."
        elif retiring:
            file.remove(retiring)
            rest = f"The older ones are gone from {path}."
    report(
        f"Every key is wrapped under the master key {newest}. Back that up now. {rest}".rstrip(),
        {"master_id": newest, "retired": retiring},
    )
