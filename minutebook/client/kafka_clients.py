"""Starts `kafka-python` clients so that a failed start leaves nothing behind."""

from collections.abc import Callable
from typing import Any

from kafka.net.compat import KafkaNetClient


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
