"""An edit leaves no message behind in the queue that a link kept at its source."""

from collections import Counter

import pytest

from support.amqp_client import eventually, texts
from support.sites import Site, pairs

WAITING = [str(number) for number in range(20)]
FULL = {"max-length": 0, "overflow": "reject-publish"}


def shovel_with_backlog(near, far, cable):
    """Returns the definition, under which messages wait at `far` behind a cut cable."""
    near.channel().queue(name="out", durable=True)
    shovel = {"src_uri": far.uri(cable.port), "dest_queue": "out"}
    shovel |= {"src_exchange": "amq.direct", "src_exchange_key": "old"}
    near.shovel(**shovel)
    near.await_link(state="running")
    cable.cut()
    near.await_link(state="terminated")
    channel = far.channel()
    for body in WAITING:
        channel.publish("amq.direct", "old", body, delivery_mode=2)
    return shovel


def federation_with_backlog(near, far, cable):
    inbox = near.channel()
    inbox.exchange("topic", name="events", durable=True)
    inbox.bind(inbox.queue(name="out", durable=True), "events", "#")
    near.federate(far.uri(cable.port))
    cable.cut()
    near.await_link(status="error")
    channel = far.channel()
    for body in WAITING:
        channel.publish("events", "k", body)
    return inbox


def await_queues(site, *starts):
    def are_there():
        names = sorted(site.queues())
        return len(names) == len(starts) and all(map(str.startswith, names, starts))

    eventually(are_there, f"only the queues {starts}")


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize(
    ("edit", "address", "queue"),
    [
        ({"src_exchange_key": "new"}, ("amq.direct", "new"), "shovel: amq.direct (new)"),
        ({"src_exchange": "amq.topic"}, ("amq.topic", "old"), "shovel: amq.topic (old)"),
        ({"src_exchange": None, "src_queue": "in"}, ("", "in"), "in"),
    ],
    ids=["key", "exchange", "queue"],
)
def test_a_shovel_delivers_what_waited_and_then_the_new(near, far, cable, edit, address, queue):
    shovel = shovel_with_backlog(near, far, cable)
    near.shovel(**shovel | edit | {"src_uri": far.uri()})
    await_queues(far, queue)
    far.channel().publish("amq.direct", "old", "unwanted")
    far.channel().publish(*address, "new")
    assert texts(near.channel().take("out", len(WAITING) + 1)) == [*WAITING, "new"]


def test_edits_in_a_row_are_kept_while_the_destination_refuses(near, far):
    channel = near.channel()
    channel.queue(name="out")
    near.policy("^out$", FULL)
    for key in ("a", "b", "a", "c"):
        near.shovel(
            src_uri=far.uri(), src_exchange="amq.direct", src_exchange_key=key, dest_queue="out"
        )
        eventually(lambda key=key: far.is_bound("amq.direct", key), "the binding")
        far.channel().publish("amq.direct", key, key)
    near.policy("^out$", {"max-length": 100})
    await_queues(far, "shovel: amq.direct (c)")
    arrived, sent = Counter(), Counter("abac")  # An edit may repeat a message.
    eventually(lambda: arrived.update(channel.drain("out")) or arrived >= sent, "all to arrive")
    assert set(arrived) == set(sent)


def test_an_edit_during_an_outage_outlasts_a_restart(make_daemon, far, cable):
    near = Site(make_daemon(management=True).start(), "/")
    shovel = shovel_with_backlog(near, far, cable)
    near.shovel(**shovel | {"src_exchange_key": "new"})
    near.kill()
    near.revive()
    cable.mend()
    assert texts(near.channel().take("out", len(WAITING))) == WAITING
    await_queues(far, "shovel: amq.direct (new)")


def test_a_former_broker_is_emptied_once_it_answers(near, far, cable, make_site):
    shovel, third = shovel_with_backlog(near, far, cable), make_site("third")
    near.shovel(**shovel | {"src_uri": third.uri()})
    [former] = near.await_link(state="running")["former_queues"]
    assert (former["name"], f":{cable.port}/" in former["uri"]) == (far.queues()[0], True)
    third.channel().publish("amq.direct", "old", "new")
    assert near.channel().fetch("out", no_ack=True).text == "new"
    cable.mend()
    assert texts(near.channel().take("out", len(WAITING))) == WAITING
    await_queues(far)
    near.await_link(state="running", former_queues=[])


def test_another_way_to_the_same_broker_keeps_the_queue(near, far, cable):
    shovel = shovel_with_backlog(near, far, cable)
    near.shovel(**shovel | {"src_uri": far.uri()})
    near.await_link(forwarded=len(WAITING), former_queues=[])
    await_queues(far, "shovel: amq.direct (old)")


def test_deleting_a_shovel_removes_its_former_queues_too(near, far, cable):
    shovel = shovel_with_backlog(near, far, cable) | {"src_uri": far.uri()}
    near.shovel(**shovel | {"src_exchange_key": "new", "dest_queue": None, "dest_exchange": "no"})
    near.await_link("no exchange 'no'")
    await_queues(far, "shovel: amq.direct (new)", "shovel: amq.direct (old)")
    near.api.delete(f"shovels/vhost/{near.path}/s")
    await_queues(far)


@pairs(rabbitmq_near=False)
def test_an_upstream_that_is_given_another_exchange_delivers_what_waited(near, far, cable):
    inbox = federation_with_backlog(near, far, cable)
    near.federate(far.uri(), exchange="other")
    assert texts(inbox.take("out", len(WAITING))) == WAITING
    await_queues(far, "federation: other")
    far.await_keys()


def test_a_site_that_is_renamed_delivers_what_waited(make_daemon, far, cable):
    near = Site(make_daemon(management=True).start(), far.vhost)
    inbox = federation_with_backlog(near, far, cable)
    near.api.put("cluster-name", {"name": "renamed"})
    cable.mend()
    assert texts(inbox.take("out", len(WAITING))) == WAITING
    await_queues(far, "federation: events -> renamed")


@pytest.mark.parametrize("switch", ["policy", "deletion"])
def test_an_upstream_under_a_new_name_keeps_the_queue(near, far, cable, switch):
    inbox = federation_with_backlog(near, far, cable)
    if switch == "policy":
        near.policy("^events$", {"federation-upstream": "up"})
    near.api.put(f"policies/{near.path}/full", {"pattern": "^out$", "definition": FULL})
    near.define("federation-upstream", "up", uri=far.uri(), prefetch_count=1)
    near.await_link(pending=1)
    near.define("federation-upstream", "new", uri=far.uri())
    if switch == "policy":
        near.policy("^events$", {"federation-upstream": "new"})
    else:
        near.await_link("exclusive", upstream="new")
        near.api.delete(f"parameters/federation-upstream/{near.path}/up")
    near.await_link(upstream="new", status="running")
    near.api.delete(f"policies/{near.path}/full")
    assert texts(inbox.take("out", len(WAITING))) == WAITING
