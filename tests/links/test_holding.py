"""A link that cannot deliver uses up no delivery limit, and drops nothing that it has taken."""

import pytest

from support.amqp_client import eventually, texts, unique
from support.sites import Site, pairs

BODIES = [str(number) for number in range(50)]
ALL_RIGHTS = dict.fromkeys(("configure", "write", "read"), ".*")


def fill(site, limit=2, arguments=None, **first):
    """A quorum queue named "in", whose first message has these properties."""
    channel = site.channel()
    limited = {"x-queue-type": "quorum", "x-delivery-limit": limit} | (arguments or {})
    channel.queue(limited, name="in", durable=True)
    channel.put("in", BODIES[0], delivery_mode=2, **first)
    channel.put("in", *BODIES[1:], delivery_mode=2)
    return channel


class Account:
    """A user of a site who may do anything there but impersonate."""

    def __init__(self, site):
        self._site, self.name = site, unique("user")
        self.api = site.api.add_user(self.name, "policymaker", site.path)
        self.uri = site.uri(login=f"{self.name}:{self.name}")

    def allow(self, **patterns):
        self._site.api.put(f"permissions/{self._site.path}/{self.name}", ALL_RIGHTS | patterns)

    def let_impersonate(self):
        tags = "policymaker,impersonator"
        self._site.api.put(f"users/{self.name}", {"password": self.name, "tags": tags})


def await_tries(site, saying, more=3):
    """Wait until the link has failed more often than any delivery limit here allows."""
    goal = site.await_link(saying)["failures"] + more
    eventually(lambda: site.await_link(saying)["failures"] >= goal, "more tries")


def assert_each_arrived_once(near, source, destination):
    eventually(lambda: destination.channel().count("out") >= len(BODIES), "all to arrive")
    source.channel().put("in", "last")
    eventually(lambda: destination.channel().count("out") > len(BODIES), "one more to arrive")
    near.await_link(state="running", pending=0)
    assert destination.channel().drain("out") == [*BODIES, "last"]


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("direction", ["push", "pull"])
@pytest.mark.parametrize("fault", ["user_id", "access to exchange"])
def test_a_refusal_uses_up_no_delivery_limit(near, far, direction, fault):
    source, destination = (near, far) if direction == "push" else (far, near)
    account = Account(destination)
    fill(source, limit=0, **({"user_id": "guest"} if fault == "user_id" else {}))
    account.allow(write=".*" if fault == "user_id" else "^$")
    remote = {"dest_uri": account.uri}
    if direction == "pull":
        remote = {"src_uri": Account(far).uri, "api": account.api}
    near.shovel(src_queue="in", dest_queue="out", **remote)
    await_tries(near, fault)
    assert near.await_link(state="terminated")["pending"] == len(BODIES)
    account.allow()
    account.let_impersonate()
    assert_each_arrived_once(near, source, destination)


def test_an_unreachable_destination_uses_up_no_delivery_limit(near, far, cable):
    near.channel().queue({"x-queue-type": "quorum", "x-delivery-limit": 0}, "in", durable=True)
    near.shovel(src_queue="in", dest_uri=far.uri(cable.port), dest_queue="out")
    near.await_link(state="running")
    cable.is_silent = True
    fill(near, limit=0)
    near.await_link(pending=len(BODIES))
    cable.cut()
    await_tries(near, "127.0.0.1")
    cable.mend()
    assert_each_arrived_once(near, near, far)


def test_what_came_before_a_refused_message_is_not_sent_at_every_try(near, far):
    channel = near.channel()
    channel.put(channel.queue(name="in", durable=True), "first", delivery_mode=2)
    channel.put("in", "refused", user_id="guest")
    near.shovel(src_queue="in", dest_uri=Account(far).uri, dest_queue="out")
    await_tries(near, "user_id")
    assert far.channel().drain("out") in (["first"], ["first", "first"])


