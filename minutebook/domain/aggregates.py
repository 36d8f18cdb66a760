"""Every aggregate, for the code that loads, caches and snapshots any of them."""

from minutebook.domain.events import Event
from minutebook.domain.memory.state import Attempt, Memory, Proposal
from minutebook.domain.schedules import state as schedule
from minutebook.domain.services.state import Service
from minutebook.domain.session import state as session
from minutebook.domain.stream_state import Stream

Aggregate = session.Session | schedule.Schedule | Stream

_STREAMS: tuple[type[Stream], ...] = (Proposal, Memory, Attempt, Service)
_BEGUN_BY = {kind.begins_with: kind for kind in _STREAMS}
SHAPES: dict[type[Aggregate], str] = {
    session.Session: f"session/{session.SHAPE}",
    schedule.Schedule: f"schedule/{schedule.SHAPE}",
    **{kind: kind.shape for kind in _STREAMS},
}


def fold(state: Aggregate | None, event: Event) -> Aggregate | None:
    """None for a stream that is no aggregate's."""
    if isinstance(state, session.Session):
        return session.fold(state, event)
    if isinstance(state, schedule.Schedule):
        return schedule.fold(state, event)
    if state:
        return state.after(event)
    if kind := _BEGUN_BY.get(type(event.facts)):
        return kind.begun(event)
    return session.fold(None, event) or schedule.fold(None, event)
