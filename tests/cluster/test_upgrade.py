"""A cluster of release 0.1.0 becomes one of this build, with nothing lost."""

import subprocess

import pytest

from support.daemon import LEVERET
from support.history import Traffic
from support.release import released_leveret

pytestmark = [pytest.mark.cluster, pytest.mark.upgrade, pytest.mark.timeout(300)]


@pytest.fixture
def released(make_cluster):
    """With so little memory that its messages are in packs as well as in the log."""
    cluster = make_cluster("--memory-limit=16MiB", program=released_leveret()).start()
    leader = cluster.leader()
    leader.api.put("vhosts/shop")
    leader.api.add_user("ann", "management", "shop", r"^(orders|amq\.default)$")
    channel = leader.connect(user="ann", password="ann", vhost="shop").channel(confirm=True)
    channel.put(channel.queue(name="orders", durable=True), *orders(), delivery_mode=2)
    assert list(leader.data_dir.glob("*.pack"))
    return cluster


def orders():
    return [f"{number:<200000}" for number in range(50)]


def assert_nothing_is_lost(cluster, traffic):
    """Even after one more failover."""
    assert cluster.start().leader().stop() == 0
    assert traffic.audit() == {}
    channel = cluster.leader().connect(user="ann", password="ann", vhost="shop").channel()
    assert channel.drain("orders") == orders()


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_all_at_once(released, ending):
    with Traffic(released) as traffic:
        traffic.await_confirms()
        if ending == "crash":
            released.crash()
        else:
            assert [node.stop() for node in released.nodes] == [0, 0, 0]
        for node in released.nodes:
            node.upgrade()
        traffic.await_confirms()
    assert_nothing_is_lost(released, traffic)


def test_one_at_a_time(released):
    with Traffic(released) as traffic:
        for node in [*released.followers(), released.leader()]:
            traffic.await_confirms()
            node.upgrade()
            traffic.await_confirms()
            released.await_in_sync(*released.nodes)
    assert_nothing_is_lost(released, traffic)


def test_the_lead_passes_between_the_releases_in_the_middle_of_an_upgrade(make_cluster):
    cluster = make_cluster("--min-in-sync=1", size=2, program=released_leveret()).start()
    old, [new] = cluster.leader(), cluster.followers()
    new.program = LEVERET
    with Traffic(cluster) as traffic:
        for leaving, heir in [(new, old), (old, new), (new, old), (old, new)]:
            assert leaving.stop() == 0
            assert traffic.await_confirms(besides=leaving) is heir
            cluster.start()
    nodes = new.api.get("nodes")  # The old release reports no figures.
    assert [(each["running"], "mem_used" in each) for each in nodes] == [
        (True, True),
        (True, False),
    ]
    status = subprocess.check_output([LEVERET, "status", "--url", new.management_url], text=True)
    assert f"{old.name}, in sync" in status
    assert traffic.audit() == {}
