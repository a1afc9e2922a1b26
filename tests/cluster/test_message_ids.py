"""A message's id, and its deletion, across a failover."""

import pytest

pytestmark = pytest.mark.cluster

MESSAGES = "queues/%2F/q/messages"


def ids(node):
    return {each["payload"]: each["id"] for each in node.api.get(MESSAGES)["messages"]}


def test_ids_name_the_same_messages_on_the_next_leader_and_no_others(cluster):
    leader = cluster.leader()
    channel = leader.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "a", "deleted", "b", delivery_mode=2)
    channel.put("q", "transient")
    before = ids(leader)
    leader.api.delete(f"{MESSAGES}/{before['deleted']}")
    leader.kill()

    leader = cluster.leader()
    assert ids(leader) == {body: before[body] for body in "ab"}
    leader.connect().channel(confirm=True).put("q", "in its place")
    assert leader.api.request("DELETE", f"{MESSAGES}/{before['transient']}").status == 404
