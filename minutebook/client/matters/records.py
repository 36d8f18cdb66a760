"""What a matter's pages and JSON lines say about each session and message."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from minutebook.api.sessions import Message
from minutebook.domain.runs.choices import InteractionKind, Verdict
from minutebook.domain.runs.events import Decider
from minutebook.domain.session.events import Relation

Withheld = Literal["redacted", "erased", "purged", "deleted", "left_out"]
"""A message is `left_out` of a bundle if its exporter withheld it."""


class SideFile(NamedTuple):
    name: str
    path: str = ""
    """Its place in the matter's folder. It is empty if the file was never recorded."""
    purged: bool = False


class Shown(NamedTuple):
    """A message as a matter has it."""

    message: Message
    withheld: Withheld | None
    files: list[SideFile]
    replaced: bool
    """Whether it was recorded but the transcript hides it, as it does an earlier version."""


@dataclass
class Approval:
    """What an agent asked a person for, and the verdict if it got one."""

    stored_in: str
    version: int
    asked_at: datetime
    kind: InteractionKind
    tool: str | None
    request: str
    withheld: Withheld | None
    """Why `request` is empty, or is not whole."""
    verdict: Verdict | None = None
    by: Decider | None = None
    actor: str | None = None
    answered_at: datetime | None = None
    answer: str = ""


@dataclass
class SessionRecord:
    """A line of `sessions.jsonl`. It has no preview, since that may be from outside the dates."""

    session_id: str
    owner: str
    owner_name: str | None
    version: int
    parent_id: str | None
    relation: Relation | None
    status: Literal["present", "hidden", "erased", "destroyed"] = "destroyed"
    """A hidden session is deleted, but kept. A destroyed one is deleted, and was not kept."""
    title: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    project: str | None = None
    harness: str | None = None
    first_message_at: datetime | None = None
    last_message_at: datetime | None = None
    messages: int = 0
    withheld_messages: int = 0
    messages_outside_dates: int = 0
    replaced_messages: int = 0
    files_left_out: int = 0

    def count(self, shown: Shown) -> None:
        if shown.replaced:
            self.replaced_messages += 1
        elif shown.withheld:
            self.withheld_messages += 1
        else:
            self.messages += 1
        occurred_at = shown.message.occurred_at
        self.first_message_at = min(self.first_message_at or occurred_at, occurred_at)
        self.last_message_at = max(self.last_message_at or occurred_at, occurred_at)
