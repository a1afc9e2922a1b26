"""Links speak AMQP 0-9-1, and carry messages of AMQP 1.0."""

import pytest

from leveret.protocol.content.properties import ANNEX_HEADER
from support.amqp10 import DELICATE, DURABLE, bare, dial, section, symbolic
from support.amqp_client import eventually


def client_of(site):
    return dial(site.broker.port, hostname=f"vhost:{site.vhost}")


def cross(source, destination, raw, target="/queues/in"):
    with client_of(source) as sender, client_of(destination) as receiver:
        sender.put(target, DURABLE + raw)
        receiver.receiver("/queues/out")
        return receiver.delivery()


@pytest.mark.parametrize("direction", ["push", "pull"])
def test_a_shovel_leaves_a_bare_message_as_it_is(near, far, direction):
    source, destination = (near, far) if direction == "push" else (far, near)
    remote = {"dest_uri" if direction == "push" else "src_uri": far.uri()}
    near.shovel(src_queue="in", dest_queue="out", dest_add_forward_headers=True, **remote)
    near.await_link(state="running")
    for raw in (DELICATE, bare("text" * 100_000, subject="s")):
        found = cross(source, destination, raw)
        assert (found.bare, "x-shovelled" in found.annotations) == (raw, True)
        with client_of(destination) as client:
            eventually(lambda: client.take_all("/queues/out"), "its return")


def test_a_shovel_that_sets_a_property_is_obeyed(near):
    near.shovel(src_queue="in", dest_queue="out", dest_publish_properties={"app_id": "shovel"})
    near.await_link(state="running")
    found = cross(near, near, DELICATE)
    assert (found.properties.group_id, found.body) == ("shovel", b"onetwo")
    assert ANNEX_HEADER not in found.annotations


@pytest.mark.parametrize("user_id", [None, b"guest"])
def test_federation_leaves_it_too_unless_it_must_drop_a_user_id(near, far, user_id):
    channel = near.channel()
    channel.bind(channel.queue(name="out"), channel.exchange("topic", name="events"), "k")
    near.federate(far.uri())
    far.await_keys("k")
    raw = bare(b"body", subject="s", user_id=user_id)
    found = cross(far, near, raw, "/exchanges/events/k")
    assert (found.bare == raw, found.body) == (user_id is None, b"body")
    assert found.properties is None or found.properties.user_id is None


@pytest.mark.rabbitmq
@pytest.mark.parametrize("far", ["rabbitmq"], indirect=True)
def test_rabbitmq_is_given_the_conversion_alone(near, far):
    near.shovel(src_queue="in", dest_queue="out", dest_uri=far.uri())
    near.await_link(state="running")
    found = cross(near, far, DELICATE)
    assert (found.body, ANNEX_HEADER in found.annotations) == (b"onetwo", False)


def test_a_shovel_keeps_a_dead_letter_whose_headers_have_grown(near):
    near.shovel(src_queue="in", dest_queue="out")
    near.await_link(state="running")
    with client_of(near) as client:
        client.request("POST", "/bindings", {"source": "amq.fanout", "destination_queue": "in"})
        address = client.declare("q", max_length=0, dead_letter_exchange="amq.fanout")
    copies = section(0x72, symbolic({"x-cc": ["k" * 200] * 250}))
    assert cross(near, near, copies + DELICATE, address).bare == DELICATE
