"""Loads a session's active branch, and converts each turn to the ACP updates that replay it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from heapq import merge
from typing import NamedTuple

from minutebook.api.events import EventRecord
from minutebook.api.sessions import Message, SessionRow
from minutebook.client.blocking import Client
from minutebook.domain import bounded_json, errors
from minutebook.domain import messages as p
from minutebook.domain.runs import events as r
from minutebook.domain.session import events as e
from minutebook.domain.session.reparse import CompactionRevised, MessageRevised
from minutebook.domain.session.views import ActiveBranchTracker
from minutebook.runner.acp.frames import Json, blocks_of

_CHUNKS = (e.OutputStarted.type, e.OutputContinued.type)
_BESIDE = (
    *_CHUNKS,
    *(e.Rewound.type, MessageRevised.type, CompactionRevised.type),
    *(
        it.type
        for it in (e.UsageRecorded, e.UsageCorrected, e.PlanUpdated, e.RunStarted, e.RunEnded)
    ),
    *(r.TurnEnded.type, r.InteractionOpened.type, r.InteractionAnswered.type),
)


class Delegation(NamedTuple):
    """A subagent starts a turn, or has `finished` one."""

    subagent: SessionRow
    call_id: str | None = None
    finished: "Turn | None" = None


class Step(NamedTuple):
    """An `update` or `delegation` to send, or a request (`asked`). With none, it skips a pause."""

    at: datetime
    version: int
    update: Json | None = None
    asked: EventRecord | None = None
    delegation: Delegation | None = None
    subagent_id: str = ""
    """The subagent that takes the step, unless the session's own agent does."""

    @property
    def call_id(self) -> str | None:
        """The id of the tool call that this step announces, if it announces one."""
        update = self.update or {}
        return update["toolCallId"] if update.get("sessionUpdate") == "tool_call" else None


@dataclass
class Turn:
    number: int
    version: int
    prompts: list[Message] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    usage: p.Usage = field(default_factory=p.Usage)
    ending: EventRecord | None = None

    @property
    def prompt(self) -> list[str]:
        parts = (part for it in self.prompts for part in it.parts if isinstance(part, p.TextPart))
        return [part.text for part in parts]


