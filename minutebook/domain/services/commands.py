"""What a caller can ask of a service."""

from typing import Annotated

from pydantic import AfterValidator, Field

from minutebook.domain import limits
from minutebook.domain.runs.choices import Choices, Names
from minutebook.domain.services.events import ContextKind, Routing
from minutebook.domain.session.commands import Command
from minutebook.domain.values import Count, Model, Name, Text, at_most


def _as_message(text: str) -> str:
    limits.MESSAGE_BYTES.check(len(text.encode()))
    if not text.strip():
        raise ValueError("there is nothing to say")
    return text


def _as_request_id(text: str) -> str:
    if not (text and text.isprintable()):
        raise ValueError("give one line of text")
    return text


class ContextChoice(Model):
    """With no `session_id` there is none. A range is of the versions `first` to `version`."""

    session_id: Name = ""
    kind: ContextKind = "full"
    version: Count | None = None
    """By default the session's latest."""
    first: Count = 0
    """The version at which a range begins."""
    follow: bool = False
    """Take the prototype's latest completed run at each new session."""


class ServiceDefinition(Command):
    """An absent field is unchanged, or has its default."""

    name: Name | None = None
    instruction: Annotated[Text, at_most(limits.INSTRUCTION_CHARS)] | None = None
    context: ContextChoice | None = None
    choices: Choices | None = None
    mcp_servers: Names | None = None
    """Those of its harness's that the agent gets; by default none."""
    routing: Routing | None = None
    approval_seconds: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """After this, what an agent asks is denied."""
    api: bool | None = None
    """Whether SendMessage is open."""
    callers: Names | None = None
    """Principals besides the owner who may use SendMessage."""
    paused: bool | None = None


class CreateService(ServiceDefinition):
    pass


class ServiceCommand(Command):
    service_id: Name
    expected_version: Count | None = None


class UpdateService(ServiceDefinition, ServiceCommand):
    pass


class RefreshService(ServiceCommand):
    pass


class ServiceChange(Model):
    """Of those that a repeat does no harm to."""

    service_id: Name
    expected_version: Count | None = None


class RotateSecret(ServiceChange):
    close: bool = False
    """Leave the webhook with no secret."""


class GetReply(Model):
    service_id: Name
    request_id: Annotated[Name, AfterValidator(_as_request_id)]
    wait_seconds: Count = 0
    """How long to wait for it, up to reply_seconds."""


class SendMessage(GetReply):
    text: Annotated[Text, AfterValidator(_as_message)]
    session_key: Name = ""
    """For a service that routes by one."""
