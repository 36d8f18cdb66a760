"""The commands for a session."""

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
    """A command that is sent again with the same `idempotency_key` returns its first result."""

    idempotency_key: Name = ""
    trace_id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    """A W3C trace id, as 32 hexadecimal digits. The traceparent header also sets it."""


class SessionCommand(Command):
    session_id: Name
    expected_version: Count | None = None


class ForkPoint(Model):
    """A version of a session, as a file that `sessions resume` wrote names it."""

    id: Identifier
    """The session's id."""
    version: Count
    recorded_at: Instant
    """When that version was recorded. A restore can give its number to another event."""
    owned_by: Name = ""
    """The id of the session's owner."""


class CreateSession(Command):
    """Creates a session. If the owner already has one with this `key`, that one is returned."""

    key: Name = ""
    title: GivenTitle = ""
    kind: Kind | None = None
    parent_id: Name = ""
    """The id of a subagent's parent. Give parent_key instead if the parent may not exist yet."""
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
    """The id of another owner to act for, if the caller's role allows that."""
    resumed_from: ForkPoint | None = None
    """Makes the session a fork at this point. It is ignored for a subagent, and unless it names a
    session of the same owner that is neither deleted nor erased.
    """


class ReadBack(Model):
    """Asks for the last messages of a view, as they are just after the append."""

    view: View = "transcript"
    last: Annotated[int, page_size(limits.PAGE_MESSAGES)] = limits.DEFAULT_PAGE_SIZE


# pydantic holds the GIL while it validates. Calling a Python function for each entry, even one that
# does nothing, gives other threads a chance to run.
_Entry = Annotated[Entry, AfterValidator(lambda entry: entry)]


def _typed(entries: object) -> object:
    """Checks the batch's size, and makes each entry that has no `type` a message."""
    if not isinstance(entries, list | tuple):
        return entries
    limits.BATCH_ENTRIES.check(len(entries))
    return [{"type": "message", **it} if isinstance(it, Mapping) else it for it in entries]


class Append(SessionCommand):
    entries: Annotated[list[_Entry], Field(min_length=1, fail_fast=True), BeforeValidator(_typed)]
    read: ReadBack | None = None
    lease: Count | None = None
    """A runner's fencing token. While a runner has the session, nobody else can append to it."""


class ImportedSubagent(Model):
    """A session to create, and its first entries."""

    session: CreateSession
    """The session must have a key, and no owner, parent_id, resumed_from, idempotency_key or
    trace_id.
    """
    entries: Annotated[list[_Entry], Field(min_length=1, fail_fast=True), BeforeValidator(_typed)]
    """Each entry must have a `source`, and must be small enough to need no blob."""


class ImportedSession(ImportedSubagent):
    """A session to create, with its first entries and the subagents that its file also holds."""

    subagents: Annotated[list[ImportedSubagent], at_most(limits.BATCH_ENTRIES)] = []
    """The session and these subagents are all created, or are all left out."""

    @property
    def entry_count(self) -> int:
        return sum(len(imported.entries) for imported in (self, *self.subagents))


def _fit_one_batch(sessions: list[ImportedSession]) -> list[ImportedSession]:
    limits.BATCH_ENTRIES.check(sum(imported.entry_count for imported in sessions))
    return sessions


class ImportSessions(Model):
    """Creates sessions with their first entries.

    The command is safe to send again, because a session whose key is already in use is left out.
    """

    sessions: Annotated[
        list[ImportedSession], at_most(limits.BATCH_ENTRIES), AfterValidator(_fit_one_batch)
    ] = []


class UpdateSession(SessionCommand):
    """An absent field is unchanged, and an empty one is cleared."""

    title: GivenTitle | None = None
    archived: bool | None = None
    labels: Labels | None = None
    """Replaces all of the labels."""
    meta: Meta | None = None
    add_labels: Labels | None = None
    """Labels to add, or to give a new value. The session's other labels stay as they are."""
    remove_labels: Annotated[list[Name], at_most(limits.LABELS)] = []
    """The keys of labels to remove. It is not an error if the session lacks one."""


class ForkSession(SessionCommand):
    at_version: Count | None = None
    """The version to fork at. By default it is the latest."""
    title: GivenTitle = ""


class ClearSession(SessionCommand):
    pass


class DeleteSession(Model):
    session_id: Name
    expected_version: Count | None = None
