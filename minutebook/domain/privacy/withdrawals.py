"""Withdrawals: the events that remove content or access, or that change what must be preserved.

The ledger keeps a copy of each outside the database, so that no restore or failover can undo it.
"""

from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Facts
from minutebook.domain.identity.events import LinkUsed, SignedOut, TokenRevoked
from minutebook.domain.memory import events as memory
from minutebook.domain.privacy import erasure
from minutebook.domain.privacy.retention import CleanupEnded, MinimumRetentionSet
from minutebook.domain.schedules import events as schedule
from minutebook.domain.scores.events import ScoreWithdrawn
from minutebook.domain.secrets import events as purge
from minutebook.domain.services import events as service
from minutebook.domain.session import events as session
from minutebook.domain.store_events import LogRecovered, SigningKeyRotated

WITHDRAWAL_EVENTS: tuple[type[Facts], ...] = (
    *(erasure.ErasureStarted, erasure.ErasureCompleted, OtherKeyDestroyed),
    *(erasure.HoldPlaced, erasure.HoldReleased, CleanupEnded, TokenRevoked, SignedOut, LinkUsed),
    *(session.SessionDeleted, session.KeyDestroyed, session.ContentRedacted),
    *(schedule.ScheduleUpdated, schedule.SchedulePaused, schedule.ScheduleDeleted),
    *(service.ServiceUpdated, service.SecretRotated, service.ServiceDeleted),
    *(memory.ReviewPolicySet, memory.ProposalRejected, memory.ProposalUndone, memory.MemoryRevised),
    *(MinimumRetentionSet, session.SessionUpdated, ScoreWithdrawn),
    *(purge.PurgeStarted, purge.PurgeCompleted, purge.PurgeLifted, purge.ContentMasked),
    SigningKeyRotated,
    # With recoveries in the ledger, two primaries cannot keep recovering over each other.
    LogRecovered,
)
_KINDS = frozenset(WITHDRAWAL_EVENTS)


def is_withdrawal(facts: Facts) -> bool:
    if type(facts) not in _KINDS:
        return False
    if isinstance(facts, session.SessionUpdated):
        return facts.labels is not None  # A legal hold may be on a label.
    if isinstance(facts, memory.MemoryRevised):
        return facts.cause != "promoted" or facts.text is None
    return facts.cancelled if isinstance(facts, CleanupEnded) else True
