"""Runners' leases and harness offers, which are renewed too often to be events in the log."""

from collections.abc import Callable, Sequence

import orjson

from minutebook.domain import limits
from minutebook.domain.runs.choices import Harness
from minutebook.domain.runs.pending_claims import LEASED
from minutebook.store.database import Database

_SECOND = 10**6
_GRANT = """
    INSERT INTO leases VALUES (?, ?)
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at
"""
_LOST = """
    SELECT digest FROM claims WHERE scope = ?
    AND NOT EXISTS (SELECT 1 FROM leases WHERE id = digest AND expires_at > ?)
"""
_OFFER = """
    INSERT INTO offers VALUES (?, ?, ?, ?)
    ON CONFLICT (runner) DO UPDATE
    SET (harnesses, expires_at) = (excluded.harnesses, excluded.expires_at)
"""


class Runners:
    def __init__(self, database: Database, clock_micros: Callable[[], int]) -> None:
        self._database = database
        self._now = clock_micros

    def grant(self, lease_id: str, seconds: int) -> None:
        """Create a lease before its claim commits. If the claim fails, the lease just expires."""
        with self._database.write() as tx:
            tx.execute("DELETE FROM leases WHERE expires_at < ?", [self._now()])
            tx.execute(_GRANT, [lease_id, self._now() + seconds * _SECOND])

    def renew(self, lease_id: str, seconds: int) -> bool:
        """Extend a lease. Returns False if it has expired, because expiry is final."""
        with self._database.write() as tx:
            now = self._now()
            sql = "UPDATE leases SET expires_at = ? WHERE id = ? AND expires_at > ?"
            return bool(tx.execute(sql, [now + seconds * _SECOND, lease_id, now]).rowcount)

    def lost(self) -> list[str]:
        return [lease_id for (lease_id,) in self._database.rows(_LOST, [LEASED, self._now()])]

    def unfinished(self) -> list[str]:
        """The sessions with a run that is queued or leased, or with an open question."""
        sql = "SELECT DISTINCT holder FROM claims WHERE scope = ? OR scope LIKE ? OR scope LIKE ?"
        return [id_ for (id_,) in self._database.rows(sql, [LEASED, "queue:%", "inbox:%"])]

    def offer(
        self, runner: str, tenant: str, harnesses: Sequence[Harness], *, online: bool
    ) -> None:
        """Store a runner's harnesses. They stay listed while it is offline, so work can queue."""
        text = orjson.dumps([harness.model_dump() for harness in harnesses]).decode()
        limits.OFFER_BYTES.check(len(text))
        now = self._now()
        with self._database.write() as tx:
            tx.execute(
                "DELETE FROM offers WHERE tenant = ? AND expires_at <= ?"
                " AND (harnesses = ? OR expires_at < ?)",
                [tenant, now, text, now - limits.OFFER_HOURS.value * 3600 * _SECOND],
            )
            expires_at = now + online * limits.OFFER_SECONDS.value * _SECOND
            tx.execute(_OFFER, [runner, tenant, text, expires_at])

    def harnesses(self, tenant: str) -> list[Harness]:
        """List the offered harnesses by name, without duplicates.

        An offline harness is listed only if no later offer has the same name.
        """
        sql = "SELECT harnesses, expires_at FROM offers WHERE tenant = ? ORDER BY expires_at DESC"
        now = self._now()
        found: list[Harness] = []
        for text, expires_at in self._database.rows(sql, [tenant]):
            for fields in orjson.loads(text):
                harness = Harness.model_validate(fields | {"online": expires_at > now})
                same = [other for other in found if other.name == harness.name]
                if not same or (harness.online and harness not in same):
                    found.append(harness)
        return sorted(found, key=lambda harness: harness.name)
