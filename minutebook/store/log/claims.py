"""Reads the claims: digests that at most one stream holds within a scope. Commits change them."""

from collections.abc import Collection, Sequence
from typing import LiteralString

from minutebook.domain.events import Claim
from minutebook.store.database import Database, marks
from minutebook.store.log import commit_batch

_LAST = 2**62


class Claims:
    def __init__(self, database: Database) -> None:
        self._database = database

    def holders(self, claims: Collection[Claim]) -> dict[Claim, str]:
        with self._database.connection() as tx:
            return dict(commit_batch.holders(tx, claims))

    def holders_in(self, scope: str, limit: int = _LAST, after: str = "") -> list[str]:
        """In the order of their digests."""
        sql = "SELECT holder FROM claims WHERE scope = ? AND digest > ? ORDER BY digest LIMIT ?"
        return [holder for (holder,) in self._database.rows(sql, [scope, after, limit])]

    def in_scope(
        self, scope: str, limit: int = _LAST, after: str = "", *, before: str = "~"
    ) -> list[tuple[Claim, str]]:
        """With their holders, in the order of their digests."""
        return self._claims(
            "scope = ? AND digest > ? AND digest < ?", [scope, after, before], limit
        )

    def lowest(
        self, scopes: Sequence[str], limit: int, holder: str = ""
    ) -> list[tuple[Claim, str]]:
        """Those with the lowest digests in any of the scopes; of one holder, if that is given."""
        if not scopes:
            return []
        where = f"scope IN ({marks(len(scopes))})" + " AND holder = ?" * bool(holder)
        return self._claims(where, [*scopes, *[holder] * bool(holder)], limit)

    def unmatched(self, scope: LiteralString, other: LiteralString) -> list[tuple[str, str]]:
        """The digest and the holder of those whose digest nobody holds in the other scope."""
        # With parameters, PostgreSQL plans this anew each time once the table is large. With NOT
        # EXISTS, it may expect both scopes to be empty, and compare every pair.
        twin = f"SELECT 1 FROM claims AS t WHERE t.scope = '{other}' AND t.digest = claims.digest"
        rows = self._database.rows(
            f"SELECT digest, holder FROM claims WHERE scope = '{scope}' AND ({twin}) IS NULL"
        )
        return [(digest, holder) for digest, holder in rows]

    def _claims(self, where: str, values: list[object], limit: int) -> list[tuple[Claim, str]]:
        sql = f"SELECT scope, digest, holder FROM claims WHERE {where} ORDER BY digest LIMIT ?"
        rows = self._database.rows(sql, [*values, limit])
        return [(Claim(scope, digest), holder) for scope, digest, holder in rows]
