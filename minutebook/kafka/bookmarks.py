"""How far a group has read one partition. It is kept in the metadata of the committed offset."""

from typing import NamedTuple, Self

import orjson


class Bookmark(NamedTuple):
    """Positions only rise within a partition and an epoch, so one number drops every duplicate."""

    offset: int
    """Of the next record."""
    position: int | None
    """Every event of the partition up to here is done. None: the next record says where that is."""
    epoch: str = ""
    former_epoch: str = ""
    turned_micros: int = 0
    """When `epoch` took over. A relay that restarts may send the former one's end again."""
    partitions: int = 0
    """How many the streams were dealt into. `position` means nothing under another number."""

    @classmethod
    def parse(cls, offset: int, metadata: str | None) -> Self:
        """An offset that was set with Kafka's own tools is taken as the place to start."""
        try:
            saved = orjson.loads(metadata or "")
            return cls(offset, *(saved[name] for name in cls._fields[1:]))
        except (ValueError, KeyError, TypeError):
            return cls(offset, None)

    def metadata(self) -> str:
        return orjson.dumps(dict(zip(self._fields[1:], self[1:], strict=True))).decode()

    def or_further(self, other: "Bookmark") -> "Bookmark":
        """`other` is of the same partition in another topic, so its offset is of no use."""
        if self.epoch and other.epoch != self.epoch:
            further = other.former_epoch == self.epoch
        else:
            further = (other.position or 0) >= (self.position or 0)
        return other._replace(offset=self.offset) if further else self
