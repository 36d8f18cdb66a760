"""Stages the records of an export. Once that has committed, the export may be acknowledged."""

from collections.abc import Iterable

from minutebook.commands.otlp.staged import to_records
from minutebook.commands.secrets.staged_copies import mask_arriving
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.formats.otlp.observations import Observation
from minutebook.store.log.event_log import Log


def stage(log: Log, caller: Caller, observations: Iterable[Observation]) -> None:
    """Blocks. Raises `Overloaded` while too much of the owner's is waiting to be assembled."""
    if (key := log.keys.get(caller.owner)) is None:
        raise errors.Unauthenticated("The token's holder has been erased.", erased=True)
    observations = mask_arriving(log, caller, observations)
    if not (records := list(to_records(key, caller, observations, log.otlp.now()))):
        return
    # The end of a trace releases the records that wait for it, so it alone is never refused.
    most = limits.OTLP_WAITING_BYTES
    if any(it.may_precede for it in records) and log.otlp.waiting_bytes(caller.owner) >= most.value:
        raise errors.Overloaded(
            f"Too many of your records are waiting to be assembled ({most.name}); send these again."
        )
    log.otlp.add(caller, key, records)