@pytest.mark.parametrize("fault", ["refusal", "nack"])
def test_after_a_consumer_timeout_it_takes_no_more_until_the_fault_is_mended(near, far, fault):
    account = Account(far)
    channel = fill(near, limit=1, arguments={"x-consumer-timeout": 200}, user_id="guest")
    far.channel().queue(name="out", durable=True)
    if fault == "nack":
        account.let_impersonate()
        far.policy("^out$", {"max-length": 0, "overflow": "reject-publish"})
    near.shovel(src_queue="in", dest_uri=account.uri, dest_queue="out")
    eventually(lambda: near.links()[0]["pending"] == channel.count("in") == 50, "the timeout")
    if fault == "nack":
        near.await_link("timed out", state="flow")
    else:
        await_tries(near, "user_id")
    assert channel.status("in").consumer_count == 0
    account.let_impersonate()
    far.policy("^out$", {"max-length": 1000})
    assert_each_arrived_once(near, near, far)


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("limit", [0, 1])
def test_restarts_and_edits_take_nothing_again(near, far, limit):
    account = Account(near)
    fill(far, limit, user_id="guest")
    shovel = {"src_uri": Account(far).uri, "src_queue": "in", "dest_queue": "out"}
    shovel["api"] = account.api
    near.shovel(**shovel)
    for prefetch in (100, 200):
        near.await_link("user_id", pending=len(BODIES))
        near.api.delete(f"shovels/vhost/{near.path}/s/restart")
        near.await_link("user_id", pending=len(BODIES))
        near.shovel(src_prefetch_count=prefetch, **shovel)
    account.let_impersonate()
    assert_each_arrived_once(near, far, near)


def test_restarts_of_the_broker_take_nothing_again(make_daemon, far):
    near = Site(make_daemon(management=True).start(), "/")
    account = Account(near)
    fill(far, limit=1, user_id="guest")
    near.shovel(src_uri=Account(far).uri, src_queue="in", dest_queue="out", api=account.api)
    near.await_link("user_id")
    near.api.put("global-parameters/synced", {"value": 1})
    near.kill()
    near.revive()
    await_tries(near, "user_id")
    near.broker.restart()
    await_tries(near, "user_id")
    assert far.channel().count("in") == len(BODIES)
    account.let_impersonate()
    assert_each_arrived_once(near, far, near)


def test_restarts_take_nothing_again_however_large_the_refused_message(make_daemon, far):
    near = Site(make_daemon(management=True).start(), "/")
    account, channel, large = Account(near), far.channel(), "x" * 3_000_000
    channel.queue({"x-queue-type": "quorum", "x-delivery-limit": 1}, "in", durable=True)
    channel.put("in", large, "after", delivery_mode=2, user_id="guest")
    near.shovel(src_uri=Account(far).uri, src_queue="in", dest_queue="out", api=account.api)
    for _ in range(2):
        near.await_link("user_id")
        near.broker.restart()
    assert channel.count("in") == 2
    account.let_impersonate()
    assert texts(near.channel().take("out", 2)) == [large, "after"]


def test_the_brokers_stop_counts_no_failure_at_a_local_source(make_daemon, far):
    near, account = Site(make_daemon(management=True).start(), "/"), Account(far)
    fill(near, limit=0, user_id="guest")
    near.shovel(src_queue="in", dest_uri=account.uri, dest_queue="out")
    near.await_link("user_id", pending=len(BODIES))
    near.broker.restart()
    account.let_impersonate()
    assert_each_arrived_once(near, near, far)


def test_a_message_that_is_too_large_is_waited_for(make_daemon, far):
    near = Site(make_daemon("--max-message-size", "4KiB", management=True).start(), "/")
    channel = far.channel()
    channel.queue({"x-queue-type": "quorum", "x-delivery-limit": 1}, "in", durable=True)
    channel.put("in", "before", "x" * 200_000, "after", delivery_mode=2)
    near.shovel(src_uri=far.uri(), src_queue="in", dest_queue="out")
    for _ in range(3):
        assert "exceeds max_message_size" in near.await_link(state="flow")["hindrance"]
        near.api.delete("shovels/vhost/%2F/s/restart")
    near.broker.options = []
    near.broker.restart()
    assert texts(near.channel().take("out", 3)) == ["before", "x" * 200_000, "after"]


@pytest.mark.parametrize("mode", ["on-publish", "no-ack"])
def test_a_refusal_does_not_drain_the_source_in_any_ack_mode(near, far, mode):
    account = Account(far)
    fill(near, user_id="guest")
    near.shovel(src_queue="in", dest_uri=account.uri, dest_queue="out", ack_mode=mode)
    await_tries(near, "user_id")
    account.let_impersonate()
    assert_each_arrived_once(near, near, far)


