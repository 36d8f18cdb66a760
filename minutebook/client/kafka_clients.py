"""Starting and polling `kafka-python` clients, around two faults of its version 3.0."""

from collections.abc import Callable
from typing import Any

from kafka.net.compat import KafkaNetClient

_JOIN_MS = 5000


def connect(kind: Callable[..., Any], *topics: str, **options: Any) -> Any:
    """A consumer or admin client that finds no broker keeps a thread and four descriptors.

    Retried through an outage, that would use up the process's.
    """
    started = []

    def network(**config: Any) -> Any:
        started.append(KafkaNetClient(**config))
        return started[-1]

    try:
        return kind(*topics, **options, kafka_client=network)
    except BaseException:
        for client in started:
            client.close()
        raise


def poll(consumer: Any, wait_ms: int) -> list[Any]:
    """If a join to the group outlasts a poll, the consumer may never take up its outcome.

    It then has no partitions and sends no heartbeat, for good. So such a join is seen through.
    """
    fetched = consumer.poll(wait_ms)
    if (group := consumer._coordinator).rejoining:
        group.request_rejoin()
        group.ensure_active_group(timeout_ms=_JOIN_MS)
    return [record for some in fetched.values() for record in some]
