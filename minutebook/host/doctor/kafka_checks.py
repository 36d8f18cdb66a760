"""The doctor's checks of the Kafka connection, the topic, the relay and the consumers."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from logging.handlers import BufferingHandler

from kafka import KafkaAdminClient
from kafka.errors import (
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    TopicAuthorizationFailedError,
)

from minutebook.domain.errors import Misconfigured
from minutebook.host import store
from minutebook.host.doctor.findings import STALLED_SECONDS, Finding, Findings
from minutebook.host.monitoring import progress
from minutebook.host.settings import Settings
from minutebook.kafka.clients import broker_count, connect, is_refused_group
from minutebook.kafka.settings import LARGEST_RECORD_BYTES
from minutebook.projections.engine.projection import Projection
from minutebook.store.database import Database, schema
from minutebook.stream.group_member import Member, group_of
from minutebook.stream.publisher import Topic
from minutebook.stream.relay import refuse_anothers_topic

_UNEXPLAINED = (KafkaTimeoutError, KafkaConnectionError)
_TRIAL_SECONDS = 10
_REFUSED_LOGINS = {
    "OAUTHBEARER": "The broker refused the token; check that it offers OAUTHBEARER and trusts "
    "this issuer, and check kafka_oauth_scope and kafka_oauth_extensions.",
    "AWS_MSK_IAM": "The broker refused the AWS credentials; check that their policy allows "
    "kafka-cluster:Connect, and check the region and the port.",
}


def examine_kafka(settings: Settings, log: Database | None) -> Findings:
    topic = settings.topic()
    with _explained(settings), closing(connect(KafkaAdminClient, **topic.options)) as admin:
        brokers = broker_count(admin)
        yield Finding("kafka", "ok", f"Brokers: {brokers}, over {settings.kafka_protocol}.")
        if partitions := topic.existing_partitions():
            yield _topic(admin, topic, brokers)
            if "projector" in settings.roles:
                yield _consumer(settings, log, admin, topic, partitions)
            if log:
                refuse_anothers_topic(log, topic)
        elif topic.replication > brokers:
            yield Finding("topic", "failed", f"kafka_replication exceeds the {brokers} brokers.")
        else:
            yield Finding("topic", "ok", f"{topic.name} does not exist yet; a relay creates it.")
        yield from _checkpoint_topic(topic.of_checkpoints())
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
            detail = f"The relay uses {used} of {partitions} partitions, because {reason}."
            yield Finding("relay", "warning", detail)
        else:
            yield Finding("relay", "ok", detail)


def why_stalled(settings: Settings, log: Database, projection: Projection, position: int) -> str:
    """Explain why a read model is stuck at `position`, by consuming as its worker would.

    No offset is committed. Joining the group briefly interrupts its workers, but they are stalled
    anyway.
    """
    topic = settings.topic()
    if progress.of_relay(log, topic.name).lag.position <= position:
        return f"No relay has published an event after position {position} to {topic.name}."
    group = _group(topic, log, projection)
    try:
        with _explained(settings):
            is_empty = _has_no_members(topic, group)
            with closing(Member(topic, group)) as member:
                deadline = time.monotonic() + _TRIAL_SECONDS
                while not (records := member.poll()) and time.monotonic() < deadline:
                    pass
    except Exception as error:  # Compression libraries raise their own exception types.
        return f"A worker with these settings cannot consume: {_safe_text(error)}"
    if is_empty:
        return (
            f"Kafka accepts these settings, but no worker is in the group {group}. Does "
            "any process have the projector role? If so, run the doctor with that process's "
            "settings, and look for worker_interrupted or projection_stuck in its log."
        )
    tried = "A test consumer received records" if records else "A test consumer received nothing"
    return f"{tried}. Look for projection_stuck or worker_interrupted in the workers' logs."


def _topic(admin: KafkaAdminClient, topic: Topic, brokers: int) -> Finding:
    partitions = admin.describe_topics([topic.name])[0]["partitions"]
    copies = min(len(partition["replica_nodes"]) for partition in partitions)
    config = topic.configuration()
    policy, largest = config.get("cleanup.policy"), config.get("max.message.bytes")
    advice = f"max.message.bytes must be {LARGEST_RECORD_BYTES} or more"
    if policy and "compact" in policy.lower():
        detail = "The topic is compacted, so Kafka keeps only each stream's last event."
        return Finding("topic", "failed", f"{detail} Set cleanup.policy to delete.")
    if largest and int(largest) < LARGEST_RECORD_BYTES:
        return Finding("topic", "failed", f"A large event would stop the relay: {advice}.")
    if not (policy and largest):
        unknown = f"Kafka does not show all of {topic.name}'s configuration to this account"
        return Finding("topic", "warning", f"{unknown}. Compaction must be off, and {advice}.")
    if copies == 1 < brokers:
        detail = "The topic has one replica, so losing a broker would stall queries."
        return Finding("topic", "warning", detail)
    return Finding("topic", "ok", f"{topic.name}: partitions {len(partitions)}, replicas {copies}.")


def _checkpoint_topic(topic: Topic) -> Findings:
    with suppress(TopicAuthorizationFailedError):  # Only the jobs role needs this topic.
        if topic.existing_partitions() and (advice := topic.why_records_expire()):
            yield Finding("checkpoint_topic", "warning", advice)


def _consumer(
    settings: Settings, log: Database | None, admin: KafkaAdminClient, topic: Topic, partitions: int
) -> Finding:
    """Check that workers can read the topic and may join their groups, without joining any."""
    try:
        topic.last_records(partitions)
    except Exception as error:  # Compression libraries raise their own exception types.
        return Finding(
            "consumer", "failed", f"Workers cannot read {topic.name}: {_safe_text(error)}"
        )
    for group in [_group(topic, log, it) for it in store.wanted_projections(settings) if log]:
        if is_refused_group(admin, group):
            advice = f"Grant it Read on the groups whose names begin with {topic.name}."
            return Finding("consumer", "failed", f"This account may not join {group}. {advice}")
    return Finding("consumer", "ok", "These settings can read the topic.")


def _group(topic: Topic, log: Database, projection: Projection) -> str:
    return group_of(topic, schema.origin(log), projection.name, projection.shape)


def _has_no_members(topic: Topic, group: str) -> bool:
    """Whether the group is known to be empty. False if the service cannot describe groups."""
    with closing(connect(KafkaAdminClient, **topic.options)) as admin, suppress(KafkaError):
        return not admin.describe_groups([group])[group]["members"]
    return False


def _safe_text(error: Exception) -> str:
    """Describe an error. Messages from other libraries are hidden, as they may quote a record."""
    return str(error) if isinstance(error, KafkaError | Misconfigured) else type(error).__name__


@contextmanager
def _explained(settings: Settings) -> Iterator[None]:
    """Turn a Kafka failure into `Misconfigured`, with the cause taken from the client's log.

    For a refused certificate or password, `kafka-python` raises a timeout and only logs why.
    """
    logger, captured = logging.getLogger("kafka"), BufferingHandler(capacity=10_000)
    captured.setLevel(logging.WARNING)
    logger.addHandler(captured)
    try:
        yield
    except (KafkaError, OSError) as error:
        logged = "\n".join(record.getMessage() for record in captured.buffer)
        cause = _cause(logged, settings) if isinstance(error, _UNEXPLAINED) else None
        where = f"{settings.kafka_bootstrap} over {settings.kafka_protocol}"
        raise Misconfigured(f"{where}: {cause or error}") from None
    finally:
        logger.removeHandler(captured)


def _cause(logged: str, settings: Settings) -> str:
    """Infer the cause from how far the client got, since brokers mostly just disconnect."""
    protocol = settings.kafka_protocol
    if untrusted := re.search(r"certificate verify failed: ([^(\n]*[^(\n .])", logged):
        return f"The broker's certificate is not trusted ({untrusted[1]}); check kafka_ca_file."
    if re.search(r"ALERT_\w*(CERTIFICATE|UNKNOWN_CA)", logged):
        return "The broker wants a client certificate that it trusts; check kafka_cert_file."
    if "Handshake failed" in logged:
        return "The TLS handshake failed; if this listener has no TLS, change kafka_protocol."
    if re.search(r"broker_version=\(.*socket disconnected|Sasl\w+Error", logged):
        if not protocol.startswith("SASL"):
            return "The broker hung up after greeting; if it wants SASL, change kafka_protocol."
        return _REFUSED_LOGINS.get(
            settings.kafka_sasl_mechanism,
            "The login was refused; check kafka_username, kafka_password and the mechanism.",
        )
    if re.search("socket disconnected|reset by peer|Broken pipe", logged):
        if protocol.endswith("SSL"):
            return "The broker hung up at once; it may want a certificate in kafka_cert_file."
        return "The broker hung up at once; if this listener has TLS, change kafka_protocol."
    refused = "The connection was refused" if "ECONNREFUSED" in logged else "No broker answered"
    return f"{refused}; check kafka_bootstrap, and the address that each broker advertises."
