"""The base class of the writers of agents' session files."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar

from minutebook.api.sessions import Message
from minutebook.domain import bounded_json, errors
from minutebook.domain.messages import MediaPart, Part, ToolCallPart, ToolResultPart
from minutebook.domain.session.commands import ForkPoint
from minutebook.formats.lines import Json
from minutebook.formats.resume import marks
from minutebook.formats.resume.turns import Agent, Turn, turns_of


class Writer(ABC):
    """Writes one new session, which has the id `session_id` and works in the folder `cwd`."""

    agent: ClassVar[Agent]
    variable: ClassVar[str]
    """The environment variable that moves the agent's folder."""
    default_folder: ClassVar[str]
    """Where that folder otherwise is, below the user's home."""
    sessions_variable: ClassVar[str] = ""
    """A variable that names a folder in which the agent keeps session files directly."""
    reads_originals: ClassVar[bool] = False
    """Whether `note_original` must be given the files that the history was imported from."""

    def __init__(self, session_id: str, cwd: str, now: datetime) -> None:
        self.session_id = session_id
        self.cwd = cwd
        self.now = now

    @abstractmethod
    def path(self) -> Path:
        """Where the agent looks for the file, below its folder."""

    @abstractmethod
    def command(self, path: Path) -> list[str]:
        """The command that opens the session."""

    def note_original(self, data: bytes) -> None:  # noqa: B027  Most writers need no original.
        """Takes from an imported file whatever its model saw that is not a message."""

    def header(self) -> list[Json]:
        return []

    @abstractmethod
    def records(self, turn: Turn) -> Iterator[Json]:
        """The lines for the next turn. There may be none."""

    def footer(self) -> Iterable[Json]:
        return []

    def lines(self, context: Sequence[Message], point: ForkPoint, tip: str) -> list[bytes]:
        """The whole file. `tip` is the id of the last message on the session's active branch."""
        mark = marks.Mark(resumed_from=point, resumed_at=self.now)
        lines = [_line(record, mark) for record in self.header()]
        history = [
            (record, turn.message.id)
            for turn in turns_of(context, self.agent)
            for record in self.records(turn)
        ]
        if not history:
            raise errors.InvalidArgument(
                f"At version {point.version}, the session has no message to resume from."
            )
        last_id = history[-1][1]
        for record, id_ in (*history, *((it, last_id) for it in self.footer())):
            place = {"message_id": id_, "tip": tip if id_ == last_id else ""}
            lines.append(_line(record, mark.changed(place)))
        return lines


def iso(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def arguments_of(call: ToolCallPart) -> Json:
    """The call's arguments as an object, which they need not have been."""
    with suppress(ValueError):
        if isinstance(
            given := bounded_json.loads(call.arguments or "{}", parse_constant=str), dict
        ):
            return given
    return {"input": call.arguments}


def results_in(parts: Sequence[Part]) -> Iterator[tuple[ToolResultPart, list[MediaPart]]]:
    """Yields each result with the images that belong to it."""
    images: dict[str, list[MediaPart]] = {}
    for image in (part for part in parts if isinstance(part, MediaPart)):
        images.setdefault(image.call_id, []).append(image)
    for result in (part for part in parts if isinstance(part, ToolResultPart)):
        yield result, images.get(result.call_id, [])


def _line(record: Json, mark: marks.Mark) -> bytes:
    marked = record | {marks.FIELD: mark.model_dump(mode="json", exclude_defaults=True)}
    text = json.dumps(marked, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"  # A lone surrogate becomes an escape.
