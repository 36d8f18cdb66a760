"""Plays a recording's turns to one ACP session, and detects where the client's input differs."""

import asyncio
import json
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pydantic import TypeAdapter

from minutebook.api.events import EventRecord
from minutebook.domain.messages import Part, ToolCallPart, text_of
from minutebook.domain.values import headline
from minutebook.playback.recording import Delegation, Recording, Step, Turn, tool_call
from minutebook.runner.acp.frames import Json, fields, objects, text
from minutebook.runner.recording import permission_requests
from minutebook.runner.recording.usage import COPIED

Notify = Callable[[Json], None]
NotifyIn = Callable[[str, Json], None]
Request = Callable[[str, Json], Awaitable[Json]]

_QUOTED_CHARS = 200
_STOP_REASONS = ("end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled")
_USAGE = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "reasoning_tokens": "thoughtTokens",
    "cache_read_tokens": "cachedReadTokens",
    "cache_write_tokens": "cachedWriteTokens",
}
_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]
_NOT_SPENT: Json = {"_meta": {COPIED: True}}
_PARTS = TypeAdapter(list[Part])


class Failure(Exception):
    """A prompt ended in an error: either the recorded error, or a `Departure`."""


class Departure(Failure):
    """The client sent a prompt, an answer or a verdict that differs from the recording."""

    def __init__(self, turn: int, version: int, what: str, recorded: str, sent: str) -> None:
        recorded, sent = headline(recorded, _QUOTED_CHARS), headline(sent, _QUOTED_CHARS)
        super().__init__(
            f"The client departs from the recording at turn {turn}, version {version}: "
            f"the {what} was {recorded!r}, and is now {sent!r}."
        )
        self.data = {
            "turn": turn,
            "version": version,
            "what": what,
            "recorded": recorded,
            "sent": sent,
        }


