"""What a matter's pages and JSON lines say about each session and message."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from minutebook.domain.session.events import Relation

Withheld = Literal["redacted", "erased", "purged", "deleted"]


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

    def count(self, occurred_at: datetime, withheld: Withheld | None) -> None:
        self.withheld_messages += withheld is not None
        self.messages += withheld is None
        self.first_message_at = min(self.first_message_at or occurred_at, occurred_at)
        self.last_message_at = max(self.last_message_at or occurred_at, occurred_at)
