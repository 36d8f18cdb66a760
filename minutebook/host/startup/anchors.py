"""Builds the anchors that the settings name. Building one contacts nothing."""

from functools import partial

from minutebook.connections.anchors import Anchor
from minutebook.domain import errors
from minutebook.domain.failures import from_os_error
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import checkpoint_folder, signing_key_file
from minutebook.store.database import Database
from minutebook.store.proofs.checkpoints import read_policy
from minutebook.wire.witness_policy import Witness


def configured_anchors(settings: Settings, database: Database) -> list[Anchor]:
    found: list[Anchor] = []
    if settings.witness_policy_file:
        from minutebook.jobs.witnessing import WitnessAnchor

        folder = checkpoint_folder(settings)
        found += [WitnessAnchor(it, database, folder) for it in _witnesses(settings)]
    if settings.timestamp_url:
        found.append(_timestamp_authority(settings, database))
    if settings.checkpoint_bucket:
        found.append(_bucket(settings, database))
    return found


def _timestamp_authority(settings: Settings, database: Database) -> Anchor:
    from minutebook.jobs.timestamping import TimestampAnchor
    from minutebook.store.proofs.timestamps import read_roots

    file = settings.timestamp_roots_file
    try:
        roots = read_roots(settings.home / file.expanduser()) if file else []
    except (errors.MinutebookError, OSError) as error:
        why = from_os_error(error) if isinstance(error, OSError) else error
        raise errors.Misconfigured(f"timestamp_roots_file: {why}") from None
    return TimestampAnchor(settings.timestamp_url, roots, database, checkpoint_folder(settings))


def _bucket(settings: Settings, database: Database) -> Anchor:
    from minutebook.host.startup.buckets import bucket_at
    from minutebook.jobs.bucket_copying import BucketAnchor
    from minutebook.store.locked_storage.bucket import Address

    url, days = settings.checkpoint_bucket, settings.checkpoint_lock_days
    connect = partial(bucket_at, settings, Address.parse(url))
    folder, key_file = checkpoint_folder(settings), signing_key_file(settings)
    return BucketAnchor(url, connect, days, database, folder, key_file)


def _witnesses(settings: Settings) -> list[Witness]:
    path = settings.home / (settings.witness_policy_file or settings.home).expanduser()
    try:
        witnesses = read_policy(path).witnesses
    except (errors.MinutebookError, OSError) as error:
        why = f"{error.strerror}." if isinstance(error, OSError) else error
        raise errors.Misconfigured(f"witness_policy_file: {path} cannot be used. {why}") from None
    if unreachable := [it.name for it in witnesses if not it.url]:
        raise errors.Misconfigured(
            f"witness_policy_file: {path} gives no URL for the witness {unreachable[0]}."
        )
    return witnesses
