"""Methods that start, steer and stop runs, and answer what their agents ask."""

from datetime import datetime

from minutebook.api.access import MANAGE, READ_ACROSS_TENANT, READERS, Access
from minutebook.api.base import RowsPage
from minutebook.api.declarations import BY_HAND, GET, POST, ApiService, ClientCall
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.messages import Part
from minutebook.domain.runs.choices import Harness, InteractionKind, Verdict
from minutebook.domain.runs.commands import (
    Answer,
    CancelRun,
    CloseSession,
    CompactSession,
    ConfigureSession,
    Prompt,
    RetractSteer,
    RetryRun,
    Steer,
)
from minutebook.domain.session.state import State
from minutebook.domain.values import Model, Name


class RunReceipt(Model):
    session_id: str
    version: int
    token: str
    state: State
    run_id: str | None = None
    steer_id: str | None = None
    cursor: str = ""
    """Watch the session from this cursor to get this command's events and all later ones."""


class ListInteractions(Model):
    session_id: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class Interaction(Model):
    id: str
    session_id: str
    session_title: str = ""
    owner: str
    owner_name: OwnerName = None
    run_id: str | None = None
    kind: InteractionKind
    parts: list[Part] = []
    """What the agent asks: text and, for a permission, the tool call."""
    verdicts: list[Verdict] = []
    """The verdicts that may be given."""
    choices: list[str] = []
    """The answers that a question allows. If it is empty, any answer is allowed."""
    digest: str
    """A digest of everything that the person is shown. It is recorded with the verdict."""
    opened_at: datetime
    expires_at: datetime | None = None
    outlived_its_run: bool = False
    """Whether the run that asked has failed. If so, answering starts a new run."""


class InteractionPage(Model):
    interactions: list[Interaction] = []
    next_page_token: str = ""


class ListHarnesses(Model):
    pass


class Harnesses(Model):
    harnesses: list[Harness] = []


RUNS = ApiService(
    "RunService",
    "runs.proto",
    "Starts, steers and stops the runs of agents, and answers what they ask.",
)

PROMPT = RUNS.method(
    Prompt,
    RunReceipt,
    POST("/sessions/{session_id}/prompt"),
    doc="Queues a run. A session has at most one run at a time.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

STEER = RUNS.method(
    Steer,
    RunReceipt,
    POST("/sessions/{session_id}/steer"),
    doc="Queues a message that the agent gets once it has finished its current answer.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

RETRACT_STEER = RUNS.method(
    RetractSteer,
    RunReceipt,
    POST("/sessions/{session_id}/retract"),
    doc="Takes back a steer that has not been delivered yet.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["session_id", "steer_id"]),
)

CANCEL_RUN = RUNS.method(
    CancelRun,
    RunReceipt,
    POST("/sessions/{session_id}/cancel"),
    doc="Asks the agent to stop the run or one of its subagents, and drops the steers and "
    "interactions that are waiting.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["session_id"]),
)

CONFIGURE_SESSION = RUNS.method(
    ConfigureSession,
    RunReceipt,
    POST("/sessions/{session_id}/configure"),
    doc="Changes how a session runs. A new mode and new limits apply at once, and the other "
    "choices apply from the next run. A session is tied to the folder that it has run in; to "
    "untie it, name the same workspace again between runs.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["session_id"]),
)

COMPACT_SESSION = RUNS.method(
    CompactSession,
    RunReceipt,
    POST("/sessions/{session_id}/compact"),
    doc="Queues a run in which the agent compacts its context.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["session_id"]),
)

RETRY_RUN = RUNS.method(
    RetryRun,
    RunReceipt,
    POST("/sessions/{session_id}/retry"),
    doc="Queues a new run with the last run's prompt, if that run failed and is retryable.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["session_id"]),
)

CLOSE_SESSION = RUNS.method(
    CloseSession,
    RunReceipt,
    POST("/sessions/{session_id}/close"),
    doc="Cancels the run and releases the agent. The history stays, and the session can be "
    "prompted again.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["session_id"]),
)

ANSWER = RUNS.method(
    Answer,
    RunReceipt,
    POST("/sessions/{session_id}/approve"),
    doc="Gives the verdict on an interaction. Each interaction can be answered only once.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

LIST_INTERACTIONS = RUNS.method(
    ListInteractions,
    InteractionPage,
    GET("/approvals"),
    doc="Lists the permission requests, plans and questions that wait for an answer, in one "
    "session or in all.",
    access=READ_ACROSS_TENANT,
    target="session_id",
    client=BY_HAND,
)

LIST_HARNESSES = RUNS.method(
    ListHarnesses,
    Harnesses,
    GET("/harnesses"),
    doc="Lists the harnesses that the tenant's runners offer.",
    access=Access("read", READERS),
    client=ClientCall("harnesses", gives="harnesses"),
)

CONVERSE = RUNS.two_way_stream(
    "Converse",
    doc="Takes a prompt, and then commands that control its run. It returns a receipt for each, "
    "and the session's events until the run ends. Dropping the stream does not end the run.",
)
