import pytest

from support.amqp_client import eventually, texts
from support.rabbitmq import RabbitMQ
from support.sites import Site, pairs


def subscribe(site, key="#", kind="topic", queue="inbox", arguments=None):
    channel = site.channel()
    channel.exchange(kind, name="events", durable=True)
    channel.bind(channel.queue(name=queue, durable=True), "events", key, arguments)
    return channel


def waiting_upstream(site):
    [name] = [name for name in site.queues() if name.startswith("federation: ")]
    return site.channel().count(name)


@pairs(rabbitmq_near=True)
def test_only_what_is_bound_is_pulled(near, far):
    inbox, upstream = subscribe(near, "eu.*"), far.channel()
    near.federate(far.uri())
    far.await_keys("eu.*")
    upstream.publish("events", "us.a", "unwanted")
    upstream.publish("events", "eu.a", "wanted", headers={"own": "kept"}, user_id="guest")
    [message] = inbox.take("inbox", 1)
    step = {
        "uri": f"amqp://127.0.0.1:{far.broker.port}/{far.path}",
        "exchange": "events",
        "redelivered": False,
        "cluster-name": far.api.get("cluster-name")["name"],
        "vhost": far.vhost,
    }
    assert (message.text, message.exchange, message.routing_key) == ("wanted", "events", "eu.a")
    assert message.properties == {"headers": {"own": "kept", "x-received-from": [step]}}


@pairs(rabbitmq_near=True)
def test_binds_and_unbinds_travel_as_they_happen(near, far):
    channel = subscribe(near, "a")
    near.federate(far.uri())
    subscribe(near, "a", queue="second")
    channel.bind("second", "events", "b")
    far.await_keys("a", "b")
    channel.call("queue.delete", queue="second")
    far.await_keys("a")
    channel.unbind("inbox", "events", "a")
    far.await_keys()


@pairs(rabbitmq_near=False)
def test_a_headers_exchange_pulls_by_headers(near, far):
    inbox = subscribe(near, "", "headers", arguments={"x-match": "all", "size": 5})
    near.federate(far.uri())
    for size in (4, 5):
        far.channel().publish("events", "", str(size), headers={"size": size})
    assert texts(inbox.take("inbox", 1)) == ["5"]
    near.await_link(forwarded=1)


@pairs(rabbitmq_near=False)
def test_messages_wait_upstream_and_bindings_catch_up_after_an_outage(near, far, cable):
    channel = subscribe(near, "kept")
    channel.bind("inbox", "events", "stale")
    near.federate(far.uri(cable.port))
    cable.cut()
    near.await_link(status="error")
    channel.unbind("inbox", "events", "stale")
    channel.bind("inbox", "events", "new")
    far.channel().publish("events", "kept", "waited")
    eventually(lambda: waiting_upstream(far) == 1, "the message to wait upstream")
    cable.mend()
    assert texts(channel.take("inbox", 1)) == ["waited"]
    far.await_keys("kept", "new")


@pairs(rabbitmq_near=False)
def test_bindings_come_back_when_the_upstream_exchange_is_declared_again(near, far):
    inbox, upstream = subscribe(near, "k"), far.channel()
    near.federate(far.uri())
    upstream.call("exchange.delete", exchange="events")
    upstream.exchange("topic", name="events", durable=True)
    far.await_keys("k")
    upstream.publish("events", "k", "m")
    assert texts(inbox.take("inbox", 1)) == ["m"]


def test_a_switch_that_was_cut_short_is_finished(near, far, cable):
    subscribe(near, "kept")
    near.federate(far.uri(cable.port))
    cable.cut()
    [queue], channel = far.queues(), far.channel()
    other = channel.exchange("fanout", name=f"{queue} B", durable=True, internal=True)
    channel.bind(queue, other)
    channel.link("events", other, "stale")
    cable.mend()
    far.await_keys("kept")


@pairs(rabbitmq_near=True)
@pytest.mark.parametrize("max_hops", [1, 5])
def test_two_active_sites_each_get_each_message_once(near, far, max_hops):
    ring([near, far], max_hops)


@pytest.mark.parametrize("max_hops", [2, 10])
@pytest.mark.parametrize("last", ["third", pytest.param("rabbitmq", marks=pytest.mark.rabbitmq)])
def test_a_ring_of_three_delivers_each_message_once_per_site(near, far, make_site, last, max_hops):
    ring([near, far, make_site(last)], max_hops)


