"""Starting and polling `kafka-python` clients, around the faults of its version 3.0."""

from collections.abc import Callable
from typing import Any

from kafka.errors import GroupAuthorizationFailedError, KafkaError
from kafka.net.compat import KafkaNetClient
from kafka.protocol.consumer import HeartbeatRequest

_JOIN_MS = 5000


def connect(kind: Callable[..., Any], *topics: str, **options: Any) -> Any:
    """A consumer or admin client that finds no broker keeps a thread and four descriptors.

    Retried through an outage, that would use up the process's.
    """
    if tokens := options.get("sasl_oauth_token_provider"):
        tokens.token()  # Inside the client, a failure to get one would only show as a timeout.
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


def broker_count(admin: Any) -> int:
    """From the metadata that every client gets, since a service may refuse `describe_cluster`."""
    return len(admin._manager.cluster.brokers())


def awaits_answer(producer: Any) -> bool:
    """Whether a broker has one of its requests. If not, none can be reached."""
    return bool(producer._sender._client.in_flight_request_count())


def is_refused_group(admin: Any, group: str) -> bool:
    """Whether Kafka says that this account may not join the group. It leaves the group as it is.

    A heartbeat needs the same permission as joining, and one from no member changes nothing.
    """

    async def send_heartbeat() -> Any:
        heartbeat = HeartbeatRequest(group_id=group, generation_id=-1, member_id="nobody")
        return await admin._manager.send(heartbeat, node_id=await admin._find_coordinator_id(group))

    try:
        return bool(
            admin._manager.run(send_heartbeat).error_code == GroupAuthorizationFailedError.errno
        )
    except KafkaError as error:  # A new cluster has no coordinator yet, which is no refusal.
        return isinstance(error, GroupAuthorizationFailedError)
