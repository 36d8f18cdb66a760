"""The methods that list what agents did, and find the sessions behind a commit or a file."""

from datetime import datetime
from typing import Annotated, Literal

from minutebook.api.access import READ_ACROSS_TENANT
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import GET, ApiService, ClientCall
from minutebook.api.names import ActorName, OwnerName
from minutebook.domain import limits
from minutebook.domain.values import Instant, Model, Name, Text, at_most

ActionKind = Literal["read", "write", "delete", "command", "fetch", "mcp", "commit", "other"]
ActionOutcome = Literal["succeeded", "failed", "denied", "unknown"]
ActionDecider = Literal["person", "editor", "policy", "mode", "unknown"]


class ActionQuery(Query):
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    project: Name = ""
    since: Instant | None = None
    """Only calls that were made at or after this time."""
    until: Instant | None = None
    """Only calls that were made before this time."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ListActions(ActionQuery):
    file: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """A glob. Unless it is absolute, it matches the end of a path, as src/*.py does."""
    command: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """An RE2 expression, which is searched for in each command. With `file` or `kinds`, it also
    finds what the matching commands did.
    """
    kinds: Annotated[list[ActionKind], at_most(limits.FILTER_VALUES)] = []
    outcome: ActionOutcome | None = None
    allowed_by: ActionDecider | None = None
    session_id: Name = ""
    """Only this session. For a fork, that includes what it inherits."""


class Blame(ActionQuery):
    target: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """A commit's id, of 4 to 64 hexadecimal digits, or else a file's path or the end of it."""


class AgentAction(Model):
    """One thing that a tool call did. A shell command and each file that it names are actions."""

    occurred_at: datetime
    kind: ActionKind
    path: str | None = None
    """The file that was read, written or deleted. It is absolute if the working folder is known."""
    command: str | None = None
    """The command that was run. An action of another kind has the start of its command here."""
    url: str | None = None
    commit: str | None = None
    """The commit's id as git printed it, which is usually short. It is absent if git gave none."""
    mcp_server: str | None = None
    detail: str | None = None
    """A commit's subject, or the start of the arguments of an MCP tool or another tool."""
    outcome: ActionOutcome = "unknown"
    allowed_by: ActionDecider | None = None
    """Who let the call run. It is absent if the call was denied."""
    denied_by: ActionDecider | None = None
    basis: str | None = None
    """What in the record shows who decided, such as the name of the agent's mode."""
    actor: str | None = None
    """The principal who gave the verdict, if a person gave it through Minutebook."""
    actor_name: ActorName = None
    tool: str = ""
    """The tool's name in its harness. It is ! for a command that the person typed."""
    call_id: str = ""
    session_id: str
    version: int
    """The version of the message that made the call."""
    message_id: str
    result_version: int | None = None
    prompt_version: int | None = None
    """The version of the last prompt before the call."""
    prompt: str | None = None
    """The start of that prompt."""
    owner: str
    owner_name: OwnerName = None
    title: str = ""
    project: str | None = None
    harness: str | None = None
    inherited: bool = False
    """Whether the call is a copy. A copy is listed only if the query cannot find its original."""
    deleted: bool = False
    """Whether the session is hidden from its owner. Only auditors and admins get such actions."""
    former: bool = False
    """Whether the call was later edited out of its file. Only auditors and admins get such actions,
    and only from a collected session or one under a legal hold.
    """
    inherited_by: str | None = None
    """If the call was found through a fork that inherits it, that fork's id. `session_id` and
    `version` say where the call is stored, and the title and the project are the fork's.
    """


class ActionPage(Model):
    actions: list[AgentAction] = []
    """The newest first. A page may be short or empty although more pages follow."""
    next_page_token: str = ""
    scanned_to: datetime | None = None
    """If more pages follow, the time back to which calls have been examined."""


ACTIONS = ApiService("ActionService", "actions.proto", "Reports what agents did with their tools.")

LIST_ACTIONS = ACTIONS.method(
    ListActions,
    ActionPage,
    GET("/actions"),
    doc="Lists the files that agents read and changed, the commands that they ran, the addresses "
    "that they fetched, the MCP tools that they called and the commits that they made.",
    access=READ_ACROSS_TENANT,
    target="session_id",
    client=[ClientCall("actions_page"), ClientCall("actions", each="actions")],
)

BLAME = ACTIONS.method(
    Blame,
    ActionPage,
    GET("/blame"),
    doc="Finds the calls that made a commit, or that changed or may have changed a file.",
    access=READ_ACROSS_TENANT,
    target=None,
    client=[
        ClientCall("blame_page", positional=["target"]),
        ClientCall(positional=["target"], each="actions"),
    ],
)
