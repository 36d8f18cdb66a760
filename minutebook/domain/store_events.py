"""Events about the store itself and its processes. Most are a stream of one event."""

from minutebook.domain.errors import MasterKeyUnavailable
from minutebook.domain.events import Claim, Facts


def retirement_of(master_id: str) -> Claim:
    """The claim that marks a master key as retired, after which it may wrap no new key."""
    return Claim("retired-masters", master_id)


def retired(master_id: str) -> MasterKeyUnavailable:
    return MasterKeyUnavailable(
        f"The master key {master_id} is retired, so it cannot wrap new keys. "
        "Put the new master key first in the key file, or make it current in the key provider.",
        problem="is retired",
    )


class MasterKeyRotated(Facts):
    """Every key is now wrapped under `master_id`. The `retired` master keys wrap no new keys."""

    type = "master_key.rotated"

    master_id: str
    retired: list[str] = []


class SigningKeyRotated(Facts):
    """The key that signs checkpoints handed over to a new one.

    `handover` is a note that both keys signed. It names them, and the largest tree that the old key
    may sign. A restore or a recovery that loses this event records it again.
    """

    type = "signing_key.rotated"

    handover: str


class SigningResumed(Facts):
    """The signer had refused the log, and signs again because the whole log now verifies.

    The refusal named the positions from `first` to `last`, if it named any. Between the change and
    its repair, readers may have been given altered events.
    """

    type = "signing.resumed"

    first: int | None = None
    last: int | None = None


class LogRestored(Facts):
    """The log was restored from a backup. This is the first event of the new epoch.

    The backup ended just before this event. `last_checkpoint` is the last checkpoint signed before
    the restore, as a signed note. `lost_events` counts the events that this checkpoint covered and
    the backup lacked. Unsigned events may have been lost too.
    """

    type = "log.restored"

    former_epoch: str
    last_checkpoint: str | None = None
    lost_events: int = 0


class LogRecovered(Facts):
    """The log lost its last events, as in a failover. This is the first event of the new epoch.

    At least `lost_events` events were lost, at positions up to `last_lost_position`. Other events
    may now have those positions. `last_checkpoint` is the last checkpoint that covered any lost
    event, as a signed note. `ledger_entries` counts the lost events that were in the ledger; these
    are applied again. If no lost event was signed or in the ledger, the recovery is `automatic`.
    Otherwise an operator asked for it.
    """

    type = "log.recovered"

    former_epoch: str
    lost_events: int
    last_lost_position: int
    last_checkpoint: str | None = None
    ledger_entries: int = 0
    automatic: bool = False


class Reloaded(Facts):
    """A process reloaded its configuration, and is now in `generation`.

    `started` and `stopped` list the names of components, and never their settings. If the reload
    was refused, `refused` is the error's code and nothing changed.
    """

    type = "process.reloaded"

    process: str
    generation: int
    started: list[str] = []
    stopped: list[str] = []
    refused: str | None = None
