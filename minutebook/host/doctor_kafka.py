"""The doctor's checks of Kafka, the topic and the relay."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from logging.handlers import BufferingHandler

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from minutebook.domain.errors import Misconfigured
from minutebook.host import progress
from minutebook.host.doctor import STALLED_SECONDS, Finding, Findings
from minutebook.host.settings import Settings
from minutebook.store.database import Database
from minutebook.stream.publisher import LARGEST_RECORD_BYTES


def examine_kafka(settings: Settings, log: Database | None) -> Findings:
    topic = settings.topic()
    with _explained(settings), closing(KafkaAdminClient(**topic.options)) as admin:
        brokers = len(admin.describe_cluster()["brokers"])
        yield Finding("kafka", "ok", f"Brokers: {brokers}, over {settings.kafka_protocol}.")
        if partitions := topic.existing_partitions():
            yield from _topic(admin, topic.name, brokers)
        elif topic.replication > brokers:
            yield Finding("topic", "failed", f"kafka_replication exceeds the {brokers} brokers.")
        else:
            yield Finding("topic", "ok", f"{topic.name} does not exist yet; a relay creates it.")
    if log:
        lag, used = progress.of_relay(log, topic.name)
        detail = f"At position {lag.position}, {lag.lag_events} behind."
        if lag.lag_seconds > STALLED_SECONDS:
            yield Finding("relay", "failed", f"{detail} Does any process have the relay role?")
        elif 0 < used < partitions:
            reason = "using the rest would put a stream's events out of order"
            yield Finding(
                "relay", "warning", f"It uses {used} of {partitions} partitions: {reason}."
            )
        else:
            yield Finding("relay", "ok", detail)


def _topic(admin: KafkaAdminClient, name: str, brokers: int) -> Findings:
    described = admin.describe_configs([ConfigResource("topic", name)], config_filter="all")
    config = {key: entry["value"] for key, entry in described["topic"][name].items()}
    partitions = admin.describe_topics([name])[0]["partitions"]
    copies = min(len(partition["replica_nodes"]) for partition in partitions)
    if "compact" in config["cleanup.policy"]:
        yield Finding("topic", "failed", "It is compacted, which would keep one event a stream.")
    elif int(config["max.message.bytes"]) < LARGEST_RECORD_BYTES:
        advice = f"max.message.bytes must be {LARGEST_RECORD_BYTES} or more"
        yield Finding("topic", "failed", f"A large event would stop the relay: {advice}.")
    elif copies == 1 < brokers:
        yield Finding("topic", "warning", "It has one replica, so a broker's loss stalls queries.")
    else:
        yield Finding("topic", "ok", f"{name}: partitions {len(partitions)}, replicas {copies}.")


@contextmanager
def _explained(settings: Settings) -> Iterator[None]:
    """`kafka-python` raises a timeout for a refused certificate or password, and logs the cause."""
    logger, said = logging.getLogger("kafka"), BufferingHandler(capacity=10_000)
    said.setLevel(logging.WARNING)
    logger.addHandler(said)
    try:
        yield
    except (KafkaError, OSError) as error:
        cause = said.buffer[-1].getMessage() if said.buffer else str(error)
        where = f"{settings.kafka_bootstrap} over {settings.kafka_protocol}"
        raise Misconfigured(f"{where}: {type(error).__name__}. {cause}") from None
    finally:
        logger.removeHandler(said)
