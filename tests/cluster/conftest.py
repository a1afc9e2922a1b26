"""Clusters that end with the test. Every test here needs etcd."""

from contextlib import ExitStack

import pytest

from support.cluster import Cluster
from support.etcd import Etcd
from support.shards import ShardedCluster


@pytest.fixture(scope="session")
def shared_etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd.start()


@pytest.fixture
def own_etcd(tmp_path_factory):
    """For a test that does harm to etcd."""
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd.start()


@pytest.fixture
def make_cluster(tmp_path_factory, shared_etcd):
    """Makes clusters, not yet started. Takes `Cluster`'s arguments."""
    with ExitStack() as clusters:

        def make(*options, etcd=shared_etcd, **settings):
            home = tmp_path_factory.mktemp("cluster")
            kind = ShardedCluster if "shards" in settings else Cluster
            return clusters.enter_context(kind(home, etcd, *options, **settings))

        yield make


@pytest.fixture
def cluster(make_cluster):
    """Three running nodes, all in sync."""
    return make_cluster().start()