@pytest.mark.rabbitmq
def test_an_upstream_rabbitmq_needs_no_plugin(near, tmp_path):
    inbox = subscribe(near)
    with RabbitMQ(tmp_path, ["rabbitmq_management"]) as node, Site(node.start()) as plain:
        near.federate(plain.uri())
        trail = {"x-received-from": [{"cluster-name": "elsewhere"}]}
        upstream = plain.channel()
        upstream.publish("events", "k", "out of hops", headers=trail)
        upstream.publish("events", "k", "fresh")
        assert texts(inbox.take("inbox", 1)) == ["fresh"]
        near.await_link(failures=0, forwarded=1)


def ring(sites, max_hops):
    inboxes = [subscribe(site) for site in sites]
    for index, site in enumerate(sites):
        site.federate(sites[index - 1].uri(), max_hops=max_hops)
    for site in sites:
        site.await_keys(*["#"] * (len(sites) - 1))
    # Links keep order, so a copy that went round again would come before the next round's end.
    for turn in range(3):
        bodies = [f"{turn}.{index}.{n}" for index in range(len(sites)) for n in range(10)]
        for body in bodies:
            inboxes[int(body.split(".")[1])].publish("events", "k", body)
        for inbox in inboxes:
            assert sorted(texts(inbox.take("inbox", len(bodies)))) == bodies


@pytest.mark.parametrize(("max_hops", "arrives"), [(1, ["next door"]), (2, ["afar", "next door"])])
def test_max_hops_limits_a_chain(near, far, make_site, max_hops, arrives):
    origin, inbox = make_site("third"), subscribe(near)
    between = subscribe(far)
    far.federate(origin.uri(), max_hops=2)
    near.federate(far.uri(), max_hops=max_hops)
    origin.channel().publish("events", "k", "afar")
    between.take("inbox", 1)
    between.publish("events", "k", "next door")
    assert texts(inbox.take("inbox", len(arrives))) == arrives


def test_bindings_travel_along_a_chain(near, far, make_site):
    origin, inbox = make_site("third"), subscribe(near, "k")
    far.channel().exchange("topic", name="events", durable=True)
    far.federate(origin.uri(), max_hops=2)
    near.federate(far.uri(), max_hops=2)
    origin.await_keys("k")
    origin.channel().publish("events", "k", "m")
    trail = inbox.fetch("inbox").properties["headers"]["x-received-from"]
    assert [step["cluster-name"] for step in trail] == ["far", "third"]
    inbox.unbind("inbox", "events", "k")
    origin.await_keys()


def test_a_policy_picks_upstreams_by_name_set_or_pattern(near, far):
    subscribe(near)
    for name in ("eu-1", "eu-2", "us"):
        near.define("federation-upstream", name, uri=far.uri(), exchange=name)
    members = [{"upstream": "us", "exchange": "other"}, {"upstream": "undefined"}]
    near.api.put(f"parameters/federation-upstream-set/{near.path}/some", {"value": members})
    for definition, exchanges in [
        ({"federation-upstream": "us"}, ["us"]),
        ({"federation-upstream-pattern": "^eu"}, ["eu-1", "eu-2"]),
        ({"federation-upstream-set": "some"}, ["other"]),
        ({"federation-upstream-set": "all"}, ["eu-1", "eu-2", "us"]),
    ]:
        near.policy("^events$", definition)
        assert [link["upstream_exchange"] for link in near.links()] == exchanges


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("gone", ["policies/{}/p", "exchanges/{}/events", "parameters/{1}/{0}/up"])
def test_a_link_that_is_removed_cleans_up_upstream(near, far, gone):
    subscribe(near)
    near.federate(far.uri())
    near.api.delete(gone.format(near.path, "federation-upstream"))
    assert near.links() == []
    eventually(lambda: far.queues() == [], "the upstream queue to go")
    far.await_keys()


def test_redefining_an_upstream_keeps_what_waits(near, far, cable):
    inbox = subscribe(near)
    near.federate(far.uri(cable.port))
    cable.cut()
    far.channel().publish("events", "k", "waited")
    near.federate(far.uri(), max_hops=3, expires=60_000)
    assert texts(inbox.take("inbox", 1)) == ["waited"]


def test_a_virtual_host_of_the_same_broker_can_be_an_upstream(near, make_site):
    other, inbox = make_site("near"), subscribe(near)
    near.federate(other.here, trust_user_id=True)
    other.channel().publish("events", "k", "m", user_id="guest")
    assert inbox.fetch("inbox").properties["user_id"] == "guest"


def test_an_upstream_with_this_sites_name_is_refused_where_loops_could_not_be_told(near):
    subscribe(near)
    near.define("federation-upstream", "up", uri=near.uri(), exchange="other", max_hops=2)
    near.policy("^events$", {"federation-upstream": "up"})
    near.await_link("a cluster name of its own", status="error")
