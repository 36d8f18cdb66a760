"""How far the log has been published, for those that report on it without loading Kafka."""

from typing import NamedTuple

from minutebook.store.database import Database


class Relayed(NamedTuple):
    partitions: int
    position: int


def relayed(database: Database) -> dict[str, Relayed]:
    """By topic."""
    rows = database.rows("SELECT topic, partitions, position FROM relays")
    return {topic: Relayed(*rest) for topic, *rest in rows}
