"""What defines a read model, and what its tables offer on either database."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib.resources import files
from typing import NamedTuple, Protocol, Self

from minutebook.api.projections import ProjectionPage, QueryProjection
from minutebook.domain.events import Caller, Event, Facts
from minutebook.projections.engine.table_layouts import Layouts
from minutebook.store.database import Dialect, Transaction
from minutebook.store.log.event_log import Log

Answer = Callable[["Reader", Log, Caller, QueryProjection], ProjectionPage]

PLUGIN_SHAPE = r"p[0-9a-f]{10}"
"""A built-in model's begins with a digit."""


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
    definition: Callable[[Dialect], str] | None = None
    """Its tables, if they are not in a file."""
    scrub: str = ""
    """If its rows come from content: the statement that takes deleted ones out of a SQLite file."""
    comparable: Callable[[Layouts, Dialect], Layouts] = lambda layouts, _: layouts
    """Its tables without what two sound builds may differ in, such as surrogate ids."""
    queries: Mapping[str, Answer] = field(default_factory=dict, compare=False)
    opens_content: bool = True
    """If not, it catches up from the log without reading any."""

    @property
    def holds_words(self) -> bool:
        return bool(self.scrub)

    def schema(self, dialect: Dialect) -> str:
        folder = files("minutebook.projections") / "sql" / dialect
        shared = (folder / "checkpoints.sql").read_text("utf-8")
        if self.definition:
            return f"{shared}\n{self.definition(dialect)}"
        return f"{shared}\n{(folder / f'{self.name}.sql').read_text('utf-8')}"

    @classmethod
    def unknown(cls, name: str, shape: str) -> "Projection":
        """Names tables that were found, whose code may not be installed."""

        def refuse(*_: object) -> str:
            raise TypeError(f"the code of {name} {shape} is not at hand")

        return cls(name, shape, lambda *_: None, definition=refuse)


class Build(NamedTuple):
    """Tables that were found in the store. Reading them repairs nothing."""

    name: str
    shape: str
    is_beside: bool
    tables: "Tables"

    @property
    def is_plugins(self) -> bool:
        return bool(re.fullmatch(PLUGIN_SHAPE, self.shape))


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

    def builds(self) -> list[Build]:
        """Every build of any of this log's read models, in any shape."""

    def remove(self) -> None: ...

    def close(self) -> None: ...
