import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

from infra import local_kafka
from infra.service import LaunchError
from tests.infra.certificates import make_certificates


def create(bootstrap, topic):
    with closing(KafkaAdminClient(bootstrap_servers=bootstrap)) as admin:
        admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 1}})


def send(bootstrap, topic, value, **options):
    with closing(KafkaProducer(bootstrap_servers=bootstrap, **options)) as producer:
        return producer.send(topic, value).get(60).offset


def first_value(bootstrap, topic, **options):
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=bootstrap,
        auto_offset_reset="earliest",
        consumer_timeout_ms=60_000,
        **options,
    )
    with closing(consumer):
        return next(consumer).value


def sasl(broker, mechanism, password=None):
    return {
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(broker.security.authority),
        "sasl_mechanism": mechanism,
        "sasl_plain_username": broker.security.username,
        "sasl_plain_password": password or broker.security.password,
    }


def tls(broker, client=None):
    return {
        "security_protocol": "SSL",
        "ssl_cafile": str(broker.security.authority),
        "ssl_certfile": client and str(client.client_certificate),
        "ssl_keyfile": client and str(client.client_key),
    }


def test_a_consumer_group_reads_what_was_sent(kafka, topic):
    create(kafka.bootstrap, topic)
    send(kafka.bootstrap, topic, b"hello")

    assert first_value(kafka.bootstrap, topic, group_id=topic) == b"hello"


def test_using_a_topic_does_not_create_it(secure_kafka, topic):
    with pytest.raises(KafkaError):
        send(secure_kafka.bootstrap, topic, b"hello", max_block_ms=1000)

    with closing(KafkaAdminClient(bootstrap_servers=secure_kafka.bootstrap)) as admin:
        assert topic not in admin.list_topics()


def test_a_restart_keeps_the_address_and_what_was_acknowledged(own_kafka, topic):
    create(own_kafka.bootstrap, topic)
    send(own_kafka.bootstrap, topic, b"first")

    own_kafka.kill()
    assert own_kafka.pid is None
    own_kafka.start()
    assert send(own_kafka.bootstrap, topic, b"after a crash") == 1

    own_kafka.stop()
    own_kafka.start()
    assert send(own_kafka.bootstrap, topic, b"after a shutdown") == 2
    assert first_value(own_kafka.bootstrap, topic) == b"first"


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_the_sasl_listener_takes_only_the_right_password(secure_kafka, topic, mechanism):
    address = secure_kafka.sasl_bootstrap
    create(secure_kafka.bootstrap, topic)

    with pytest.raises(KafkaError):
        send(address, topic, b"no", bootstrap_timeout_ms=1000, **sasl(secure_kafka, mechanism, "x"))
    send(address, topic, b"yes", **sasl(secure_kafka, mechanism))

    assert first_value(address, topic, **sasl(secure_kafka, mechanism)) == b"yes"


def test_the_tls_listener_takes_only_its_authoritys_clients(
    secure_kafka, certificates, topic, tmp_path
):
    address = secure_kafka.ssl_bootstrap
    create(secure_kafka.bootstrap, topic)

    for stranger in (None, make_certificates(tmp_path)):
        with pytest.raises(KafkaError):
            send(address, topic, b"no", bootstrap_timeout_ms=1000, **tls(secure_kafka, stranger))
    send(address, topic, b"yes", **tls(secure_kafka, certificates))

    assert first_value(address, topic, **tls(secure_kafka, certificates)) == b"yes"


def test_a_password_that_the_broker_would_misread_is_refused(tmp_path):
    with pytest.raises(ValueError, match="letters, digits"):
        local_kafka.Security(tmp_path, tmp_path, tmp_path, "minutebook", "a,b")


@pytest.fixture
def maven(tmp_path, monkeypatch):
    """An empty cache, and an `mvn` that counts its runs and fails while `broken` exists."""
    program = tmp_path / "mvn"
    program.write_text(
        f"#!{sys.executable}\n"
        "import pathlib, sys\n"
        "here = pathlib.Path(__file__).parent\n"
        "print('run', file=(here / 'runs').open('a'), flush=True)\n"
        "folder = pathlib.Path(sys.argv[-1].partition('=')[2])\n"
        "folder.mkdir()\n"
        "if (here / 'broken').exists(): sys.exit('no network')\n"
        "(folder / 'kafka.jar').touch()\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(local_kafka, "CACHE", tmp_path / "cache")
    return tmp_path


def test_launchers_that_start_together_download_once(maven):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda _: local_kafka.jars(), range(4)))

    assert (folder / "kafka.jar").exists()
    assert (maven / "runs").read_text() == "run\n"


def test_a_failed_download_is_not_cached(maven):
    (maven / "broken").touch()
    with pytest.raises(LaunchError, match="no network"):
        local_kafka.jars()
    (maven / "broken").unlink()

    assert (local_kafka.jars() / "kafka.jar").exists()
