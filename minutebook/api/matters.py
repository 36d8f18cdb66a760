"""Methods that select the sessions of a legal matter, and sign the manifest of their export."""

from typing import Annotated

from minutebook.api.access import EXPORT, READERS, Access
from minutebook.api.audit import ProvenEvent
from minutebook.api.base import Query
from minutebook.api.declarations import POST, ApiService, ClientCall
from minutebook.api.names import NameOf, OwnerName
from minutebook.domain import limits
from minutebook.domain.session.commands import Labels
from minutebook.domain.session.events import Relation
from minutebook.domain.values import Instant, Model, Name, Sha256, Text, at_most


class SelectMatter(Query):
    """A session must meet every criterion that is given."""

    owner: Name = ""
    """One owner's id, or * for the whole tenant, which is the default for auditors and admins."""
    people: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    """Selects the sessions of any of these people, each given by id, name or e-mail address."""
    labels: Labels = {}
    """Selects the sessions that have all of these labels, with their subagents and forks. An empty
    value matches any value. A session that lost the labels under a hold on them still counts.
    """
    former_labels: bool = False
    """Whether to select the sessions that once had the labels, too."""
    text: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """Selects the sessions in which a search finds these words between the dates, with their
    subagents.
    """
    since: Instant | None = None
    """Selects the sessions with a message in this range: since is included and until is not."""
    until: Instant | None = None


class MatterSession(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    version: int
    """The session's version at the matter's position."""
    parent_id: str | None = None
    relation: Relation | None = None
    readable: bool = True
    """It is false for a deleted session that no hold and no retention has kept."""


class Matter(Model):
    sessions: list[MatterSession] = []
    """The selected sessions, oldest first. With dates, a fork is listed if it may inherit a message
    between them.
    """
    position: int
    """The position in the log that the selection describes."""
    formerly_labelled: list[str] = []
    """The ids of the sessions that were left out only because their labels were replaced."""
    people: list[str] = []
    """The ids of the people whom the request named."""
    people_names: Annotated[list[str], NameOf("people")] = []


class SignMatter(Model):
    manifest_sha256: Sha256


class MatterSignature(Model):
    event: ProvenEvent
    """The matter.exported event, which has the manifest's hash, with its proof."""
    checkpoint: str
    """The signed note that the proof leads to."""


MATTERS = ApiService(
    "MatterService",
    "matters.proto",
    "Exports everything of a person's, or about a customer, for a legal matter.",
)

SELECT_MATTER = MATTERS.method(
    SelectMatter,
    Matter,
    POST("/matters/select"),
    doc="Lists the sessions of a legal matter, all as of one position in the log. For auditors and "
    "admins it includes deleted sessions. Read each with GetTranscript and GetEvidence, at its "
    "version.",
    access=EXPORT._replace(whole_tenant=True, tenant_by_default=True),
    target=None,
    client=ClientCall(positional=[]),
)

SIGN_MATTER = MATTERS.method(
    SignMatter,
    MatterSignature,
    POST("/matters/sign"),
    doc="Records the hash of an export's manifest in the log, and returns the proof of that. If it "
    "fails with `not_signed_yet`, call it again; the hash is recorded only once.",
    access=Access("export", READERS),
)
