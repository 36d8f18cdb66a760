"""Detects a connection pooler that gives each transaction another of PostgreSQL's sessions."""

from typing import Any

import psycopg

from minutebook.domain.errors import Misconfigured

_ROUNDS = 3


def refuse_transaction_pooler(
    connection: psycopg.Connection[Any], options: dict[str, Any], setting: str
) -> None:
    """It sets and prepares nothing, since that would stay on a session that others then get.

    A pooler makes up the process id that it announces. Behind one, two connections take turns to
    ask for the real id, which shows whether each has one session to itself.
    """
    if (own := _session_of(connection)) == connection.info.backend_pid:
        return
    with psycopg.connect(**options) as second:
        other = _session_of(second)
        turns = [(second, other), (connection, own)] * _ROUNDS
        if own == other or any(_session_of(asked) != expected for asked, expected in turns):
            raise Misconfigured(
                f"{setting} leads to a pooler in transaction or statement mode, such as PgBouncer "
                "with pool_mode = transaction. Minutebook needs LISTEN, session locks and prepared "
                "statements: connect to PostgreSQL directly, or use pool_mode = session."
            )


def _session_of(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])
