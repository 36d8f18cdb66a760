"""The doctor's checks of Kafka, the topic and the relay."""

import logging
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from logging.handlers import BufferingHandler

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaConnectionError, KafkaError, KafkaTimeoutError

from minutebook.client.kafka_clients import connect
from minutebook.domain.errors import Misconfigured
from minutebook.host import progress
from minutebook.host.doctor import STALLED_SECONDS, Finding, Findings
from minutebook.host.settings import Settings
from minutebook.store.database import Database
from minutebook.stream.publisher import LARGEST_RECORD_BYTES
from minutebook.stream.relay import refuse_anothers_topic

_UNEXPLAINED = (KafkaTimeoutError, KafkaConnectionError)


def examine_kafka(settings: Settings, log: Database | None) -> Findings:
    topic = settings.topic()
    with _explained(settings), closing(connect(KafkaAdminClient, **topic.options)) as admin:
        brokers = len(admin.describe_cluster()["brokers"])
        yield Finding("kafka", "ok", f"Brokers: {brokers}, over {settings.kafka_protocol}.")
        if partitions := topic.existing_partitions():
            yield from _topic(admin, topic.name, brokers)
            if log:
                refuse_anothers_topic(log, topic)
        elif topic.replication > brokers:
            yield Finding("topic", "failed", f"kafka_replication exceeds the {brokers} brokers.")
        else:
            yield Finding("topic", "ok", f"{topic.name} does not exist yet; a relay creates it.")
    if log:
        lag, used = progress.of_relay(log, topic.name)
        detail = f"At position {lag.position}, {lag.lag_events} behind."
        if not used and (others := log.rows("SELECT topic FROM relays ORDER BY topic")):
            detail = f"This log is published to {others[0][0]}; is kafka_topic mistyped?"
            yield Finding("relay", "warning", detail)
        elif lag.lag_seconds > STALLED_SECONDS:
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
        logged = "\n".join(record.getMessage() for record in said.buffer)
        cause = _cause(logged, settings.kafka_protocol) if isinstance(error, _UNEXPLAINED) else None
        where = f"{settings.kafka_bootstrap} over {settings.kafka_protocol}"
        raise Misconfigured(f"{where}: {cause or error}") from None
    finally:
        logger.removeHandler(said)


def _cause(logged: str, protocol: str) -> str:
    """A broker mostly refuses by hanging up, so the cause is told by how far the client got."""
    if untrusted := re.search(r"certificate verify failed: ([^(\n]*[^(\n .])", logged):
        return f"The broker's certificate is not trusted ({untrusted[1]}); check kafka_ca_file."
    if re.search(r"ALERT_\w*(CERTIFICATE|UNKNOWN_CA)", logged):
        return "The broker wants a client certificate that it trusts; check kafka_cert_file."
    if "Handshake failed" in logged:
        return "The TLS handshake failed; if this listener has no TLS, change kafka_protocol."
    if re.search(r"broker_version=\(.*socket disconnected|Sasl\w+Error", logged):
        if not protocol.startswith("SASL"):
            return "The broker hung up after greeting; if it wants SASL, change kafka_protocol."
        return "The login was refused; check kafka_username, kafka_password and the mechanism."
    if re.search("socket disconnected|reset by peer|Broken pipe", logged):
        if protocol.endswith("SSL"):
            return "The broker hung up at once; it may want a certificate in kafka_cert_file."
        return "The broker hung up at once; if this listener has TLS, change kafka_protocol."
    refused = "The connection was refused" if "ECONNREFUSED" in logged else "No broker answered"
    return f"{refused}; check kafka_bootstrap, and the address that each broker advertises."
