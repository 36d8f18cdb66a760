"""Methods that take a session back to an agent, and that recognise its file when it returns."""

from typing import Literal

from minutebook.api.access import EXPORT, READ, with_collectors
from minutebook.api.base import MessagesPage, Query
from minutebook.api.declarations import GET, ClientCall
from minutebook.api.sessions import SESSIONS, Message
from minutebook.domain import limits
from minutebook.domain.session.commands import ForkPoint
from minutebook.domain.values import Count, Model, Name

HistoryStatus = Literal["inherited", "removed", "not_owned", "unknown"]


class ExportContext(Query):
    session_id: Name
    at_version: Count | None = None
    """By default it is the latest version."""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ContextPage(Model):
    messages: list[Message] = []
    """An imported message has the line that it was read from as its `original`."""
    next_page_token: str = ""
    fork_point: ForkPoint
    """The version that this page and all later pages show."""
    position: int
    """The position of the event at that version."""
    tip: str = ""
    """The id of the message that a fork's first message follows."""


class CheckForkPoint(ForkPoint):
    pass


class ForkPointStatus(Model):
    history: HistoryStatus
    """What the record has of the history up to the point: inherited (it is in one of the caller's
    sessions, which a fork refers to), removed (it was, and some or all of it has been deleted,
    erased, redacted or purged), not_owned (`owned_by` is someone else in the tenant, whether or not
    they have such a session) or unknown. An importer stores a file's copy of the history only if it
    is unknown.
    """


EXPORT_CONTEXT = SESSIONS.method(
    ExportContext,
    ContextPage,
    GET("/sessions/{session_id}/context"),
    doc="Returns a page of the model context that a fork at a version would start with, so that an "
    "agent can resume from there.",
    access=EXPORT,
    target="session_id",
    client=ClientCall("context_page"),
)

CHECK_FORK_POINT = SESSIONS.method(
    CheckForkPoint,
    ForkPointStatus,
    GET("/imports/fork-point"),
    doc="Tells an importer whether to store the history with which a resumed file begins.",
    access=with_collectors(READ),
    target=None,
    client=ClientCall(gives="history"),
)
