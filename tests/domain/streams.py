"""The states of streams that are no sessions, folded from facts with no store."""

from minutebook.domain.aggregate_types import fold
from minutebook.domain.events import Event
from tests.domain.rules import START


def begun(facts, id_="x"):
    return fold(None, _event(id_, 1, facts))


def after(state, *history):
    for facts in history:
        state = fold(state, _event(state.id, state.version + 1, facts))
    return state


def _event(id_, version, facts):
    header = dict.fromkeys(("tenant", "owner", "actor", "command_id"), "ada")
    return Event(id_, version, facts.type, 1, facts=facts, recorded_at=START, **header)
