"""Methods that erase content, and that place and release legal holds."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated

import orjson
from pydantic import AfterValidator, Field

from minutebook.api.access import (
    ADMINISTER,
    ADMINISTER_OWNER,
    MANAGE,
    OVERSEE,
    READ,
    READ_ACROSS_TENANT,
)
from minutebook.api.audit import ProvenEvent, SignedCheckpoint
from minutebook.api.base import Listing, RowsPage
from minutebook.api.declarations import DELETE, GET, POST, ApiService, ClientCall
from minutebook.api.names import NameOf, OwnerName
from minutebook.domain import limits
from minutebook.domain.errors import VerificationFailed
from minutebook.domain.memory.commands import OfKey
from minutebook.domain.privacy.erasure import (
    ErasureCompleted,
    ErasureDetails,
    ErasureStarted,
    Survivor,
)
from minutebook.domain.session.commands import Labels
from minutebook.domain.values import Count, Model, Name, from_micros
from minutebook.wire.envelope import COMMITMENT, SALT_BYTES, commitment
from minutebook.wire.notes import Checkpoint, PublicKey
from minutebook.wire.trust import Trust

Given = Annotated[Name, Field(min_length=1)]


class EraseSession(Model):
    session_id: Given
    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


class Redact(Model):
    session_id: Given
    version: Count
    """The version of the message to redact, or of any other event that has content."""
    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


class ErasePerson(Model):
    owner: Given
    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


class EraseProposal(Model):
    proposal_id: Given
    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


class EraseService(Model):
    service_id: Given
    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


class EraseMemory(OfKey):
    """Names the memory key to erase. If several keys match, the request is refused."""

    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


def _with_values(labels: dict[str, str]) -> dict[str, str]:
    # Elsewhere an empty value matches any value, which here would erase every customer.
    if not (labels and all(labels.values())):
        raise ValueError("give at least one label, and a value for each")
    return labels


class EraseLabelled(Model):
    labels: Annotated[Labels, AfterValidator(_with_values)]
    """Selects the sessions that have all of these labels."""
    owner: Name = ""
    """One owner's id. The default is *, which is the whole tenant."""
    reason: Name = ""
    """Why it is erased. Within a minimum retention, an admin must give one."""


class GetErasure(Model):
    id: Name


class Erasure(Model):
    """An erasure's progress. Once complete and signed, it is a receipt that verifies offline."""

    id: str
    owner: str
    owner_name: OwnerName = None
    session_id: str | None = None
    """The session that is erased or redacted. If session_id, proposal_id, service_id, slot and
    by_label are all absent, the erasure is of a whole person.
    """
    version: int | None = None
    """For a redaction, the version that is redacted."""
    started_at: datetime
    completed_at: datetime | None = None
    """When the erasure completed. It is absent until the search index has confirmed its purge. The
    jobs role finishes an incomplete erasure.
    """
    sessions: int = 0
    """The number of sessions whose keys were destroyed."""
    redactions: int = 0
    """The number of sessions from which a message or a copied setting was removed."""
    survivors: list[Survivor] = []
    unlisted: int = 0
    completion: ProvenEvent | None = None
    """The erasure.completed event and its proof. It is absent until a checkpoint covers it."""
    checkpoint: SignedCheckpoint | None = None
    proposal_id: str | None = None
    service_id: str | None = None
    slot: str | None = None
    """For an erasure of a memory key, a keyed digest of that key."""
    other_keys: int = 0
    """The number of streams other than sessions whose keys were destroyed."""
    by_label: bool = False
    """Whether the erasure is of the sessions that have some labels."""
    whole_tenant: bool = False
    """Whether that erasure covered everyone's sessions. If so, `owner` is the admin who asked."""
    labels: dict[str, str] = {}
    reason: str = ""
    start: ProvenEvent | None = None
    """The erasure.started event with its content, which proves the labels and the reason."""
    signing_refusal: str | None = None
    """If there is no proof because the signer refuses the log, where and why it does."""

    def verified(self, keys: Collection[PublicKey] | Trust) -> "Erasure":
        """Returns this receipt if it matches an event signed by one of `keys`, or else raises."""
        if not (self.completion and self.checkpoint):
            raise VerificationFailed("The erasure is not complete and signed.", problem="unsigned")
        self.completion.verify(checkpoint := self.checkpoint.verified(keys))
        header = orjson.loads(self.completion.envelope)
        signed = (header["type"], header["stream_id"], header["owner"])
        if signed == (ErasureCompleted.type, self.id, self.owner):
            facts = ErasureCompleted.model_validate(header["facts"], extra="ignore")
            said = dict(facts, completed_at=from_micros(self.completion.recorded_micros))
            said |= self._proven_details(checkpoint).model_dump(include={"labels", "reason"})
            if all(getattr(self, name) == value for name, value in said.items()):
                return self
        raise VerificationFailed("The receipt differs from the signed event.", problem="altered")

    def _proven_details(self, checkpoint: Checkpoint) -> ErasureDetails:
        if (start := self.start) is None:
            return ErasureDetails()
        start.verify(checkpoint)
        header, salt, content = (
            orjson.loads(start.envelope),
            start.salt or b"",
            start.content or b"",
        )
        is_start = (header["type"], header["stream_id"]) == (ErasureStarted.type, self.id)
        is_whole = len(salt) == SALT_BYTES and commitment(salt, content) == header.get(COMMITMENT)
        if not (is_start and is_whole):
            raise VerificationFailed(
                "The receipt differs from the signed event.", problem="altered"
            )
        return ErasureDetails.model_validate_json(content.partition(b"\n")[0], extra="ignore")


