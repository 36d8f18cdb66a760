"""What defines a read model, and what its tables offer on either database."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.resources import files
from typing import Protocol, Self

from minutebook.domain.events import Event, Facts
from minutebook.store.database import Dialect, Transaction
from minutebook.store.log import Log


@dataclass(frozen=True)
class Projection:
    """`project` turns events into writes and does nothing else: no clock, network or commit.

    It writes only rows of each event's own stream, and sees a stream's events once and in order;
    other streams may be ahead or behind. Its tables are in `sql/DIALECT/NAME.sql`. A new `shape`
    gets new tables, built from the first event.
    """

    name: str
    shape: str
    project: Callable[[Transaction, Sequence[Event], Log], None]
    forgets_on: Callable[[Facts], bool] = lambda _: False
    """An event that removes a stream's rows. It gets through even if the stream is parked."""
    upkeep: Callable[[Transaction], None] | None = None
    """Run now and then beside the workers, on PostgreSQL. It changes no answer."""

    def schema(self, dialect: Dialect) -> str:
        folder = files("minutebook.projections") / "sql" / dialect
        return "\n".join(
            (folder / f"{name}.sql").read_text("utf-8") for name in ("checkpoints", self.name)
        )


class Reader(Protocol):
    @property
    def dialect(self) -> Dialect: ...

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent snapshot."""


class Tables(Reader, Protocol):
    """One build of a read model."""

    def write(self) -> AbstractContextManager[Transaction]:
        """Other writers may be let in too: `checkpoints.lock` keeps them apart."""

    def exists(self) -> bool: ...

    def open(self, is_sound: Callable[[Transaction], bool]) -> None:
        """Create the tables, or start them afresh if they are not sound."""

    def beside(self) -> Self:
        """A second build, which no query sees."""

    def replace_with(self, build: Self) -> None:
        """Take over the other build's rows and checkpoints at one instant, and remove it."""

    def remove(self) -> None: ...

    def close(self) -> None: ...
