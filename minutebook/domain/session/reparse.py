"""The events with which a reparse corrects a session. The docstrings go into the reference."""

from pydantic import Field

from minutebook.domain.messages import Usage
from minutebook.domain.session import events as e
from minutebook.domain.values import Model


class LineEvent(Model):
    """The first event that was read from a line. It says where in the stream the line belongs."""

    version: int
    position: int


class MessageRevised(e.MessageAppended):
    """A message as a reparse read it: one that was missing, or a better reading of a stored one.

    It counts in no total, and no view shows it until a `session.reparsed` event gives it a place.
    """

    type = "session.message_revised"

    line: LineEvent | None = None


class CompactionRevised(e.Compacted):
    """A compaction as a reparse read it. It is otherwise like `session.message_revised`."""

    type = "session.compaction_revised"

    line: LineEvent | None = None


Revised = MessageRevised | CompactionRevised


class CountsCorrected(e.SessionFacts):
    """A reparse found more or fewer runs or tool calls. Add each count, which may be negative.

    An append records this event too, for its `doubtful_copies`: the responses and calls that it
    took for copies without being able to compare their words.
    """

    type = "session.counts_corrected"

    model: str | None = None
    tool: str | None = None
    runs: int = 0
    failed_runs: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0
    doubtful_copies: int = 0


class Step(Model):
    """The messages at the versions from `first` to `last`, or else a rewind to the message `to`.

    If an event recorded the rewind, `first` is its version.
    """

    first: int = 0
    last: int = 0
    is_rewind: bool = False
    to: str | None = None


class Summary(Model):
    """The fields of a session's state that follow from its messages and its usage."""

    tip: str | None = None
    copied_from: str | None = None
    stop_reason: str | None = None
    message_count: int = 0
    tool_call_count: int = 0
    tool_result_count: int = 0
    open_calls: dict[str, str | None] = Field(default_factory=dict)
    usage: Usage = Usage()
    first_prompt: int | None = None
    first_spoken: int | None = None
    last_spoken: int | None = None
    title_source: e.TitleSource | None = None
    title: e.EventRef | None = None


class SessionReparsed(e.SessionFacts):
    """The session's stored files were read again, and this is what they say now.

    If `history` is present, it replaces the session's whole history up to here, and `replaced`
    lists the versions of the messages that no longer have a place. A `project` replaces the
    session's project in the past too. `model` is the session's latest model.
    """

    type = "session.reparsed"

    summary: Summary
    history: list[Step] | None = None
    replaced: list[int] = Field(default_factory=list)
    project: str | None = None
    model: str | None = None
