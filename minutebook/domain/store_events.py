"""Events about the store itself and its processes. Each is a stream of one event."""

from minutebook.domain.errors import MasterKeyUnavailable
from minutebook.domain.events import Claim, Facts


def retirement_of(master_id: str) -> Claim:
    """While nobody holds this, a new key may be wrapped under that master key."""
    return Claim("retired-masters", master_id)


def retired(master_id: str) -> MasterKeyUnavailable:
    return MasterKeyUnavailable(
        f"The master key {master_id} is retired, and wraps no key again. "
        "Put the current one first in the key file, or make it current in the key provider.",
        problem="is retired",
    )


class MasterKeyRotated(Facts):
    """Every key is now wrapped under `master_id`, and none ever again under those `retired`."""

    type = "master_key.rotated"

    master_id: str
    retired: list[str] = []


class LogRestored(Facts):
    """The first event of a new epoch. The log was restored from a backup that ended just before.

    `last_checkpoint` is the last one signed before that, as a signed note, and `lost_events` is how
    many that covered and the backup lacked. Unsigned events may have been lost too.
    """

    type = "log.restored"

    former_epoch: str
    last_checkpoint: str | None = None
    lost_events: int = 0


class LogRecovered(Facts):
    """The first event of a new epoch. The log had gone back, as after a failover, and goes on.

    At least `lost_events` are lost, which had the positions up to `last_lost_position`. Other
    events may have those positions now. `last_checkpoint` is the last one that covered any of them,
    as a signed note. `ledger_entries` counts those that the ledger had, which are applied again.
    With neither, the recovery is `automatic`; otherwise an operator asked for it.
    """

    type = "log.recovered"

    former_epoch: str
    lost_events: int
    last_lost_position: int
    last_checkpoint: str | None = None
    ledger_entries: int = 0
    automatic: bool = False


class Reloaded(Facts):
    """A process read its configuration again, and is now in `generation`.

    `started` and `stopped` name components, and never their settings. If it was `refused`, that
    is the error's code, and nothing changed.
    """

    type = "process.reloaded"

    process: str
    generation: int
    started: list[str] = []
    stopped: list[str] = []
    refused: str | None = None
