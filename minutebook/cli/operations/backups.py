"""`minutebook store backup`, `restore`, `recover` and `rotate-key`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minutebook.cli.anchors import AFTER_A_RESTORE
from minutebook.cli.common import interrupt_on_sigterm
from minutebook.cli.operations.status import show_progress, store_settings
from minutebook.cli.output import terminal
from minutebook.domain import errors

_IN_A_BUCKET = "s3://"
_LOCK_DAYS = 30
WithoutBucket = Annotated[
    bool, Option("--without-bucket", help="Do not read the settings' checkpoint_bucket.")
]


def backup(
    file: Annotated[
        str, Argument(metavar="FILE", help="The file to create, or s3://BUCKET/PATH/NAME.")
    ],
    lock_days: Annotated[
        int | None,
        Option(
            min=0,
            max=36_500,
            metavar="DAYS",
            help=f"How long nobody can delete a backup in a bucket. Default: {_LOCK_DAYS}.",
        ),
    ] = None,
) -> None:
    """Back up a snapshot of the log while it stays in use. The master key is not included."""
    from minutebook.host.operations import backup as backing_up
    from minutebook.host.startup.buckets import backup_object

    interrupt_on_sigterm()
    settings, lock, facts = store_settings(), "", {}
    if file.startswith(_IN_A_BUCKET):
        target, days = backup_object(settings, file), _LOCK_DAYS if lock_days is None else lock_days
        position, until = backing_up.to_bucket(settings, target, days, show_progress)
        facts = {"locked_until": until and until.isoformat()}
        lock = "\nIt is not locked against the bucket's administrators."
        if until:
            lock = (
                f"\nNobody can delete it until {until:%Y-%m-%d}. To make content that is erased "
                "meanwhile unreadable in it, retire the master key."
            )
    elif lock_days is not None:
        raise errors.InvalidArgument("--lock-days applies only to a backup in a bucket.")
    else:
        position = backing_up.to_file(settings, Path(file), show_progress)
    terminal.report(
        {"path": file, "position": position, **facts},
        f"{file} has the log up to position {position:,}. To restore it you also need the master "
        f"key and the checkpoint folder{' or bucket' * bool(settings.checkpoint_bucket)}.{lock}",
    )


def restore(
    file: Annotated[
        str, Argument(metavar="FILE", help="A file or an s3:// object written by 'store backup'.")
    ],
    without_ledger: Annotated[
        bool, Option("--without-ledger", help="Skip the ledger. Later erasures and holds are lost.")
    ] = False,
    without_bucket: WithoutBucket = False,
) -> None:
    """Restore a backup into an empty store, and apply the ledger's later entries to it."""
    from minutebook.host.operations import restore as restoring
    from minutebook.host.startup.buckets import backup_object, bucket_contents

    interrupt_on_sigterm()
    settings = store_settings(any_store=True)
    source = backup_object(settings, file) if file.startswith(_IN_A_BUCKET) else Path(file)
    bucket = None if without_bucket else bucket_contents(settings)
    done = restoring.restore(settings, source, bucket, show_progress, without_ledger=without_ledger)
    lost = (
        f"positions {done.position + 1:,} to {done.last_signed:,}" if done.lost_events else "none"
    )
    terminal.report(
        done._asdict(),
        f"Restored the log up to position {done.position:,}. Its new epoch is {done.epoch}.\n"
        f"Signed events that are lost: {lost}. "
        "Any events after both the backup and the last checkpoint are lost too.\n"
        f"Commands that were repeated from the ledger: {done.reapplied:,}.\n{AFTER_A_RESTORE}",
    )


def recover(
    yes: Annotated[
        bool, Option("--yes", help="Accept the loss. Without this, only report it.")
    ] = False,
    without_ledger: Annotated[
        bool, Option("--without-ledger", help="Skip the ledger. Lost erasures and holds stay lost.")
    ] = False,
    without_bucket: WithoutBucket = False,
) -> None:
    """Resume a log that has lost events: record the loss, and reapply the erasure ledger."""
    from minutebook.host.operations import recovery
    from minutebook.host.startup.buckets import bucket_contents
    from minutebook.host.store import log_database, refuse_if_lost
    from minutebook.store.database import schema
    from minutebook.store.recovery import lost_events

    interrupt_on_sigterm()
    with closing(log_database(settings := store_settings(), primary=True)) as database:
        refuse_if_lost(settings, database)
        schema.require_log(database)
        if yes:
            schema.migrate(database, schema.migrations(database.dialect))
        elif not schema.is_current(database):
            raise errors.Misconfigured(
                "The log lacks this release's migrations. Run 'minutebook migrate' first."
            )
        bucket = None if without_bucket else bucket_contents(settings)
        if not yes and (loss := recovery.known_loss(settings, database, bucket)):
            raise errors.LogWentBack(
                f"{recovery.describe(database, loss)} If a later copy of the log exists, put that "
                "back instead. To accept the loss and go on, run this again with --yes."
            )
        done = yes and recovery.on_request(
            settings, database, bucket, without_ledger=without_ledger
        )
    if not done:
        return terminal.report({"recovered": False}, "No event is known to be lost.")
    terminal.report(
        {"recovered": True, **done._asdict()},
        f"The log has lost at least {lost_events.named(done.first_lost, done.last_lost)}, and "
        f"now records that loss. Its new epoch is {done.epoch}.\n"
        f"Checkpoints set aside: {done.lost_checkpoints:,}. "
        f"Commands that were repeated from the ledger: {done.reapplied:,}.\n{AFTER_A_RESTORE}",
    )


def rotate_key(
    new: Annotated[
        bool,
        Option(help="Generate a master key, or with --no-new use the key file's first key."),
    ] = True,
    retire: Annotated[
        bool, Option("--retire", help="Also remove the old keys. Older backups need them.")
    ] = False,
    from_file: Annotated[
        bool, Option("--from-file", help="Move the keys from the key file to key_provider.")
    ] = False,
    from_provider: Annotated[
        str | None,
        Option(metavar="PLUGIN", help="Move the keys from this provider to the configured one."),
    ] = None,
) -> None:
    """Wrap every key under a new master key, while the log stays in use."""
    from minutebook.host.operations.key_rotation import rotate

    if from_provider == "" or (from_file and from_provider):
        raise errors.InvalidArgument(
            "Give --from-provider a plugin's name, or give --from-file, but not both."
        )
    source = "" if from_file else from_provider
    done = rotate(store_settings(), show_progress, new=new, retire=retire, source=source)
    terminal.report(
        {"master_id": done.master_id, "retired": done.retired},
        f"Every key is wrapped under the master key {done.master_id}. {done.advice}",
    )
