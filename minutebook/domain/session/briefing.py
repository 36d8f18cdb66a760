"""The events by which a session is told things by reference, and is sent a service's messages."""

from typing import Literal

from minutebook.domain.session.events import EventRef, SessionFacts, TextContent
from minutebook.domain.values import Model

Purpose = Literal["memory", "service", "reflection", "summary", "debug"]
Channel = Literal["api", "webhook"]


class Recalled(Model):
    """Revisions, as versions of one memory's stream."""

    memory_id: str
    versions: list[int]


class Passage(Model):
    """A session's context at `version`, its messages from `first` to there, or the answer there."""

    kind: Literal["full", "range", "answer"]
    session_id: str
    version: int
    first: int = 0


class SessionBriefed(SessionFacts):
    """Before its own history, each of its agents is given these. None of them is copied.

    `left_out` counts the active revisions that did not fit. `instruction` names the event whose
    content is a service's. With `mcp_servers`, an agent gets no others.
    """

    type = "session.briefed"

    purpose: Purpose
    memory: list[Recalled] = []
    left_out: int = 0
    instruction: EventRef | None = None
    passage: Passage | None = None
    mcp_servers: list[str] | None = None

    @property
    def revisions(self) -> list[tuple[str, int]]:
        return [(it.memory_id, version) for it in self.memory for version in it.versions]

    @property
    def needs(self) -> list[str]:
        """The service and the session whose keys it keeps from a delete, as a fork does."""
        passage = self.passage if self.purpose == "service" else None
        ids = (self.instruction and self.instruction.stream_id, passage and passage.session_id)
        return [id_ for id_ in ids if id_]


class RequestReceived(SessionFacts):
    """A message for a service waits for a run of its own. `request` is a keyed digest of its id.

    `revision` is the service's at this moment.
    """

    type = "session.request_received"
    content_model = TextContent

    request: str
    channel: Channel
    revision: int
    approval_seconds: int


class RequestDropped(SessionFacts):
    """The message at version `received` will have no run."""

    type = "session.request_dropped"

    received: int
    reason: str


def needed_by(stream_id: str) -> str:
    """The scope in which each service or session that refers to its content claims its own id."""
    return f"needed:{stream_id}"


def retellings_of(session_id: str) -> str:
    """The scope in which a run that was made to retell it claims `VERSION/ITS_SESSION_ID`."""
    return f"retold:{session_id}"
