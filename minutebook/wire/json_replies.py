"""Replies that a handler writes directly as JSON, so that only the client has to parse them.

A gRPC client that sends the header `ACCEPT` gets those bytes in place of the protobuf message. It
can tell the two apart, because no protobuf message of ours begins with an opening brace.

Such a client may get a long reply in pieces, so that it parses one while the server writes the
next. Each piece is a whole reply. Their lists are joined, and the last one gives the other fields.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import ValidationError

from minutebook.domain.values import Model, refusal

M = TypeVar("M", bound=Model)
ACCEPT = ("minutebook-accept", "json")

SendAhead = Callable[[bytes], None]
"""Sends one piece of a reply before the handler returns the last. Any thread may call it."""


@dataclass(frozen=True, slots=True)
class JsonReply(Generic[M]):
    model: type[M]
    data: bytes

    @classmethod
    def of(cls, reply: M) -> "JsonReply[M]":
        data = reply.__pydantic_serializer__.to_json(
            reply, exclude_none=True, exclude_computed_fields=True
        )
        return cls(type(reply), data)

    def parsed(self) -> M:
        """Fields that the model does not have are ignored, as they are in protobuf."""
        try:
            return self.model.model_validate_json(self.data, extra="ignore")
        except ValidationError as error:
            raise refusal(error) from None


def joined(pieces: Sequence[M]) -> M:
    if len(pieces) == 1:
        return pieces[0]
    lists = [name for name, value in vars(pieces[-1]).items() if isinstance(value, list)]
    return pieces[-1].changed(
        {name: [item for piece in pieces for item in getattr(piece, name)] for name in lists}
    )


def is_json(data: bytes) -> bool:
    return data.startswith(b"{")