class ErasureResult(Model):
    erasure: Erasure
    token: str = ""


class ListErasures(Listing):
    pass


class ErasurePage(Model):
    erasures: list[Erasure] = []
    next_page_token: str = ""


class PlaceHold(Model):
    session_id: Name = ""
    """The session to hold. Give either this, or owner or labels."""
    owner: Name = ""
    """The person to hold. With labels it narrows the hold to one owner, and the default is *."""
    reason: Given
    """The reason for the hold. It is stored encrypted."""
    labels: Labels = {}
    """Holds each session that has all of these labels, now or later, with its subagents and forks.
    An empty value matches any value.
    """


class Hold(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    session_id: str | None = None
    reason: str = ""
    placed_by: str
    placed_by_name: Annotated[str | None, NameOf("placed_by")] = None
    placed_at: datetime
    by_label: bool = False
    """Whether the hold is on labels. Its owner is then *, unless it covers only one person."""
    labels: dict[str, str] = {}
    """The held labels. A hold that a restore placed again covers them but cannot list them."""


class PlacedHold(Model):
    hold: Hold


class ReleaseHold(Model):
    id: Name


class Released(Model):
    pass


class ListHolds(Model):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class HoldPage(Model):
    holds: list[Hold] = []
    next_page_token: str = ""


ERASURE = ApiService(
    "ErasureService",
    "erasure.proto",
    "Erases content, and places the legal holds that prevent erasure.",
)

ERASE_SESSION = ERASURE.method(
    EraseSession,
    ErasureResult,
    POST("/sessions/{session_id}/erase"),
    doc="Destroys the keys of a session and its subagents, which cannot be undone. Their "
    "headers and facts stay.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

REDACT = ERASURE.method(
    Redact,
    ErasureResult,
    POST("/sessions/{session_id}/redact"),
    doc="Removes the content and the original bytes of the message at a version, which cannot "
    "be undone.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

ERASE_PERSON = ERASURE.method(
    ErasePerson,
    ErasureResult,
    POST("/principals/{owner}/erase"),
    doc="Erases everything that belongs to one principal, and the record of who that "
    "principal was.",
    access=ADMINISTER_OWNER,
    target=None,
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

ERASE_LABELLED = ERASURE.method(
    EraseLabelled,
    ErasureResult,
    POST("/labels/erase"),
    doc="Erases every session that has some labels, such as one customer's, whoever owns it. "
    "Their subagents and forks are erased too, and one receipt covers them all.",
    access=ADMINISTER_OWNER._replace(whole_tenant=True, tenant_by_default=True),
    target=None,
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

ERASE_PROPOSAL = ERASURE.method(
    EraseProposal,
    ErasureResult,
    POST("/proposals/{proposal_id}/erase"),
    doc="Destroys a proposal's text, note and reasons. A memory key whose value came from the "
    "proposal loses that value.",
    access=MANAGE,
    target="proposal_id",
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

ERASE_MEMORY = ERASURE.method(
    EraseMemory,
    ErasureResult,
    POST("/memory/erase"),
    doc="Destroys every value that a memory key has had, and every value that was proposed for it.",
    access=MANAGE,
    target=None,
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

ERASE_SERVICE = ERASURE.method(
    EraseService,
    ErasureResult,
    POST("/services/{service_id}/erase"),
    doc="Deletes a service, destroys its name and instructions, and closes its sessions.",
    access=MANAGE,
    target="service_id",
    audits_reply=False,
    client=ClientCall(gives="erasure"),
)

GET_ERASURE = ERASURE.method(
    GetErasure,
    ErasureResult,
    GET("/erasures/{id}"),
    doc="Returns an erasure's present state. Once it has `completed_at` and a `checkpoint`, "
    "it serves as a receipt.",
    access=READ,
    target=None,
    client=ClientCall("erasure", gives="erasure", renamed={"id": "erasure_id"}),
)

LIST_ERASURES = ERASURE.method(
    ListErasures,
    ErasurePage,
    GET("/erasures"),
    doc="Lists erasures with the newest first. Proofs are left out, and are returned only "
    "for a single erasure.",
    access=READ_ACROSS_TENANT,
    target=None,
    client=ClientCall("erasures", each="erasures"),
)

PLACE_HOLD = ERASURE.method(
    PlaceHold,
    PlacedHold,
    POST("/holds"),
    doc="Places a legal hold, which protects a session, a person's data or the sessions with a "
    "label from every kind of destruction. If the reply is lost, a retry places a second hold.",
    access=ADMINISTER_OWNER._replace(whole_tenant=True),
    target="session_id",
    audits_reply=False,
    client=ClientCall(positional=["reason"], gives="hold"),
)

RELEASE_HOLD = ERASURE.method(
    ReleaseHold,
    Released,
    DELETE("/holds/{id}"),
    doc="Releases a legal hold, and destroys the keys of whatever was deleted under it. An "
    "erasure that the hold refused does not resume. Releasing a hold twice changes nothing.",
    access=ADMINISTER,
    audits_reply=False,
    client=ClientCall(gives=None, renamed={"id": "hold_id"}),
)

LIST_HOLDS = ERASURE.method(
    ListHolds,
    HoldPage,
    GET("/holds"),
    doc="Lists the tenant's legal holds that are in force.",
    access=OVERSEE,
    client=ClientCall("holds", each="holds"),
)
