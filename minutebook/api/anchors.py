"""The method that reports on anchors: the outside parties that are sent each checkpoint."""

from typing import Literal

from minutebook.api.access import OVERSEE
from minutebook.api.audit import AUDIT
from minutebook.api.declarations import GET, ClientCall
from minutebook.domain.values import Instant, Model

AnchorKind = Literal["witness", "timestamp", "bucket"]
AnchorState = Literal["waiting", "ok", "away", "refused"]


class ListAnchors(Model):
    pass


class AnchorStatus(Model):
    name: str
    kind: AnchorKind
    state: AnchorState
    """The outcome of the last attempt, or `waiting` before the first. `refused` is an alarm, and
    lasts until the anchor accepts a checkpoint.
    """
    problem: str = ""
    size: int = 0
    """The size of the last checkpoint that the anchor accepted."""
    accepted_at: Instant | None = None
    lag_events: int = 0
    """The number of signed events after that checkpoint."""


class Anchors(Model):
    origin: str
    """The origin of the log's next checkpoint. A restore or a recovery changes it."""
    public_key: str = ""
    """The key that a witness needs for that origin. It is empty before the first checkpoint."""
    anchors: list[AnchorStatus] = []
    retired_keys: list[str] = []
    """The log's earlier keys, which a witness should no longer accept."""


LIST_ANCHORS = AUDIT.method(
    ListAnchors,
    Anchors,
    GET("/audit/anchors"),
    doc="Returns the state of each witness, timestamp authority and bucket that is sent the log's "
    "checkpoints. It contacts none of them.",
    access=OVERSEE,
    client=ClientCall("anchors"),
)
