"""Methods that read and follow the events of the log."""

from datetime import datetime
from typing import Annotated, Any, Literal

from minutebook.api.access import READ, READ_FACTS
from minutebook.api.base import MessagesPage
from minutebook.api.declarations import BY_HAND, GET, ApiService
from minutebook.api.names import ActorName, NameOf, OwnerName
from minutebook.domain import limits
from minutebook.domain.values import Count, Instant, Model, Name, at_most

Phase = Literal["replay", "live"]


class AccessDetails(Model):
    """What an audit event says about a read, an export or a refusal."""

    of_owner: str | None = None
    """Whose data was read. It is * for the whole tenant."""
    of_owner_name: Annotated[str | None, NameOf("of_owner")] = None
    source_address: str | None = None
    """The caller's IP address. It is absent for a call that did not come over a network."""
    asked: dict[str, Any] | None = None
    """The fields that the request set, such as the text of a search and its filters."""
    erased: bool = False
    """Whether the address and what was asked have been erased."""


class EventRecord(Model):
    """An event of the log. Readers must skip any event whose type they do not know."""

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
    owner_name: OwnerName = None
    actor: str
    actor_name: ActorName = None
    command_id: str
    run_id: str | None = None
    caused_by: int | None = None
    """The position of the event that caused this one."""
    trace_id: str | None = None
    key_commitment: str | None = None
    blobs: list[str] = []
    leaf_hash: str
    facts: dict[str, Any]
    """The facts and the content are JSON objects, whose schemas are in docs/schemas."""
    content: dict[str, Any] | None = None
    original: bytes | None = None
    """The original bytes from which the event was made, if they are stored inline."""
    erased: bool = False
    """Whether the event had content that has since been erased."""
    access: AccessDetails | None = None
    """Set only by ReadLog, for an audit event, and only if the caller is an admin or an auditor."""


class ListEvents(Model):
    session_id: Name
    after_version: Count = 0
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE


class EventPage(Model):
    events: list[EventRecord] = []
    """The events, in order. The list is empty once there are no more."""


class ReadLog(Model):
    after: Name = ""
    """The cursor of an earlier page. If it is empty, reading starts at the beginning."""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    actor: Name = ""
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    """Event types, in which * stands for any text, as in access.*."""
    session_id: Name = ""
    """Selects this session's own events, and the audit events for reads and exports of it."""
    since: Instant | None = None
    """Bounds on the recorded time: since is included and until is not."""
    until: Instant | None = None
    after_position: Count = 0
    """If there is no cursor, reading starts after this position."""
    export: bool = False
    """Whether to record this read in the audit log as an export. Its events then lack `access`."""


class LogPage(Model):
    events: list[EventRecord] = []
    """The events, with header and facts only, so `erased` is never set."""
    cursor: str = ""
    """A cursor that points after the last event scanned. It is set even if the page is empty."""
    head: int = 0
    """The last position in the whole log, which may be another owner's event."""
    more: bool = False
    """Whether the log continues past the cursor. It may be true even if the page is empty."""


class WatchEvents(Model):
    session_id: Name = ""
    """The session to watch. If it is empty, all of the caller's sessions are watched."""
    run_id: Name = ""
    after: Name = ""
    """The cursor of an earlier frame. If it is empty, the replay starts at the beginning."""
    from_now: bool = False
    """Whether to skip the replay and send only new events. It applies only without a cursor."""
    owner: Name = ""
    """The id of another owner to act for, if the caller's role allows that."""


class Frame(Model):
    phase: Phase
    cursor: str
    event: EventRecord | None = None
    """The event. It is absent in the one frame that marks the switch from replay to live events."""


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
    audits_request=False,  # Otherwise each new filter would add to the log that it filters.
)

WATCH = EVENTS.method(
    WatchEvents,
    Frames,
    GET("/sessions/{session_id}/watch"),
    GET("/watch"),
    name="Watch",
    doc="Replays events from a cursor, marks the switch to live events, and then follows the "
    "log. A watch of one session ends if that session is deleted.",
    access=READ,
    target="session_id",
    client=BY_HAND,
    streams_replies=True,
)
