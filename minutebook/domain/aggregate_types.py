"""Every type of aggregate, for the code that loads, caches and snapshots any of them."""

from minutebook.domain.aggregate import Aggregate
from minutebook.domain.events import Event
from minutebook.domain.memory.state import Attempt, Memory, Proposal
from minutebook.domain.schedules.state import Schedule
from minutebook.domain.services.state import Service
from minutebook.domain.session.state import Session

AGGREGATES: tuple[type[Aggregate], ...] = (Session, Schedule, Proposal, Memory, Attempt, Service)
_BEGUN_BY = {kind.begins_with: kind for kind in AGGREGATES}


def fold(state: Aggregate | None, event: Event) -> Aggregate | None:
    """The state after an event. It is None for a stream that is not an aggregate."""
    if state is not None:
        return state.after(event)
    kind = _BEGUN_BY.get(type(event.facts))
    return kind.begun(event) if kind else None
