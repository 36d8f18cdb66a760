"""The class with which a plugin declares a read model, and its conversion to a `Projection`."""

import hashlib
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from inspect import iscoroutinefunction
from typing import TypeVar

from minutebook.domain.errors import Misconfigured
from minutebook.domain.event_types import EVENT_TYPES
from minutebook.domain.session import events as e
from minutebook.projections.engine.projection import Projection
from minutebook.projections.for_plugins.applier import HOST_TABLES, Applier, Handler, ends
from minutebook.projections.for_plugins.query import Query
from minutebook.projections.for_plugins.query_runner import answer
from minutebook.projections.for_plugins.table import Table, check_name
from minutebook.store.database import Dialect

H = TypeVar("H", bound=Handler)

# Keeps the schema name (log prefix, this name, shape and `_next`) within PostgreSQL's 63 bytes.
_NAME_CHARS = 24
_HOST_TYPES = (e.SessionDeleted.type, e.KeyDestroyed.type, e.ContentRedacted.type)
_TYPES = [type_ for type_ in EVENT_TYPES if type_.startswith("session.")]


class CustomProjection:
    """Tables, the handlers that fill them from sessions' events, and the queries that read them.

    Change `version` when a handler would write different rows, and the model is rebuilt. A change
    to the tables or to the set of handled event types causes a rebuild by itself.
    """

    def __init__(
        self,
        name: str,
        *,
        tables: Sequence[Table],
        queries: Sequence[Query] = (),
        version: int | str = 1,
    ) -> None:
        check_name("projection", name, _NAME_CHARS)
        self.name = name
        self.version = version
        self.tables = {table.name: table for table in tables}
        self.queries = {query.name: query for query in queries}
        self._handlers: dict[str, list[Handler]] = {}
        if not tables:
            raise Misconfigured(f"The projection {name} needs a table.")
        for names in ([table.name for table in tables], [query.name for query in queries]):
            if twice := [each for each in names if names.count(each) > 1]:
                raise Misconfigured(f"The projection {name} declares {twice[0]} twice.")

    def on(self, *types: str) -> Callable[[H], H]:
        """Register `handler(rows, event, content)`, which must use no clock, network or state."""
        for type_ in types or ("",):
            if type_ in _HOST_TYPES:
                raise Misconfigured(f"The host handles {type_} for {self.name}; leave it out.")
            if type_ not in _TYPES:
                near = get_close_matches(str(type_), _TYPES, 1) or [e.MessageAppended.type]
                raise Misconfigured(
                    f"{self.name} handles {type_!r}, which is not a session event type. "
                    f"Use a type such as {near[0]}."
                )

        def register(handler: H) -> H:
            if iscoroutinefunction(handler):
                raise Misconfigured(f"A handler of {self.name} is async; make it a plain function.")
            for type_ in dict.fromkeys(types):
                self._handlers.setdefault(type_, []).append(handler)
            return handler

        return register

    def projection(self) -> Projection:
        if not self._handlers:
            raise Misconfigured(f"The projection {self.name} has no handler.")
        described = repr((self.version, self._definition("sqlite"), sorted(self._handlers)))
        return Projection(
            self.name,
            f"p{hashlib.sha256(described.encode()).hexdigest()[:10]}",
            Applier(self.tables, self._handlers),
            forgets_on=ends,
            definition=self._definition,
            scrub="VACUUM",
            queries={name: partial(answer, it, self.tables) for name, it in self.queries.items()},
        )

    def _definition(self, dialect: Dialect) -> str:
        return HOST_TABLES + "".join(table.definition(dialect) for table in self.tables.values())
