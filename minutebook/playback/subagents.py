"""Adds the steps of a session's subagents, at any depth, to the turns that started them."""

from heapq import merge

from minutebook.client.blocking import Client
from minutebook.playback.recording import Delegation, Recording, Step, Turn
from minutebook.runner.acp.frames import blocks_of


def recording_with_subagents(book: Client, session_id: str) -> Recording:
    whole = Recording(book, session_id)
    parents, seen = [whole], {whole.session.id}
    pairs: list[tuple[Recording, Recording]] = []
    for parent in parents:
        for parent_id in parent.lineage:
            children = book.sessions(
                parent_id=parent_id,
                owner=whole.session.owner,
                kinds=["subagent"],
                archived="include",
            )
            for row in children:
                if row.id in seen or row.erased or row.deleted:
                    continue
                seen.add(row.id)
                if (child := Recording(book, row.id, is_subagent=True)).turns:
                    parents.append(child)
                    pairs.append((parent, child))
    # Begin with the deepest, so that a subagent holds its own subagents before it is added.
    for parent, child in reversed(pairs):
        _add(parent, child)
        whole.answers |= child.answers
    return whole


def _add(parent: Recording, child: Recording) -> None:
    """Add each of the child's turns, unless it belongs to a turn that is not played."""
    for own in child.turns:
        call_id = child.session.spawn_call_id if own is child.turns[0] else None
        place = _after_call(parent, call_id, own) if call_id else _by_time(parent, child, own)
        if not place:
            if own is child.turns[0]:
                return
            continue
        turn, index = place
        # The two sessions' clocks may disagree, so keep the steps within the parent's turn.
        first, last = turn.steps[index - 1].at, turn.steps[-1].at
        steps = [it._replace(at=max(first, min(it.at, last))) for it in _steps(child, own, call_id)]
        turn.steps[index:] = merge(steps, turn.steps[index:], key=lambda it: it.at)


def _after_call(parent: Recording, call_id: str, own: Turn) -> tuple[Turn, int] | None:
    """The place after the call that started `own`. Some agents use a call's id more than once."""
    calls = [
        (abs(step.at - own.steps[0].at), turn, index + 1)
        for turn in parent.turns
        for index, step in enumerate(turn.steps)
        if step.call_id == call_id and not step.subagent_id
    ]
    return min(calls, key=lambda it: it[0])[1:] if calls else None


def _by_time(parent: Recording, child: Recording, own: Turn) -> tuple[Turn, int] | None:
    began = own.steps[0].at
    earlier = [turn for at, turn in parent.prompted if at <= began]
    if not (turn := earlier[-1] if earlier else parent.turns[0]):
        return None
    ended = turn.ending.occurred_at if turn.ending else turn.steps[-1].at
    if began > ended and child.session.parent_id != parent.session.id:
        return None  # The fork's ancestor started the subagent after the fork point.
    return turn, 1


def _steps(child: Recording, turn: Turn, call_id: str | None) -> list[Step]:
    """The turn's steps, between one that starts the subagent and one that ends it."""
    first, last, row = turn.steps[0], turn.steps[-1], child.session
    prompt = [
        Step(first.at, first.version, {"sessionUpdate": "user_message_chunk", "content": block})
        for message in turn.prompts
        for block in blocks_of(message.parts)
    ]
    return [
        Step(first.at, first.version, delegation=Delegation(row, call_id)),
        *(it._replace(subagent_id=it.subagent_id or row.id) for it in (*prompt, *turn.steps)),
        Step(last.at, last.version, delegation=Delegation(row, finished=turn)),
    ]
