"""Builds the anchors that the settings name. Building one contacts nothing."""

from minutebook.connections.anchors import Anchor
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import checkpoint_folder
from minutebook.store.database import Database
from minutebook.store.proofs.checkpoints import read_policy
from minutebook.wire.witness_policy import Witness


def configured_anchors(settings: Settings, database: Database) -> list[Anchor]:
    found: list[Anchor] = []
    if settings.witness_policy_file:
        from minutebook.jobs.witnessing import WitnessAnchor

        folder = checkpoint_folder(settings)
        found += [WitnessAnchor(it, database, folder) for it in _witnesses(settings)]
    return found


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
