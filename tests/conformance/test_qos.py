from collections import Counter

from support.amqp_client import texts


def filled(channel, bodies="abcdef"):
    queue = channel.queue()
    channel.put(queue, *bodies)
    return queue


def test_each_settled_message_frees_one_prefetch_slot(ch):
    queue = filled(ch)
    ch.qos(2)
    ch.consume(queue)
    a, b = ch.deliveries(2)
    ch.assert_quiet(queue)
    ch.ack(a)
    ch.reject(b, requeue=False)
    assert texts(ch.deliveries(2)) == ["c", "d"]
    ch.assert_quiet(queue)


def test_prefetch_is_per_consumer_and_fixed_when_the_consumer_starts(ch):
    first, second = filled(ch), filled(ch)
    ch.qos(1)
    early = ch.consume(first)
    ch.qos(3)
    late = ch.consume(second)
    assert Counter(m.consumer_tag for m in ch.deliveries(4)) == {early: 1, late: 3}
    ch.assert_quiet(first, second)


def test_global_prefetch_is_shared_by_the_channel_and_can_be_raised(ch):
    queues = filled(ch), filled(ch)
    ch.qos(3, shared=True)
    for queue in queues:
        ch.consume(queue)
    ch.deliveries(3)
    ch.assert_quiet(*queues)
    ch.qos(5, shared=True)
    ch.deliveries(2)
    ch.assert_quiet(*queues)


def test_prefetch_limits_neither_get_nor_no_ack_consumers(ch):
    queue = filled(ch)
    ch.qos(1)
    assert texts([ch.get(queue), ch.get(queue)]) == ["a", "b"]
    ch.consume(queue, no_ack=True)
    assert texts(ch.deliveries(4)) == list("cdef")


def test_a_full_global_window_holds_up_a_no_ack_consumer_which_takes_none_of_it(ch):
    first, second = filled(ch, "a"), filled(ch, "bcd")
    ch.qos(1, shared=True)
    ch.consume(first)
    held = ch.delivery()
    ch.consume(second, no_ack=True)
    ch.assert_quiet(first, second)
    ch.ack(held)
    assert texts(ch.deliveries(3)) == list("bcd")


def test_prefetch_for_each_consumer_lifts_the_global_one(ch):
    queue = filled(ch)
    ch.qos(1, shared=True)
    ch.consume(queue)
    ch.delivery()
    ch.qos(2)
    assert texts(ch.deliveries(5)) == list("bcdef")
    ch.consume(ch.queue({"x-queue-type": "quorum"}, durable=True))
