"""What a caller can ask of a session."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from minutebook.domain import limits
from minutebook.domain.entries import Entry, GivenTitle
from minutebook.domain.session.events import Kind
from minutebook.domain.session.views import View
from minutebook.domain.values import (
    Count,
    Identifier,
    Instant,
    Model,
    Name,
    Text,
    at_most,
    page_size,
)


def _fits_meta(meta: str) -> str:
    limits.META_BYTES.check(len(meta.encode()))
    return meta


Meta = Annotated[Text, AfterValidator(_fits_meta)]
Labels = Annotated[dict[Annotated[Name, Field(min_length=1)], Name], at_most(limits.LABELS)]


class Command(Model):
    """Sent again with the same `idempotency_key`, a command gives its first result."""

    idempotency_key: Name = ""
    trace_id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    """32 hexadecimal digits. The traceparent header sets it too."""


class SessionCommand(Command):
    session_id: Name
    expected_version: Count | None = None


class CreateSession(Command):
    """With `key`, returns the owner's session of that key if there is one."""

    key: Name = ""
    title: GivenTitle = ""
    kind: Kind | None = None
    parent_id: Name = ""
    """A subagent's parent, by id, or by a key that may be created later."""
    parent_key: Name = ""
    spawn_call_id: Name = ""
    project: Name = ""
    runtime: Identifier | None = None
    harness: Identifier | None = None
    harness_session_id: Name = ""
    provider: Identifier | None = None
    model: Name = ""
    reasoning_effort: Identifier | None = None
    labels: Labels = {}
    meta: Meta = ""
    occurred_at: Instant | None = None
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class ReadBack(Model):
    """The last messages of a view, as the append leaves it."""

    view: View = "transcript"
    last: Annotated[int, page_size(limits.PAGE_MESSAGES)] = limits.DEFAULT_PAGE_SIZE


# The function does nothing but let other threads run, which pydantic alone never would.
_Entry = Annotated[Entry, AfterValidator(lambda entry: entry)]


def _typed(entries: object) -> object:
    """An entry with no `type` is a message."""
    if not isinstance(entries, list | tuple):
        return entries
    limits.BATCH_ENTRIES.check(len(entries))
    return [{"type": "message", **it} if isinstance(it, Mapping) else it for it in entries]


class Append(SessionCommand):
    entries: Annotated[list[_Entry], Field(min_length=1, fail_fast=True), BeforeValidator(_typed)]
    read: ReadBack | None = None
    lease: Count | None = None
    """A runner's fencing token. Nobody else can append while it has the session."""


class UpdateSession(SessionCommand):
    """An absent field is unchanged, and an empty one is cleared."""

    title: GivenTitle | None = None
    archived: bool | None = None
    labels: Labels | None = None
    meta: Meta | None = None


class ForkSession(SessionCommand):
    at_version: Count | None = None
    """The latest, if absent."""
    title: GivenTitle = ""


class ClearSession(SessionCommand):
    pass


class DeleteSession(Model):
    session_id: Name
    expected_version: Count | None = None
