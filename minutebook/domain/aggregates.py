"""Every aggregate, for the code that loads, caches and snapshots any of them."""

from minutebook.domain.events import Event
from minutebook.domain.schedule import state as schedule
from minutebook.domain.session import state as session

Aggregate = session.Session | schedule.Schedule

SHAPES: dict[type[Aggregate], str] = {
    session.Session: f"session/{session.SHAPE}",
    schedule.Schedule: f"schedule/{schedule.SHAPE}",
}


def fold(state: Aggregate | None, event: Event) -> Aggregate | None:
    """None for a stream that is no aggregate's."""
    if isinstance(state, schedule.Schedule):
        return schedule.fold(state, event)
    return session.fold(state, event) or schedule.fold(None, event)
