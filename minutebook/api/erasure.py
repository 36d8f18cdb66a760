"""Methods that erase content, and that place and release legal holds."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated

import orjson
from pydantic import Field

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
from minutebook.domain.privacy.erasure import ErasureCompleted, Survivor
from minutebook.domain.values import Count, Model, Name, from_micros
from minutebook.wire.notes import PublicKey

Given = Annotated[Name, Field(min_length=1)]


class EraseSession(Model):
    session_id: Given


class Redact(Model):
    session_id: Given
    version: Count
    """The version of the message to redact, or of any other event that has content."""


class ErasePerson(Model):
    owner: Given


class EraseProposal(Model):
    proposal_id: Given


class EraseService(Model):
    service_id: Given


class EraseMemory(OfKey):
    """Names the memory key to erase. If several keys match, the request is refused."""


class GetErasure(Model):
    id: Name


class Erasure(Model):
    """An erasure's progress. Once complete and signed, it is a receipt that verifies offline."""

    id: str
    owner: str
    owner_name: OwnerName = None
    session_id: str | None = None
    """The session that is erased or redacted. If session_id, proposal_id, service_id and slot are
    all absent, the erasure is of a whole person.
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

    def verified(self, keys: Collection[PublicKey]) -> "Erasure":
        """Returns this receipt if it matches an event signed by one of `keys`, or else raises."""
        if not (self.completion and self.checkpoint):
            raise VerificationFailed("The erasure is not complete and signed.", problem="unsigned")
        self.completion.verify(self.checkpoint.verified(keys))
        header = orjson.loads(self.completion.envelope)
        signed = (header["type"], header["stream_id"], header["owner"])
        if signed == (ErasureCompleted.type, self.id, self.owner):
            facts = ErasureCompleted.model_validate(header["facts"], extra="ignore")
            said = dict(facts, completed_at=from_micros(self.completion.recorded_micros))
            if all(getattr(self, name) == value for name, value in said.items()):
                return self
        raise VerificationFailed("The receipt differs from the signed event.", problem="altered")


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
    """The session to hold. Give either this or owner."""
    owner: Name = ""
    reason: Given
    """The reason for the hold. It is stored encrypted."""


class Hold(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    session_id: str | None = None
    reason: str = ""
    placed_by: str
    placed_by_name: Annotated[str | None, NameOf("placed_by")] = None
    placed_at: datetime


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
    doc="Places a legal hold, which protects one session or all of a person's data from every "
    "kind of destruction. If the reply is lost, a retry places a second hold.",
    access=ADMINISTER_OWNER,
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
