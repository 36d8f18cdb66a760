"""Groups messages for display, so that each tool result appears with its call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from minutebook.api.sessions import Message
from minutebook.domain.messages import MediaPart, Part, ToolCallPart, ToolResultPart


@dataclass
class Piece:
    part: Part
    results: list[Part] = field(default_factory=list)
    last_version: int = 0
    """The version of the message with the result, or 0 if that message is inherited."""

    @property
    def failed(self) -> bool:
        return any(isinstance(it, ToolResultPart) and it.failed for it in self.results)


@dataclass
class Exchange:
    message: Message
    pieces: list[Piece] = field(default_factory=list)
    continues: bool = False
    """Whether the previous exchange has the same speaker and marks, so no heading is needed."""

    @property
    def speaker(self) -> str:
        answers = self.pieces and all(it.part.type == "tool_result" for it in self.pieces)
        return "tool" if answers else self.message.role

    @property
    def marks(self) -> list[str]:
        names = ("summary", "injected", "inherited", "abandoned", "compacted", "untrusted")
        return [name for name in names if getattr(self.message, name)]


def exchanges(messages: Sequence[Message]) -> list[Exchange]:
    """Attach results to calls. A result stands alone if its call is on another page or branch."""
    shown: list[Exchange] = []
    calls: dict[tuple[str, bool], Piece] = {}
    for message in messages:
        exchange = Exchange(message)
        for part in message.parts:
            answers = isinstance(part, ToolResultPart | MediaPart) and part.call_id
            if answers and (call := calls.get((answers, message.abandoned))):
                call.results.append(part)
                call.last_version = 0 if message.inherited else message.version
                continue
            exchange.pieces.append(piece := Piece(part))
            if isinstance(part, ToolCallPart):
                calls[part.call_id, message.abandoned] = piece
        if exchange.pieces or not message.parts:
            before = shown[-1] if shown else None
            exchange.continues = before is not None and (
                (before.speaker, before.marks) == ("assistant", exchange.marks)
                and exchange.speaker == "assistant"
            )
            shown.append(exchange)
    return shown
