"""Methods that list the secrets that sessions hold, and purge them."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated

import orjson
from pydantic import Field

from minutebook.api.access import MANAGE, READ, READ_ACROSS_TENANT
from minutebook.api.audit import ProvenEvent, SignedCheckpoint
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import GET, POST, ApiService, ClientCall
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.errors import VerificationFailed
from minutebook.domain.secrets.events import KeptCopies, PurgeCompleted, Unreached
from minutebook.domain.values import Model, Name, Text, at_most, from_micros
from minutebook.wire.notes import PublicKey
from minutebook.wire.trust import Trust

WaitSeconds = Annotated[int, Field(ge=0, le=30)]


class ListSecrets(Query):
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    session_id: Name = ""
    """Only this session. For a fork, that includes what it inherits."""
    fingerprint: Name = ""
    kind: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class SecretRow(Model):
    """One secret in one event. It never has the secret itself."""

    session_id: str
    version: int
    kind: str
    """The rule that found it, such as aws_access_key or private_key."""
    fingerprint: str
    """A keyed digest, which is the same for every copy of one secret in a tenant."""
    found_in: list[str] = []
    """Where the event has it: prompt, answer, reasoning, tool_input, tool_result, media, original,
    side_file or other.
    """
    owner: str
    owner_name: OwnerName = None
    occurred_at: datetime


class SecretPage(Model):
    secrets: list[SecretRow] = []
    next_page_token: str = ""


class PurgeSecret(Model):
    fingerprint: Name = ""
    """The fingerprint of a listed secret. Give either this or text."""
    text: Annotated[Text, at_most(limits.PURGED_TEXT_CHARS), Field(repr=False)] = ""
    """Any text to purge. It is not stored, logged or audited."""
    owner: Name = ""
    """Whose sessions to purge. By default, that is the whole tenant for an admin, and the caller's
    own for anyone else.
    """
    reason: Name = ""
    """Why, for the audit log. Within a minimum retention, only an admin who gives one may purge."""
    wait_seconds: WaitSeconds = 20
    """How long to wait for the purge to complete. It goes on after that."""
    even_if_common: bool = False
    """Whether to purge a text however many events have it. Otherwise a text that looks like a
    common word is left as it is, and the purge's `kept` says too_common.
    """


class LiftPurge(Model):
    id: Name


class GetPurge(Model):
    id: Name
    wait_seconds: WaitSeconds = 0
    """How long to wait for the purge to complete."""


class Purge(Model):
    """A purge's progress. Once complete and signed, it is a receipt that verifies offline."""

    id: str
    owner: str
    """Whose sessions are purged. With whole_tenant, it is the admin who asked."""
    owner_name: OwnerName = None
    fingerprint: str
    whole_tenant: bool = False
    started_at: datetime
    completed_at: datetime | None = None
    """It is absent until the last scan has ended and the read models have followed. The jobs role
    finishes an incomplete purge.
    """
    sessions: int = 0
    """The number of sessions in which the text was masked."""
    records: int = 0
    """The number of schedules, services and records of memory in which the text was masked."""
    events: int = 0
    """The number of events in which the text was masked."""
    questions: int = 0
    """The number of audit events in which what was asked was masked."""
    kept: list[KeptCopies] = []
    """Where the last scan still found the text. If this is empty, the store has no copy left."""
    unlisted: int = 0
    unreached: list[Unreached] = []
    """The places outside the store that may still have a copy."""
    masks_imports: bool = False
    """Whether this purge now masks its text in imports. The signature does not cover this."""
    completion: ProvenEvent | None = None
    """The secret.purge_completed event and its proof. It is absent until a checkpoint covers it."""
    checkpoint: SignedCheckpoint | None = None
    signing_refusal: str | None = None
    """If there is no proof because the signer refuses the log, where and why it does."""

    def verified(self, keys: Collection[PublicKey] | Trust) -> "Purge":
        """Returns this receipt if it matches an event signed by one of `keys`, or else raises."""
        if not (self.completion and self.checkpoint):
            raise VerificationFailed("The purge is not complete and signed.", problem="unsigned")
        self.completion.verify(self.checkpoint.verified(keys))
        header = orjson.loads(self.completion.envelope)
        signed = (header["type"], header["stream_id"], header["owner"])
        if signed == (PurgeCompleted.type, self.id, self.owner):
            facts = PurgeCompleted.model_validate(header["facts"], extra="ignore")
            said = dict(facts, completed_at=from_micros(self.completion.recorded_micros))
            if all(getattr(self, name) == value for name, value in said.items()):
                return self
        raise VerificationFailed("The receipt differs from the signed event.", problem="altered")


class PurgeResult(Model):
    purge: Purge
    token: str = ""


SECRETS = ApiService(
    "SecretService", "secrets.proto", "Lists the secrets that sessions hold, and purges them."
)

LIST_SECRETS = SECRETS.method(
    ListSecrets,
    SecretPage,
    GET("/secrets"),
    doc="Lists where the scanner found a secret, with the newest first.",
    access=READ_ACROSS_TENANT,
    target="session_id",
    client=ClientCall("secrets", each="secrets"),
)

PURGE_SECRET = SECRETS.method(
    PurgeSecret,
    PurgeResult,
    POST("/secrets/purge"),
    doc="Masks every copy of a secret or a text, which cannot be undone. The rest of each message "
    "stays readable, later imports are masked too, and a legal hold keeps its copies.",
    access=MANAGE._replace(whole_tenant=True, tenant_by_default=True),
    target=None,
    audits_reply=False,
    client=ClientCall(positional=["fingerprint"], gives="purge"),
)

GET_PURGE = SECRETS.method(
    GetPurge,
    PurgeResult,
    GET("/purges/{id}"),
    doc="Returns a purge's present state. Once it has `completed_at` and a `checkpoint`, it serves "
    "as a receipt.",
    access=READ,
    target=None,
    client=ClientCall("purge_receipt", gives="purge", renamed={"id": "purge_id"}),
)

LIFT_PURGE = SECRETS.method(
    LiftPurge,
    PurgeResult,
    POST("/purges/{id}/lift"),
    doc="Stops masking a purge's text in later imports. What was masked stays so. Only an admin "
    "may lift an admin's purge.",
    access=MANAGE,
    target=None,
    audits_reply=False,
    client=ClientCall(gives="purge", renamed={"id": "purge_id"}),
)