def test_an_auto_delete_source_outlasts_a_refusal(near, far):
    account, channel = Account(far), near.channel()
    channel.put(channel.queue(name="in", auto_delete=True), *BODIES, user_id="guest")
    near.shovel(src_queue="in", dest_uri=account.uri, dest_queue="out", src_prefetch_count=5)
    await_tries(near, "user_id")
    account.let_impersonate()
    assert_each_arrived_once(near, near, far)


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("prefetch", [0, 7, 1000])
def test_a_quota_takes_no_message_past_its_last(near, far, prefetch):
    channel = fill(far, limit=0)
    quota = {"src_delete_after": 20, "src_prefetch_count": prefetch}
    near.shovel(src_uri=far.uri(), src_queue="in", dest_queue="out", **quota)
    eventually(lambda: not near.links(), "the shovel to end")
    assert (near.channel().drain("out"), channel.drain("in")) == (BODIES[:20], BODIES[20:])


def test_messages_are_acked_though_the_quota_is_not_reached(near):
    fill(near)
    near.shovel(src_queue="in", dest_queue="out", src_delete_after=100)
    eventually(lambda: near.api.get(f"queues/{near.path}/in")["messages"] == 0, "the acks")


def test_deleting_a_shovel_in_full_flow_hands_nothing_back(near, far):
    channel = near.channel()
    channel.queue({"x-queue-type": "quorum", "x-delivery-limit": 0}, "in", durable=True)
    near.fill("", "in", 2000)
    near.shovel(src_queue="in", dest_uri=far.uri(), dest_queue="out", src_prefetch_count=10)
    eventually(lambda: near.links()[0]["forwarded"], "flow")
    near.api.delete(f"shovels/vhost/{near.path}/s")
    eventually(lambda: channel.count("in") + far.channel().count("out") == 2000, "all to be kept")


def test_another_author_does_not_get_what_a_link_holds(near, far):
    fill(near, user_id="guest")
    near.shovel(src_queue="in", dest_uri=Account(far).uri, dest_queue="out")
    near.await_link("user_id", pending=len(BODIES))
    stranger = Account(near)
    stranger.allow(read="^$")
    stranger.let_impersonate()
    near.shovel(src_queue="in", dest_queue="out", api=stranger.api)
    near.await_link("read access", pending=0)
    assert (near.channel().count("in"), near.channel().count("out")) == (len(BODIES), 0)


def test_a_shovel_that_is_given_another_source_lets_go(near, far):
    channel, uri = fill(near, user_id="guest"), Account(far).uri
    near.shovel(src_queue="in", dest_uri=uri, dest_queue="out")
    near.await_link("user_id", pending=len(BODIES))
    channel.put(channel.queue(name="other"), "m")
    near.shovel(src_queue="other", dest_uri=uri, dest_queue="out")
    assert far.channel().fetch("out").text == "m"
    assert channel.count("in") == len(BODIES)


@pairs(rabbitmq_near=False)
def test_a_federation_link_holds_what_is_refused(near, far):
    account, channel = Account(near), near.channel()
    channel.exchange("fanout", name="events", durable=True)
    channel.bind(channel.queue(name="out"), "events")
    near.federate(Account(far).uri, queue_type="quorum", trust_user_id=True, api=account.api)
    far.policy("^federation: ", {"delivery-limit": 1})
    upstream = far.channel()
    for body in BODIES:
        upstream.publish("events", "", body, user_id="guest")
    await_tries(near, "user_id")
    for _ in range(3):
        link = near.await_link("user_id", pending=len(BODIES))
        near.api.delete(f"federation-links/vhost/{near.path}/{link['id']}/node/restart")
    account.let_impersonate()
    assert texts(channel.take("out", len(BODIES))) == BODIES


def test_a_link_whose_right_to_read_is_revoked_carries_on_once_it_is_back(near, far):
    account = Account(far)
    near.channel().queue({"x-max-length": 0, "x-overflow": "reject-publish"}, name="full")
    fill(far, limit=1)
    near.channel().bind("full", "amq.fanout")
    near.shovel(src_uri=account.uri, src_queue="in", dest_exchange="amq.fanout")
    near.await_link(state="flow", pending=len(BODIES))
    account.allow(read="^$")
    eventually(lambda: near.links()[0]["failures"], "the consumer to be ended")
    near.channel().queue(name="out")
    near.shovel(src_uri=account.uri, src_queue="in", dest_queue="out")
    await_tries(near, "read access")
    account.allow()
    assert_each_arrived_once(near, far, near)


def test_a_destination_user_needs_only_the_right_to_publish(near, far):
    account = Account(far)
    account.allow(configure="^$", read="^$", write="^amq.default$")
    far.channel().queue(name="out")
    fill(near)
    near.shovel(src_queue="in", dest_uri=account.uri, dest_queue="out")
    assert_each_arrived_once(near, near, far)
