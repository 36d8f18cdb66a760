"""Splits a branch into turns, and chooses the turns that a case sends again. It has no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from minutebook.api.sessions import Message
from minutebook.cases.messages import calls_in, is_response
from minutebook.domain import errors


@dataclass
class Turn:
    """A prompt, which may be several messages in a row, and everything up to the next prompt."""

    start: int
    """The index of its first message in the branch."""
    prompts: list[Message] = field(default_factory=list)
    rest: list[Message] = field(default_factory=list)
    """The responses and the tools' results."""
    last: int = 0
    """The index of its last message that the harness did not write."""

    @property
    def is_answered(self) -> bool:
        return bool(self.rest) and is_response(self.rest[-1]) and not any(calls_in(self.rest[-1]))

    @property
    def is_redacted(self) -> bool:
        return all(it.erased for it in self.prompts)


def turns_of(branch: Sequence[Message]) -> list[Turn]:
    turns: list[Turn] = []
    for index, message in enumerate(branch):
        if message.is_prompt:
            open_turn = turns[-1] if turns and not turns[-1].rest else None
            if not (open_turn and open_turn.prompts[-1].run_id in (None, message.run_id)):
                turns.append(Turn(index))
            turns[-1].prompts.append(message)
        elif turns and (is_response(message) or _has_results(message)):
            turns[-1].rest.append(message)
        else:
            continue
        turns[-1].last = index
    return turns


def _has_results(message: Message) -> bool:
    return message.role == "tool" or any(it.type == "tool_result" for it in message.parts)


def index_at(branch: Sequence[Message], session_id: str, version: int) -> int:
    """The index of the branch's last message at this version of the session, or else -1."""
    own = {it.version: n for n, it in enumerate(branch) if it.session_id == session_id}
    earlier = (
        n for n, it in enumerate(branch) if it.session_id != session_id or it.version < version
    )
    # A message that a reparse revised has a later version than the messages after it.
    return own.get(version, max(earlier, default=-1))


def sendable(turns: Sequence[Turn], notes: list[str]) -> list[Turn]:
    """The first unbroken stretch of turns whose prompts are not redacted."""
    kept: list[Turn] = []
    for turn in turns:
        if not turn.is_redacted:
            kept.append(turn)
            continue
        how = "ends before" if kept else "begins after"
        notes.append(f"The case {how} the redacted prompt at version {turn.prompts[0].version}.")
        if kept:
            break
    if not kept:
        raise errors.InvalidArgument(
            "The prompts from that version on are redacted, so there is nothing to send. "
            "Give an earlier version."
        )
    return kept
