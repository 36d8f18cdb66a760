"""A session's active branch as turns: a prompt, and all that followed it until the next."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from minutebook.domain import limits
from minutebook.domain.bodies import body_of
from minutebook.domain.events import Event
from minutebook.domain.messages import (
    MediaPart,
    Part,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    Usage,
)
from minutebook.domain.session import events as e
from minutebook.domain.session import run_events as r
from minutebook.domain.session.state import Session
from minutebook.domain.values import well_formed
from minutebook.projections import transcript
from minutebook.projections.projection import Reader
from minutebook.store.log import Log
from minutebook.wire.models import GetTranscript, Message

_BESIDE = (e.UsageRecorded, e.UsageCorrected, r.InteractionOpened, r.InteractionAnswered)


@dataclass
class Turn:
    """Turn 0 is what comes before the first prompt."""

    number: int
    first: Message
    prompts: list[Message] = field(default_factory=list)
    rest: list[Message] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def parts(self, kind: type[Part], role: str | None = None) -> list[Part]:
        messages = (it for it in self.rest if role in (None, it.role))
        return [part for it in messages for part in it.parts if isinstance(part, kind)]

    @property
    def prompt(self) -> str:
        parts = (part for it in self.prompts for part in it.parts)
        return "\n".join(_text(it) for it in parts if isinstance(it, TextPart | MediaPart))

    @property
    def text(self) -> str:
        return "\n".join(_text(part).strip() for part in self.parts(TextPart, "assistant")).strip()

    @property
    def tools(self) -> list[str]:
        return [vars(part)["name"] for part in self.parts(ToolCallPart)]

    @property
    def arguments(self) -> list[str]:
        return [_canonical(_text(part)) for part in self.parts(ToolCallPart)]

    @property
    def results(self) -> list[str]:
        return ["failed: " * vars(it)["failed"] + _text(it) for it in self.parts(ToolResultPart)]


def turns(model: Reader, log: Log, session: Session) -> Iterator[Turn]:
    """`session` is as of the version to read. Usage and verdicts go to the turn they fell in."""
    beside = [
        event
        for session_id, version in reversed(list(log.lineage(session)))
        for event in log.stream(
            session_id, up_to=version, types=[it.type for it in _BESIDE], sealed=False
        )
    ]
    turn: Turn | None = None
    for message in _messages(model, log, session):
        if ((asks := message.is_prompt) and (turn is None or turn.rest)) or turn is None:
            if turn:
                yield _with(turn, beside, message.position)
            turn = Turn((turn.number if turn else 0) + asks, message)
        # What a harness adds in the user's name is neither a prompt nor the start of an answer.
        if asks or message.role != "user" or turn.rest or not turn.prompts:
            (turn.prompts if asks else turn.rest).append(message)
    if turn:
        yield _with(turn, beside, session.position + 1)


def _messages(model: Reader, log: Log, session: Session) -> Iterator[Message]:
    query = GetTranscript(view="branch", page_size=limits.PAGE_MESSAGES.value)
    while True:
        page = transcript.page(model, log, session, session.version, query)
        yield from page.messages
        if not page.next_page_token:
            return
        query = query.changed({"page_token": page.next_page_token})


def _with(turn: Turn, beside: list[Event], end: int) -> Turn:
    first, last = (
        bisect_left(beside, position, key=lambda event: event.position)
        for position in (turn.first.position, end)
    )
    asked: dict[str, str] = {}
    for event in beside[first:last]:
        match facts := event.facts:
            case r.InteractionOpened():
                asked[facts.interaction_id] = facts.tool or facts.kind
            case r.InteractionAnswered():
                turn.verdicts.append(
                    f"{asked.get(facts.interaction_id, 'earlier')}: {facts.verdict}"
                )
            case e.UsageRecorded():
                turn.usage = turn.usage.plus(facts.usage)
            case e.UsageCorrected():
                turn.usage = turn.usage.plus(facts.previous, sign=-1).plus(facts.usage)
    return turn


def _text(part: Part) -> str:
    """A body that is in a blob is compared by its digest."""
    if part.blob:
        return f"[{part.blob.size:,} bytes, SHA-256 {part.blob.sha256}]"
    if isinstance(part, MediaPart):
        return f"[{part.media_type}, {len(part.data):,} bytes]"
    return str(body_of(part))


def _canonical(arguments: str) -> str:
    """Free-form arguments are text in a transcript file, and a JSON string over ACP."""
    with suppress(ValueError, RecursionError):
        if not isinstance(given := json.loads(arguments), str):
            given = json.dumps(given, ensure_ascii=False, sort_keys=True)
        return well_formed(given)
    return arguments
