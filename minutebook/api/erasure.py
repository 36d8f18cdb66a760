"""The models of `ErasureService`."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated

import orjson
from pydantic import Field

from minutebook.api.audit import ProvenEvent, SignedCheckpoint
from minutebook.api.models import Listing, RowsPage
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
    """The message's, or that of any other event with content."""


class ErasePerson(Model):
    owner: Given


class EraseProposal(Model):
    proposal_id: Given


class EraseService(Model):
    service_id: Given


class EraseMemory(OfKey):
    pass


class GetErasure(Model):
    id: Name


class Erasure(Model):
    """Once it is complete and signed it is a receipt, which `verified` checks offline."""

    id: str
    owner: str
    session_id: str | None = None
    """An erasure of a person has no session_id, proposal_id, service_id or slot."""
    version: int | None = None
    """For a redaction."""
    started_at: datetime
    completed_at: datetime | None = None
    """Absent until the search index has confirmed its purge. The jobs role goes on with it."""
    sessions: int = 0
    """Sessions whose key it destroyed."""
    redactions: int = 0
    """Sessions of which it removed a message or a copied setting."""
    survivors: list[Survivor] = []
    unlisted: int = 0
    completion: ProvenEvent | None = None
    """The erasure.completed event and its proof, once a checkpoint covers it."""
    checkpoint: SignedCheckpoint | None = None
    proposal_id: str | None = None
    service_id: str | None = None
    slot: str | None = None
    """A keyed digest of a memory's key."""
    other_keys: int = 0
    """Streams other than sessions whose key it destroyed."""

    def verified(self, keys: Collection[PublicKey]) -> "Erasure":
        """Raises unless a trusted key signed a log in which the erasure completed as this says."""
        if not (self.completion and self.checkpoint):
            raise VerificationFailed("The erasure is not complete and signed.", problem="unsigned")
        self.completion.verify(self.checkpoint.verified(keys))
        header = orjson.loads(self.completion.envelope)
        signed = (header["type"], header["stream_id"], header["owner"])
        if signed == (ErasureCompleted.type, self.id, self.owner):
            facts = ErasureCompleted.model_validate(header["facts"], extra="ignore")
            said = vars(facts) | {"completed_at": from_micros(self.completion.recorded_micros)}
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
    """One of these two."""
    owner: Name = ""
    reason: Given
    """Sealed."""


class Hold(Model):
    id: str
    owner: str
    session_id: str | None = None
    reason: str = ""
    placed_by: str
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