class Player:
    """Plays one session. `speed` is 1 for the recorded pace, and 0 for no delays.

    `notify_in` sends an update in a subagent's session. Without it, no subagent is shown.
    """

    def __init__(
        self,
        recording: Recording,
        speed: float,
        notify: Notify,
        request: Request,
        notify_in: NotifyIn | None = None,
    ) -> None:
        self.cancelled = asyncio.Event()
        self._recording = recording
        self._speed = speed
        self._notify = notify
        self._request = request
        self._next: int | None = None
        self._notify_in = notify_in
        self._spent_usd = defaultdict[str, float](float)
        self._session_ids = defaultdict[str, str](lambda: str(uuid.uuid4()))
        """The ACP session id of each subagent, by the id that it was recorded under."""
        self._callers: dict[str, str] = {}
        """The subagent that made each tool call. It is empty for the session's own agent."""

    async def prompt(self, blocks: object) -> Json:
        self.cancelled.clear()
        turn = self._turn_for([text(it.get("text")) for it in objects(blocks) if "text" in it])
        self._next, before = turn.number, turn.steps[0].at
        for step in turn.steps:
            if self._speed and (step.update or step.asked or step.delegation):
                with suppress(TimeoutError):
                    seconds = (step.at - before).total_seconds() / self._speed
                    await asyncio.wait_for(self.cancelled.wait(), max(seconds, 0))
            before = step.at
            if not self.cancelled.is_set():
                await self._take(turn, step)
            if self.cancelled.is_set():
                return {"stopReason": "cancelled"}
        self._report_cost("", turn)
        return _ending(turn)

    async def _take(self, turn: Turn, step: Step) -> None:
        if step.call_id:
            self._callers[step.call_id] = step.subagent_id
        if step.update:
            self._send(step.subagent_id, step.update)
        elif step.asked:
            await self._ask(turn, step.asked, step.subagent_id)
        elif step.delegation and self._notify_in:
            self._delegate(step.subagent_id, step.delegation)

    def _send(self, subagent_id: str, update: Json) -> None:
        if not subagent_id:
            self._notify(update)
        elif self._notify_in:
            self._notify_in(self._session_ids[subagent_id], update)

    def _delegate(self, parent_id: str, it: Delegation) -> None:
        own = {"sessionId": self._session_ids[it.subagent.id]}
        state: Json = {"state": "running"}
        if it.finished:
            self._report_cost(it.subagent.id, it.finished)
            try:
                state = {"state": "idle", **_ending(it.finished)}
            except Failure:
                state = {"state": "idle", "stopReason": "error", **_usage(it.finished)}
        elif it.call_id:
            # Send the link first, so that a client knows the call when it learns of the subagent.
            link = {"toolCallId": it.call_id, "content": [{"type": "session", **own}]}
            self._send(parent_id, {"sessionUpdate": "tool_call_update", **link})
        about = {**own, "title": it.subagent.title, "state": state}
        self._send(parent_id, {"sessionUpdate": "subagent_update", **about})

    def _report_cost(self, subagent_id: str, turn: Turn) -> None:
        if turn.usage.cost_usd:
            self._spent_usd[subagent_id] += turn.usage.cost_usd
            cost = {"amount": self._spent_usd[subagent_id], "currency": "USD"}
            update = {"sessionUpdate": "usage_update", "used": 0, "size": 0, "cost": cost}
            self._send(subagent_id, update | _NOT_SPENT)

    def _turn_for(self, sent: list[str]) -> Turn:
        """Find the recorded turn for a prompt.

        A first prompt that comes with history, as in a fork, may match any turn.
        """
        turns, index = self._recording.turns, self._next or 0
        if index >= len(turns):
            end = self._recording.session.version
            raise Departure(
                index + 1, end, "prompt", "(the recording has ended)", " ".join(sent[-1:])
            )
        may_seek = self._next is None and len(sent) > len(turns[0].prompt)
        matching = [it for it in (turns if may_seek else [turns[index]]) if _matches(it, sent)]
        if not matching:
            expected = turns[index]
            given = sent[-len(expected.prompt) :]
            raise Departure(
                expected.number,
                expected.version,
                "prompt",
                " ".join(expected.prompt),
                " ".join(given),
            )
        history = "".join(sent[:-1]).count('\n{"role": "user", "text"')
        return min(matching, key=lambda it: abs(it.number - 1 - history))

    async def _ask(self, turn: Turn, asked: EventRecord, subagent_id: str) -> None:
        answered = self._recording.answers.get(asked.facts["interaction_id"])
        content = asked.content or {}
        parts = _PARTS.validate_json(json.dumps(content.get("parts", [])))
        recorded = "deny" if not answered or answered.facts["verdict"] == "deny" else "allow"
        if asked.facts["kind"] == "question":
            what, given = "answer", await self._question(text_of(parts), content.get("choices"))
            if answered and recorded == "allow":
                recorded = (answered.content or {}).get("text", "")
        else:
            what, given = "verdict", await self._permission(asked, parts, subagent_id)
        if given is None:
            self.cancelled.set()
        elif answered and given != recorded:
            raise Departure(turn.number, answered.version, what, recorded, given)

    async def _permission(
        self, asked: EventRecord, parts: list[Part], subagent_id: str
    ) -> str | None:
        calls = [tool_call(part) for part in parts if isinstance(part, ToolCallPart)]
        call = calls[0] if calls else {"toolCallId": asked.facts["interaction_id"]}
        title, _, rest = text_of(parts).partition("\n")
        call |= {"title": title} if title else {}
        call |= (
            {"content": [{"type": "content", "content": {"type": "text", "text": rest}}]}
            if rest
            else {}
        )
        call |= {"kind": "switch_mode"} if asked.facts["kind"] == "plan" else {}
        params: Json = {"toolCall": call, "options": _OPTIONS}
        # A runner records a subagent's requests in the parent's session, so go by the call.
        if self._notify_in and (caller := subagent_id or self._callers.get(call["toolCallId"])):
            params["sessionId"] = self._session_ids[caller]
        verdict = permission_requests.verdict_of(
            params, await self._request(permission_requests.PERMISSION, params)
        )
        return verdict and verdict.partition("_")[0]

    async def _question(self, message: str, choices: list[str] | None) -> str | None:
        answer = {"type": "string", "title": message, **({"enum": choices} if choices else {})}
        schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
        form = {"mode": "form", "message": message, "requestedSchema": schema}
        result = await self._request(permission_requests.QUESTION, form)
        if result.get("action") == "accept":
            return text(fields(result.get("content")).get("answer"))
        return "deny" if result.get("action") == "decline" else None


def _matches(turn: Turn, sent: list[str]) -> bool:
    """Whether `sent` ends with the turn's prompt. Earlier blocks, such as memory, are ignored.

    For an untrusted prompt, the markers that wrap its text are ignored too.
    """
    recorded = "\n".join(turn.prompt).split()
    if any(message.untrusted for message in turn.prompts):
        return any(" ".join(recorded) in " ".join(it.split()) for it in sent[-1:])
    ending: list[list[str]] = []
    missing = len(recorded)
    for block in reversed(sent):
        ending.append(words := block.split())
        if (missing := missing - len(words)) <= 0:
            break
    return [word for words in reversed(ending) for word in words] == recorded


def _ending(turn: Turn) -> Json:
    facts = turn.ending.facts if turn.ending else {}
    reason = facts.get("stop_reason")
    if facts.get("outcome") == "failed" and reason not in _STOP_REASONS:
        said = ((turn.ending and turn.ending.content) or {}).get("text", "")
        raise Failure(f"The recorded run failed with {reason or 'no stop reason'}. {said}".strip())
    if reason not in _STOP_REASONS:
        reason = "cancelled" if facts.get("outcome") == "cancelled" else "end_turn"
    return {"stopReason": reason, **_usage(turn)}


def _usage(turn: Turn) -> Json:
    usage = {
        _USAGE[name]: n for name, n in vars(turn.usage).items() if name in _USAGE and n is not None
    }
    if not usage:
        return {}
    usage = {"inputTokens": 0, "outputTokens": 0} | usage
    total = sum(usage.values()) - usage.get("thoughtTokens", 0)
    return {"usage": usage | {"totalTokens": total} | _NOT_SPENT}
