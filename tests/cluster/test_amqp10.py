"""AMQP 1.0's outcomes and bare messages across a failover."""

import pytest

from support.amqp10 import DELICATE, DURABLE, dial, symbolic

pytestmark = pytest.mark.cluster


def test_what_was_accepted_is_unaltered_on_the_next_leader(make_cluster):
    cluster = make_cluster().start()
    with dial((leader := cluster.leader()).port) as client:
        address = client.declare("q", queue_type="quorum")
        client.put(address, DURABLE + DELICATE)
        client.receiver(address, 1)
        client.settle(client.delivery(), "modified", annotations=symbolic({"x-by": "first"}))
        client.put(address, DURABLE + DELICATE)
        leader.kill()
    with dial(cluster.leader().port) as client:
        found = {(each.bare, each.annotations.get("x-by")) for each in client.take_all(address)}
    assert found == {(DELICATE, "first"), (DELICATE, None)}
