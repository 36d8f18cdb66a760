"""The events of a service."""

from typing import Literal

from minutebook.domain.events import Content, Facts
from minutebook.domain.runs.choices import Choices
from minutebook.domain.values import Model

Routing = Literal["per_event", "session_key", "single"]
ContextKind = Literal["full", "range", "summary"]


class Pin(Model):
    """A prototype session as of `version`. A range begins at `first`, and `chars` is its size."""

    session_id: str
    version: int
    kind: ContextKind = "full"
    first: int = 0
    follow: bool = False
    chars: int = 0
    summary_session_id: str | None = None

    @property
    def read_from(self) -> str:
        return self.summary_session_id or self.session_id


class ServiceTerms(Model):
    choices: Choices = Choices()
    mcp_servers: list[str] = []
    context: Pin | None = None
    routing: Routing = "per_event"
    approval_seconds: int = 300
    api: bool = True
    callers: list[str] = []
    paused: bool = False


class ServiceDetails(Content):
    name: str = ""
    instruction: str = ""


class Defined(Facts):
    content_model = ServiceDetails

    name: str
    terms: ServiceTerms


class ServiceCreated(Defined):
    """A service began. It creates the stream's key. `name` is a keyed digest."""

    type = "service.created"


class ServiceUpdated(Defined):
    """The whole definition is now this. The event's version is the service's revision."""

    type = "service.updated"


class SecretRotated(Facts):
    """The webhook takes only the secret that has this keyed digest, or with none is closed."""

    type = "service.secret_rotated"

    digest: str | None = None


class ServiceDeleted(Facts):
    """It is hidden, and takes no more messages. Its sessions stay."""

    type = "service.deleted"
