"""What a caller can ask of a session's runs."""

from typing import Annotated

from pydantic import AfterValidator

from minutebook.domain import errors, limits
from minutebook.domain.entries import NewMessage, ShortText
from minutebook.domain.messages import MediaPart, Part, TextPart
from minutebook.domain.runs.choices import Choices, Mode, Verdict
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.values import Count, Identifier, Name, Text, at_most


class Control(SessionCommand):
    """With `run_id`, it is refused unless that is still the run that it would act on."""

    run_id: Identifier | None = None
    """Refused with stale_run_control unless the call is on this run."""


class Saying(SessionCommand):
    """`text` is shorthand for a first text part."""

    text: Text = ""
    """Shorthand for a first text part."""
    parts: Annotated[list[Part], at_most(limits.MESSAGE_PARTS)] = []
    """Text and media."""
    preview: Name = ""

    def message(self) -> NewMessage:
        return NewMessage(role="user", text=self.text, parts=self.parts, preview=self.preview)

    def check_sayable(self) -> None:
        parts = self.message().parts
        if not all(isinstance(part, TextPart | MediaPart) for part in parts):
            raise errors.InvalidArgument("parts: give only text and media.", field="parts")
        if not any(not isinstance(p, TextPart) or p.blob or p.text.strip() for p in parts):
            raise errors.InvalidArgument("text: there is nothing to say.", field="text")

    def needs(self) -> list[str]:
        """The capabilities that a harness must have to take it."""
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
    """A subagent's session, to cancel that alone."""


class ConfigureSession(Control):
    choices: Choices


class CompactSession(SessionCommand):
    pass


class BriefSession(SessionCommand):
    pass


def _said(text: str) -> str:
    if not text.strip():
        raise ValueError("there is nothing to say")
    return text


class ReplaySession(SessionCommand):
    from_version: Count = 1
    """Within a turn, the fork goes back to just before that turn's prompt. 1 by default."""
    prompt: Annotated[ShortText, AfterValidator(_said)] | None = None
    """Takes the place of the first recorded one."""
    choices: Choices | None = None


class DebugSession(SessionCommand):
    question: Annotated[ShortText, AfterValidator(_said)]
    choices: Choices | None = None


class RetryRun(Control):
    choices: Choices | None = None


class CloseSession(Control):
    pass


class Answer(Control):
    interaction_id: Name
    verdict: Verdict
    answer: ShortText = ""
    """For a question, with allow_once."""
    mode: Mode = "default"
    """For a plan: the mode in which the session goes on."""
    digest: Name = ""
    """If given, it must be the interaction's."""
