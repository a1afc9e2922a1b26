"""Deleting a link says how many messages go with it."""

import pytest

from support.amqp_client import eventually

REPORT = {"Prefer": "return=representation"}
FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}


def await_count(site, path, count):
    eventually(lambda: site.api.get(f"{path}/preview")["messages"] == count, f"{count} messages")


def test_what_a_shovel_holds_and_what_waits_at_its_source_are_counted(near, far):
    near.channel().queue(FULL, name="out", durable=True)
    near.shovel(
        src_uri=far.uri(), src_exchange="amq.fanout", dest_queue="out", src_prefetch_count=5
    )
    near.await_link(state="running")
    far.fill("amq.fanout", "", 20)
    near.await_link(pending=5)
    path = f"parameters/shovel/{near.path}/s"
    await_count(near, path, 20)
    assert near.api.request("DELETE", f"{path}?if-at-most=19").status == 412
    assert near.api.request("DELETE", f"{path}?if-at-most=20", None, REPORT).body["messages"] == 20
    eventually(lambda: not far.queues(), "its queue to go")


def test_a_shovels_source_queue_is_not_counted_as_it_stays(near):
    near.channel().queue(name="in", durable=True)
    near.fill("", "in", 3)
    near.shovel(src_queue="in", dest_uri="amqp:///absent", dest_queue="out")
    near.await_link(state="terminated")
    assert near.api.get(f"parameters/shovel/{near.path}/s/preview")["counts"] == {}


@pytest.mark.parametrize("component", ["federation-upstream", "federation-upstream-set"])
def test_an_upstream_is_counted_or_said_to_be_out_of_reach(near, far, cable, component):
    inbox = near.channel()
    inbox.exchange("topic", name="events", durable=True)
    inbox.bind(inbox.queue(FULL, name="out", durable=True), "events", "#")
    near.define("federation-upstream", "up", uri=far.uri(cable.port))
    near.api.put(
        f"parameters/federation-upstream-set/{near.path}/up", {"value": [{"upstream": "up"}]}
    )
    near.policy("^events$", {"federation-upstream-set": "up"})
    near.await_link(status="running")
    far.await_keys("#")
    far.fill("events", "k", 20)
    path = f"parameters/{component}/{near.path}/up"
    await_count(near, path, 20)
    cable.cut()
    assert "cannot be counted" in near.api.get(f"{path}/preview")["warnings"][0]
