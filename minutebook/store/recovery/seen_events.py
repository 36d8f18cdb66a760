"""What is known outside the database about events of the log, and so can show that it lost them."""

from collections import deque
from hashlib import sha256
from typing import Literal, NamedTuple, Self

from minutebook.domain import limits


class SeenEvent(NamedTuple):
    """One event that the log had.

    | Kind | Known from | `digest` | `body` |
    |---|---|---|---|
    | `seen` | A process's memory, or a read model | Its leaf hash | |
    | `reached` | How far the ledger has read the log | Its leaf hash | |
    | `ledger` | An entry of the ledger | Of the body | Its envelope |
    | `signed` | A checkpoint that ends at it | Of the body | The signed note |
    """

    kind: Literal["seen", "reached", "ledger", "signed"]
    digest: bytes
    position: int
    recorded_micros: int
    """Or a later time, where that is not known."""
    body: bytes | None = None

    @classmethod
    def of_body(
        cls, kind: Literal["ledger", "signed"], position: int, recorded_micros: int, body: bytes
    ) -> Self:
        return cls(kind, sha256(body).digest(), position, recorded_micros, body)


class SeenEvents:
    """What one process has read from the log, and committed to it."""

    def __init__(self) -> None:
        self.furthest = SeenEvent("seen", b"", 0, 0)
        self.withdrawals: deque[SeenEvent] = deque(maxlen=limits.KEPT_WITHDRAWALS.value)
        """Its own commits that belong in the ledger, which may not have had time to copy them."""

    def saw(self, position: int, leaf_hash: bytes, recorded_micros: int) -> None:
        if position > self.furthest.position:
            self.furthest = SeenEvent("seen", leaf_hash, position, recorded_micros)
