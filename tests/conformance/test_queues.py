import pytest

from support.amqp_client import unique
from support.amqp_wire import Field


def test_server_named_queues_get_distinct_amq_gen_names(ch):
    names = {ch.queue(name="", exclusive=True) for _ in range(3)}
    assert len(names) == 3
    assert all(name.startswith("amq.gen-") for name in names)


def test_amq_prefix_cannot_be_declared(ch):
    with ch.fails(403):
        ch.queue(name="amq." + unique())


def test_empty_name_means_the_last_queue_declared_on_the_channel(ch):
    exchange = ch.exchange()
    ch.queue()
    queue = ch.queue()
    ch.bind("", exchange, "")  # with no queue name, an empty key stands for the queue name too
    for body in "abc":
        ch.publish(exchange, queue, body)
    assert ch.get("", no_ack=True).text == "a"
    assert ch.call("queue.purge").message_count == 2


def test_empty_name_before_any_declare_is_404(ch):
    with ch.fails(404):
        ch.get("")


def test_passive_declare_looks_only_at_the_name(ch):
    queue = ch.queue()
    assert ch.queue({"x-message-ttl": 1}, name=queue, passive=True, durable=True) == queue
    with ch.fails(404, "no queue") as error:
        ch.queue(passive=True)
    assert error.value.caused_by == (50, 10)


def test_inequivalent_redeclare_is_406(conn, ch):
    original = {"arguments": {"x-max-length": 5}}
    queue = ch.queue(**original)
    for change in [
        {"durable": True},
        {"auto_delete": True},
        {"arguments": {}},
        {"arguments": {"x-max-length": 6}},
        {"arguments": {"x-max-length": 5, "x-message-ttl": 1000}},
    ]:
        channel = conn.channel()
        with channel.fails(406, "inequivalent arg"):
            channel.queue(name=queue, **original | change)


def test_redeclare_ignores_integer_width_and_unknown_arguments(ch):
    queue = ch.queue({"x-max-length": Field("b", 5), "x-unheard-of": 1})
    assert ch.queue({"x-max-length": Field("l", 5), "note": "new"}, name=queue) == queue


def assert_each_is_refused(conn, argument_tables):
    for arguments in argument_tables:
        channel, name = conn.channel(), unique()
        with channel.fails(406, "invalid"):
            channel.queue(arguments, name=name)
        assert not conn.exists("queue", name)


def test_arguments_of_the_wrong_type_are_406(conn):
    integers = ("x-message-ttl", "x-expires", "x-max-length", "x-max-priority")
    assert_each_is_refused(conn, [{name: "10"} for name in integers])
    assert_each_is_refused(conn, [{"x-message-ttl": 1.5}, {"x-dead-letter-exchange": 1}])


def test_arguments_with_an_invalid_value_are_406(conn):
    not_negative = ("x-message-ttl", "x-max-length", "x-max-length-bytes")
    assert_each_is_refused(conn, [{name: -1} for name in not_negative])
    assert_each_is_refused(conn, [{"x-expires": 0}, {"x-max-priority": 256}])
    assert_each_is_refused(conn, [{"x-overflow": "explode"}, {"x-dead-letter-routing-key": "k"}])


def test_exclusive_queue_is_locked_against_other_connections_except_for_publishing(connect, ch):
    queue, other = ch.queue(exclusive=True), connect()
    for method, fields in [
        ("queue.declare", {"exclusive": True}),
        ("queue.declare", {"passive": True}),
        ("queue.bind", {"exchange": "amq.direct"}),
        ("queue.purge", {}),
        ("queue.delete", {}),
        ("basic.consume", {}),
        ("basic.get", {}),
    ]:
        channel = other.channel()
        with channel.fails(405):
            channel.call(method, queue=queue, **fields)
    other.channel(confirm=True).put(queue, "m")
    assert ch.drain(queue) == ["m"]


def test_exclusive_queue_outlives_its_channel_but_not_its_connection(connect, conn):
    for disconnect in ("close", "drop"):
        owner = connect()
        channel = owner.channel()
        queue = channel.queue(exclusive=True)
        channel.close()
        assert owner.channel().count(queue) == 0
        getattr(owner, disconnect)()
        conn.assert_goes_away("queue", queue)


def test_auto_delete_queue_goes_with_its_last_consumer(conn, ch):
    queue = ch.queue(auto_delete=True)
    first, second = ch.consume(queue), ch.consume(queue)
    ch.cancel(first)
    assert conn.exists("queue", queue)
    ch.cancel(second)
    conn.assert_goes_away("queue", queue)


def test_auto_delete_queue_that_never_had_a_consumer_stays(connect, conn):
    declarer = connect()
    channel = declarer.channel()
    queue = channel.queue(auto_delete=True)
    channel.get(queue)
    declarer.close()
    assert conn.exists("queue", queue)


def test_declare_ok_counts_ready_messages_and_consumers(ch):
    queue = ch.queue()
    ch.put(queue, *"abc")
    ch.qos(1)
    ch.consume(queue)
    ch.delivery()
    reply = ch.call("queue.declare", queue=queue)
    assert (reply.message_count, reply.consumer_count) == (2, 1)


def test_purge_spares_unacknowledged_messages(ch):
    queue = ch.queue()
    ch.put(queue, *"abc")
    held = ch.get(queue)
    assert ch.call("queue.purge", queue=queue).message_count == 2
    ch.reject(held, requeue=True)
    assert ch.drain(queue) == ["a"]


def test_delete_reports_the_message_count_and_is_idempotent(ch):
    queue = ch.queue()
    ch.put(queue, *"ab")
    assert ch.call("queue.delete", queue=queue).message_count == 2
    assert ch.call("queue.delete", queue=queue).message_count == 0
    with ch.fails(404, "no queue"):
        ch.call("queue.purge", queue=queue)


def test_delete_if_empty_and_if_unused_are_406_when_not_met(conn, ch):
    full, used = ch.queue(), ch.queue()
    ch.put(full, "m")
    ch.consume(used)
    for queue, flag in [(full, "if_empty"), (used, "if_unused")]:
        channel = conn.channel()
        with channel.fails(406):
            channel.call("queue.delete", queue=queue, **{flag: True})
        assert conn.exists("queue", queue)


def test_bind_and_unbind_are_idempotent(ch):
    exchange = ch.exchange()
    queue = ch.bind(ch.bound_queue(exchange, "k"), exchange, "k")
    ch.publish(exchange, "k", "bound")
    ch.unbind(queue, exchange, "k")
    ch.publish(exchange, "k", "unbound")
    ch.unbind(queue, exchange, "k")
    ch.unbind(unique(), unique(), "k")
    assert ch.drain(queue) == ["bound"]


@pytest.mark.parametrize("durable", [False, True])
def test_durable_flag_of_an_exclusive_queue_is_ignored(ch, durable):
    queue = ch.queue(exclusive=True, durable=durable)
    assert ch.queue(name=queue, exclusive=True, durable=not durable) == queue


def test_only_a_binding_that_exists_is_locked_with_its_exclusive_queue(ch, connect):
    queue, other = ch.bind(ch.queue(exclusive=True), "amq.direct", "bound"), connect().channel()
    other.unbind(queue, "amq.direct", "never bound")
    with other.fails(405):
        other.unbind(queue, "amq.direct", "bound")
