import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from minutebook.host.settings import Settings
from minutebook.stream.checkpoint_publisher import CheckpointPublisher
from tests.processes import wait_until

EXPIRING = {"retention.ms": "60000", "retention.bytes": "1000000", "cleanup.policy": "compact"}


@pytest.mark.parametrize("exists", [False, True])
def test_the_topic_of_checkpoints_never_expires(kafka, topic, cli, configure, exists):
    configure(kafka_bootstrap=kafka.bootstrap, kafka_topic=topic)
    events, stop = Settings.load().topic(), threading.Event()
    checkpoints = events.of_checkpoints()
    if exists:
        with closing(KafkaAdminClient(bootstrap_servers=kafka.bootstrap)) as admin:
            made = {"num_partitions": 1, "replication_factor": 1}
            made["configs"] = EXPIRING | {"segment.ms": "9000000"}
            admin.create_topics({checkpoints.name: made}, wait_for_metadata=True)
        assert "retention.ms=-1" in cli("doctor").output

    with ThreadPoolExecutor(1) as thread:
        thread.submit(CheckpointPublisher(events, lambda: "origin\n1\n").run, stop)
        try:
            wait_until(lambda: checkpoints.configuration().get("retention.ms") == "-1")
            wait_until(checkpoints.has_records)
        finally:
            stop.set()

    config = checkpoints.configuration()
    assert [config[key] for key in EXPIRING] == ["-1", "-1", "delete"]
    assert (config["segment.ms"] == "9000000") == exists
    assert "retention.ms" not in cli("doctor").output
