"""Methods that read and follow the events of the log."""

from datetime import datetime
from typing import Annotated, Any, Literal

from minutebook.api.access import (
    READ,
    READ_FACTS,
)
from minutebook.api.base import (
    MessagesPage,
)
from minutebook.api.declarations import (
    BY_HAND,
    GET,
    ApiService,
)
from minutebook.domain import limits
from minutebook.domain.values import Count, Instant, Model, Name, at_most

Phase = Literal["replay", "live"]


class EventRecord(Model):
    """Readers must pass over a type that they do not know."""

    epoch: str
    position: int
    stream_id: str
    version: int
    type: str
    schema_version: int
    recorded_at: datetime
    occurred_at: datetime
    tenant: str
    owner: str
    actor: str
    command_id: str
    run_id: str | None = None
    caused_by: int | None = None
    """The position of the event that caused this one."""
    trace_id: str | None = None
    key_commitment: str | None = None
    blobs: list[str] = []
    leaf_hash: str
    facts: dict[str, Any]
    """JSON objects, as docs/schemas describes them."""
    content: dict[str, Any] | None = None
    original: bytes | None = None
    """The inline bytes of the content's original."""
    erased: bool = False
    """It had content, which is gone."""


class ListEvents(Model):
    session_id: Name
    after_version: Count = 0
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE


class EventPage(Model):
    events: list[EventRecord] = []
    """Empty after the last event."""


class ReadLog(Model):
    after: Name = ""
    """An earlier page's cursor. Empty reads from the beginning."""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    actor: Name = ""
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    session_id: Name = ""
    """The session's own events, and reads and exports of it."""
    since: Instant | None = None
    """Bounds on the recorded time: since is included and until is not."""
    until: Instant | None = None
    after_position: Count = 0
    """Where to begin, without a cursor."""
    export: bool = False
    """Record this read as an export."""


class LogPage(Model):
    events: list[EventRecord] = []
    """Header and facts only, so `erased` is never set."""
    cursor: str = ""
    """Stands after all that was looked at, even when the page is empty."""
    head: int = 0
    """The log's last position, whoever's event is there."""
    more: bool = False
    """The log goes on past the cursor. A filtered page may be empty and still have more."""


class WatchEvents(Model):
    session_id: Name = ""
    """Empty for all of the caller's sessions."""
    run_id: Name = ""
    after: Name = ""
    """A frame's cursor. Empty replays from the beginning."""
    from_now: bool = False
    """Without a cursor, skip the replay."""
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class Frame(Model):
    phase: Phase
    cursor: str
    event: EventRecord | None = None
    """Absent on the one frame that marks the turn to live."""


class Frames(Model):
    frames: list[Frame] = []


EVENTS = ApiService("EventService", "events.proto", "Reads and follows the events of the log.")

LIST_EVENTS = EVENTS.method(
    ListEvents,
    EventPage,
    GET("/sessions/{session_id}/events"),
    doc="Returns a page of one session's own events, in order.",
    access=READ,
    target="session_id",
    agent_grant="one_session",
    client=BY_HAND,
)

READ_LOG = EVENTS.method(
    ReadLog,
    LogPage,
    GET("/log"),
    doc="Returns a page of the caller's events in the log's order, without content. Events of "
    "deleted sessions are included. While the page has `more`, pass its `cursor` as "
    "`after` to continue.",
    access=READ_FACTS,
    target="session_id",
)

WATCH = EVENTS.method(
    WatchEvents,
    Frames,
    GET("/sessions/{session_id}/watch"),
    GET("/watch"),
    name="Watch",
    doc="Replays events from a cursor, marks the turn to live events, and then follows the "
    "log. A watch of one session ends if that session is deleted.",
    access=READ,
    target="session_id",
    client=BY_HAND,
    streams_replies=True,
)
