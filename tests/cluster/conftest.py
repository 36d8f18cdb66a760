from contextlib import ExitStack

import pytest

from infra.cluster import Cluster
from minutebook import Client


@pytest.fixture
def exits():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def cluster_of(tmp_path, monkeypatch, exits):
    """Makes a cluster with no nodes yet, and gives this process its settings."""

    def cluster_of(**settings):
        cluster = exits.enter_context(Cluster(tmp_path / "cluster", **settings))
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        cluster.client = lambda node, **options: exits.enter_context(
            Client(node.grpc, cluster.token, **options)
        )
        return cluster

    return cluster_of


@pytest.fixture
def cluster(database_url, kafka, topic, cluster_of):
    return cluster_of(database_url=database_url, kafka_bootstrap=kafka.bootstrap, kafka_topic=topic)
