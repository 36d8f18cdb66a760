"""Assigns each stream to a lane. There is one lane for each of the topic's partitions."""

from functools import lru_cache


def lane_of(stream_id: str, lanes: int) -> int:
    """Hash as Kafka's default partitioner does, so that other topics can be joined with ours."""
    return 0 if lanes == 1 else _hash(stream_id) % lanes


@lru_cache(maxsize=4096)
def _hash(stream_id: str) -> int:
    from kafka.partitioner.default import murmur2  # Slow to import, and unused with one lane.

    return int(murmur2(stream_id.encode())) & 0x7FFFFFFF
