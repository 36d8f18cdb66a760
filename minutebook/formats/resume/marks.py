"""The mark on each line that `sessions resume` writes, by which an import tells it from new lines.

Agents ignore a field that they do not know, and only append to the file.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import ValidationError

from minutebook.domain import limits
from minutebook.domain.session.commands import ForkPoint
from minutebook.domain.values import Instant, Model, Name, headline
from minutebook.formats.base import Format, Mapped, digest
from minutebook.formats.lines import Json

FIELD = "minutebook"
_OPENING_RECORDS = 20
_ECHO_CHARS = limits.PREVIEW_CHARS.value // 2
"""An agent shortens the prompts that it quotes, so only this much of each is compared."""
_REQUEST_LOG = "api-request-blob"
"""Claude Code copies each message that it sends into such a record, and so the whole history."""


class Mark(Model):
    resumed_from: ForkPoint
    resumed_at: Instant
    message_id: Name = ""
    """The recorded message that the line copies. The file's header has none."""
    tip: Name = ""
    """For the last message, the recorded one that a new message follows. The two differ
    if the history ends in a call without a result, or in messages that a compaction kept.
    """


def mark_of(record: Json) -> Mark | None:
    if FIELD in record:
        with suppress(ValidationError):
            return Mark.model_validate(record[FIELD])
    return None


def opening_mark(records: Iterator[Json], read: list[Json]) -> Mark | None:
    """Looks as far as the file's first message, and adds the records that it takes to `read`."""
    for record in records:
        read.append(record)
        mark = mark_of(record)
        if mark or "message" in record or "payload" in record or len(read) == _OPENING_RECORDS:
            return mark
    return None


class ResumedHistory:
    """Keeps the marked lines of one file from counting, or from being stored at all.

    With `left_out`, the record has those messages in another session, or has removed them. The
    file's new messages then refer to them by the ids that they have there.
    """

    def __init__(self, form: Format, *, left_out: bool) -> None:
        self._format = form
        self._left_out = left_out
        self._marks: dict[str, Mark] = {}
        """The mark of each message that was left out, by the id that the format gave it."""
        self._texts: set[str] = set()
        """Digests of those messages' texts, until the file has a new message."""

    def entries(self, record: Json, mapped: list[Mapped]) -> list[Mapped] | None:
        """What to store for a record that the format has mapped. None leaves out its bytes too."""
        if (mark := mark_of(record)) and mark.message_id:
            messages = [it for it in mapped if it.entry["type"] in ("message", "compaction")]
            for entry, _ in messages:
                entry["inherited"] = True
                if self._left_out:
                    self._marks[entry["id"]] = mark
                    self._texts.update(_starts(it.get("text") for it in entry.get("parts", ())))
            return None if self._left_out else messages
        if not self._marks:
            return mapped
        # An agent that opens the file may note its last prompt, which is a part of the history.
        quotes_history = not (
            mapped or self._texts.isdisjoint(_starts(self._format.echoes(record)))
        )
        if quotes_history or record.get("type") == _REQUEST_LOG:
            return None
        for entry, _ in mapped:
            if entry["type"] == "message":
                self._texts.clear()
            for field in {"parent_id", "to"}.intersection(entry):
                entry[field] = entry[field] and self.recorded_id(entry[field])
            if kept := self._marks.get(entry.get("keep_from", "")):
                entry["keep_from"] = kept.message_id
        return mapped

    def recorded_id(self, message_id: str) -> str:
        """The id by which the session knows the place after one of the file's messages."""
        mark = self._marks.get(message_id)
        return mark.tip or mark.message_id if mark else message_id


def _starts(texts: Iterable[str | None]) -> Iterator[str]:
    return (digest(headline(text, _ECHO_CHARS)) for text in texts if text)
