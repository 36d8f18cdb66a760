"""Methods for the collectors on people's machines: their tokens, their heartbeats and their list.

A collector starts with `EnrolCollector`, or with a token that an admin issued with the role
`collector`. It then sends a `Heartbeat` every `next_seconds`, which also renews its token. A
token that came from an OIDC sign-in is renewed only with that sign-in, by `RenewCollector`.
"""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from minutebook.api.access import ADMINISTER, COLLECT, READ_ACROSS_TENANT, Access
from minutebook.api.base import RowsPage
from minutebook.api.declarations import DELETE, GET, POST, ApiService, ClientCall
from minutebook.api.identity import ApiToken, IssuedToken, Who
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.values import Count, Instant, Model, Name, Text, at_most

CollectorState = Literal["silent", "failing", "behind", "idle"]


class EnrolCollector(Model):
    host: Who
    """The name of the machine that the token is for."""
    machine: Name = ""
    """The `machine` that its heartbeats will give."""


class RenewCollector(Model):
    id: Name
    """The id of the collector's token."""


class FailedFile(Model):
    path: Text = ""
    reason: Text = ""


class Heartbeat(Model):
    """What a collector says about itself. A text or a list that is too long is cut."""

    host: Who
    """The name of the machine. A token from EnrolCollector always reports for its own host."""
    machine: Name = ""
    """Any lasting id, which tells apart two machines of one person that have the same name."""
    version: Text = ""
    """The version of Minutebook that the collector runs."""
    files: Count = 0
    """The number of files that the collector follows."""
    backlog_files: Count = 0
    """The number of files with bytes that the server has yet to store."""
    backlog_bytes: Count = 0
    failed_files: Count = 0
    """The number of files that could not be imported, which may be more than are listed."""
    failures: Annotated[list[FailedFile], at_most(limits.PAGE_ROWS)] = []
    last_import_at: Instant | None = None
    """When the collector last stored something."""


class HeartbeatReceipt(Model):
    next_seconds: float
    """When to send the next heartbeat."""
    expires_at: datetime | None = None
    """When the caller's API token now expires, if it does."""
    token_to_renew: str = ""
    """If it is time to call RenewCollector with the person's sign-in, the id to give it."""


class ListCollectors(Model):
    owner: Name = ""
    """One person's id. By default, auditors and admins get the tenant, and others their own."""
    silent_seconds: Annotated[int, Field(ge=0, le=10**10)] | None = None
    """If given, only the collectors that have sent nothing for this long are listed."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class Collector(Model):
    """One person's collector on one machine, as of its last heartbeat."""

    id: str
    owner: str
    owner_name: OwnerName = None
    person: str
    """The owner's subject, which is their user name. `owner_name` is usually more readable."""
    host: str
    state: CollectorState
    """The first that applies of silent (it has stopped sending heartbeats), failing (it has files
    that failed), behind (it has a backlog) and idle.
    """
    last_contact_at: datetime
    version: str = ""
    """It is empty if the collector was enrolled and has never sent a heartbeat."""
    files: int = 0
    backlog_files: int = 0
    backlog_bytes: int = 0
    failed_files: int = 0
    failures: list[FailedFile] = []
    last_import_at: datetime | None = None
    credential: str = ""
    """How the collector authenticated: the id of an API token, or the word oidc or home."""


class CollectorPage(Model):
    collectors: list[Collector] = []
    next_page_token: str = ""


class ForgetCollector(Model):
    id: Name


class ForgottenCollector(Model):
    found: bool = False
    """Whether the tenant had a collector with this id."""


FLEET = ApiService(
    "FleetService", "fleet.proto", "Enrols and lists the collectors on people's machines."
)

ENROL_COLLECTOR = FLEET.method(
    EnrolCollector,
    IssuedToken,
    POST("/collectors"),
    doc="Issues the caller a token with the role collector, for one host. Revoking the API token "
    "that made this call revokes the new one too. Of the collectors, only one that has signed in "
    "with OIDC may call this. If the reply is lost, a retry issues another token.",
    access=Access("write", COLLECT.own),
    audits_reply=False,
)

RENEW_COLLECTOR = FLEET.method(
    RenewCollector,
    ApiToken,
    POST("/collectors/renew"),
    doc="Extends a collector's token that the caller enrolled with an OIDC sign-in. The caller "
    "must use such a sign-in again, so the token ends once the issuer stops vouching for them.",
    access=Access("write", COLLECT.own),
    audits_reply=False,
    client=ClientCall(renamed={"id": "token_id"}),
)

HEARTBEAT = FLEET.method(
    Heartbeat,
    HeartbeatReceipt,
    POST("/collectors/heartbeat"),
    doc="Records that the caller's collector on a host is alive, and how far it has got. It also "
    "renews an API token with the role collector, unless an admin chose its expiry or an OIDC "
    "sign-in enrolled it. The token's secret stays the same, so a lost reply loses nothing.",
    access=Access("write", COLLECT.own),
    audits_reply=False,
)

LIST_COLLECTORS = FLEET.method(
    ListCollectors,
    CollectorPage,
    GET("/collectors"),
    doc="Lists collectors. Silent ones come first, starting with the longest silence.",
    access=READ_ACROSS_TENANT._replace(tenant_by_default=True),
    target=None,
    client=ClientCall("fleet", each="collectors"),
)

FORGET_COLLECTOR = FLEET.method(
    ForgetCollector,
    ForgottenCollector,
    DELETE("/collectors/{id}"),
    doc="Removes a retired machine's collector from the list. Its token and its sessions stay, "
    "and its next heartbeat would list it again.",
    access=ADMINISTER,
    client=ClientCall(gives="found", renamed={"id": "collector_id"}),
)