class Recording:
    def __init__(self, book: Client, session_id: str, *, is_subagent: bool = False) -> None:
        """A subagent's turns need no prompt, and what it copied from its parent is left out."""
        self.session = book.get_session(session_id)
        if self.session.erased:
            raise errors.SessionErased
        self.turns: list[Turn] = []
        self.answers: dict[str, EventRecord] = {}
        """The recorded answers, by interaction id."""
        self.lineage: list[str] = []
        """The ids of the session and of the ancestors that it was forked from."""
        self.prompted: list[tuple[datetime, Turn | None]] = []
        """The time of each prompt, with its turn. An abandoned prompt has no turn."""
        recorded = book.transcript(session_id, at_version=self.session.version)
        messages = [it for it in recorded if not (is_subagent and it.inherited)]
        events = sorted(self._events(book), key=lambda event: event.position)
        self._streamed = {(it.session_id, it.id) for it in messages if not it.abandoned}
        begun = {(it.stream_id, it.facts["message_id"]) for it in events if it.type in _CHUNKS}
        self._streamed &= begun
        # A message that a reparse revised belongs among the events of its line.
        lines = {it.position: it.facts["line"] for it in events if it.facts.get("line")}
        messages = [it.changed(lines.get(it.position, {})) for it in messages]
        both: list[Sequence[Message | EventRecord]] = [messages, events]
        branch = ActiveBranchTracker()
        for each in merge(*both, key=lambda it: it.position):
            if is_subagent and self._begins_turn(each):
                start = Step(each.occurred_at, each.version)
                self.turns.append(Turn(len(self.turns) + 1, each.version, steps=[start]))
            if isinstance(each, Message):
                branch.message(each.id, each.run_id, abandoned=each.abandoned)
                if not each.abandoned:
                    self._message(each)
                if each.is_prompt:
                    turn = None if each.abandoned else self.turns[-1]
                    self.prompted.append((each.occurred_at, turn))
            elif each.type == e.Rewound.type:
                branch.rewind(each.facts.get("to"))
            elif self.turns and branch.keeps(each.run_id):
                self._event(self.turns[-1], each)
        if not (self.turns or is_subagent):
            raise errors.InvalidArgument("The session has no prompt to play back.")

    def _begins_turn(self, it: Message | EventRecord) -> bool:
        starts_run = isinstance(it, EventRecord) and it.type == e.RunStarted.type
        return not self.turns or (starts_run and bool(self.turns[-1].ending))

    def _events(self, book: Client) -> Iterator[EventRecord]:
        """Yield the events of the session and its fork ancestors, stopping at a deleted ancestor.

        That ancestor's messages are still played, but unstreamed and without their approvals.
        """
        row, last = self.session, self.session.version
        with suppress(errors.SessionNotFound):
            while True:
                self.lineage.append(row.id)
                yield from (it for it in book.events(row.id, types=_BESIDE) if it.version <= last)
                if not (row.parent_id and row.forked_at_version):
                    return
                last = row.forked_at_version
                row = book.get_session(row.parent_id)

    def _message(self, message: Message) -> None:
        if message.is_prompt:
            last = self.turns[-1] if self.turns else None
            if last is None or last.ending or any(step.update for step in last.steps):
                self.turns.append(last := Turn(len(self.turns) + 1, message.version))
            last.prompts.append(message)
            last.steps.append(Step(message.occurred_at, message.version))
        elif self.turns and (message.session_id, message.id) not in self._streamed:
            updates = (it for part in message.parts for it in _updates(message, part))
            self.turns[-1].steps += [
                Step(message.occurred_at, message.version, it) for it in updates
            ]

    def _event(self, turn: Turn, event: EventRecord) -> None:
        facts, content = event.facts, event.content or {}
        step = Step(event.occurred_at, event.version)
        if event.type in _CHUNKS:
            if (event.stream_id, facts["message_id"]) in self._streamed and content.get("text"):
                block = {"type": "text", "text": content["text"]}
                turn.steps.append(
                    step._replace(update=_chunk(block, facts["message_id"], facts["reasoning"]))
                )
        elif event.type == e.PlanUpdated.type:
            entries = [
                {"content": it["text"], "status": it["status"], "priority": "medium"}
                for it in content.get("steps", ())
            ]
            turn.steps.append(step._replace(update={"sessionUpdate": "plan", "entries": entries}))
        elif event.type == r.InteractionOpened.type:
            turn.steps.append(step._replace(asked=event))
        elif event.type == r.InteractionAnswered.type:
            self.answers[facts["interaction_id"]] = event
            turn.steps.append(step)
        elif event.type == e.RunStarted.type:
            turn.steps.append(step)
        elif "usage" in facts:
            earlier = p.Usage.model_validate(facts.get("previous", {}))
            turn.usage = turn.usage.plus(earlier, sign=-1).plus(
                p.Usage.model_validate(facts["usage"])
            )
        else:
            turn.ending = event


def tool_call(part: p.ToolCallPart) -> Json:
    """Convert a call to ACP, with the kind `other` so that no client tries to execute it."""
    given: object = part.arguments
    with suppress(ValueError):
        parsed = bounded_json.loads(part.arguments, parse_constant=str)
        json.dumps(parsed, allow_nan=False)  # Refuse 1e400, whose value Infinity is not JSON.
        given = parsed
    about = {"toolCallId": part.call_id, "title": part.name or "tool", "name": part.name}
    return about | {"kind": "other", "rawInput": given}


def _updates(message: Message, part: p.Part) -> Iterator[Json]:
    if isinstance(part, p.ToolCallPart):
        yield {"sessionUpdate": "tool_call", **tool_call(part), "status": "in_progress"}
    elif isinstance(part, p.ToolResultPart):
        yield {
            "sessionUpdate": "tool_call_update",
            "toolCallId": part.call_id,
            "status": "failed" if part.failed else "completed",
            "content": [{"type": "content", "content": {"type": "text", "text": part.text}}],
        }
    elif message.role == "assistant" and isinstance(part, p.ReasoningPart):
        yield _chunk({"type": "text", "text": part.text}, message.id, True)
    elif message.role == "assistant":
        yield from (_chunk(block, message.id, False) for block in blocks_of([part]))


def _chunk(block: Json, message_id: str, reasoning: bool) -> Json:
    kind = "agent_thought_chunk" if reasoning else "agent_message_chunk"
    return {"sessionUpdate": kind, "content": block, "messageId": message_id}
