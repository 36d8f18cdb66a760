"""The commands that start and control a session's runs."""

from typing import Annotated

from pydantic import AfterValidator

from minutebook.domain import errors, limits
from minutebook.domain.entries import NewMessage, ShortText
from minutebook.domain.messages import MediaPart, Part, TextPart
from minutebook.domain.runs.choices import Choices, Mode, Verdict
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.values import Count, Identifier, Name, Text, at_most, not_blank


class Control(SessionCommand):
    """A command that acts on a run, and can name the run that it expects."""

    run_id: Identifier | None = None
    """If given, the call is refused with stale_run_control unless it would act on this run."""


class Saying(SessionCommand):
    """A command that carries a message from the user."""

    text: Text = ""
    """Shorthand for a first text part."""
    parts: Annotated[list[Part], at_most(limits.MESSAGE_PARTS)] = []
    """The parts of the message. Only text and media are allowed."""
    preview: Name = ""

    def message(self) -> NewMessage:
        return NewMessage(role="user", text=self.text, parts=self.parts, preview=self.preview)

    def check_sayable(self) -> None:
        parts = self.message().parts
        if not all(isinstance(part, TextPart | MediaPart) for part in parts):
            raise errors.InvalidArgument("parts: give only text and media.", field="parts")
        if not any(not isinstance(p, TextPart) or p.blob or p.text.strip() for p in parts):
            raise errors.InvalidArgument("text: it cannot be empty.", field="text")

    def needs(self) -> list[str]:
        """The capabilities that a harness must have to accept this message."""
        media = [part for part in self.parts if isinstance(part, MediaPart)]
        return sorted({capability_for(part) for part in media if part.data or part.blob})


def capability_for(part: MediaPart) -> str:
    kind = part.media_type.partition("/")[0]
    return kind if kind in ("image", "audio") else "files"


class Prompt(Saying):
    choices: Choices | None = None


class Steer(Saying, Control):
    pass


class RetractSteer(Control):
    steer_id: Name


class CancelRun(Control):
    subagent_id: Name = ""
    """The id of a subagent's session, to cancel only that subagent."""


class ConfigureSession(Control):
    choices: Choices


class CompactSession(SessionCommand):
    pass


class BriefSession(SessionCommand):
    pass


class ReplaySession(SessionCommand):
    from_version: Count = 1
    """The version to fork at, which is 1 by default. If it is within a turn, the fork starts just
    before that turn's prompt.
    """
    prompt: Annotated[ShortText, AfterValidator(not_blank)] | None = None
    """If given, this replaces the first prompt that is replayed."""
    choices: Choices | None = None


class DebugSession(SessionCommand):
    question: Annotated[ShortText, AfterValidator(not_blank)]
    choices: Choices | None = None


class RetryRun(Control):
    choices: Choices | None = None


class CloseSession(Control):
    pass


class Answer(Control):
    interaction_id: Name
    verdict: Verdict
    answer: ShortText = ""
    """The answer to a question. Give it with the verdict allow_once."""
    mode: Mode = "default"
    """When approving a plan, the mode in which the session continues."""
    digest: Name = ""
    """If given, the call is refused unless this equals the interaction's digest."""
