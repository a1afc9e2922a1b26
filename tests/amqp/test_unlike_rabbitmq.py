"""What RabbitMQ 3 did and 4.2 does not, so that it has no place among the conformance tests."""

from support import amqp_wire as wire


def test_headers_keep_their_order(ch):
    queue, headers = ch.queue(), {"z": 1, "k": 2, "a": 3}
    ch.put(queue, "m", headers=headers)
    assert ch.get(queue).raw_properties == wire.encode_properties(headers=headers)


def test_dead_letter_routing_key_removes_the_cc_header(ch):
    queue, dlq = ch.queue_with_dlq({"x-dead-letter-routing-key": "own"})
    ch.put(queue, "m", headers={"CC": ["copy"]})
    ch.reject(ch.get(queue), requeue=False)
    assert "CC" not in ch.fetch(dlq).headers


def test_redeclare_of_a_classic_queue_may_add_a_leader_locator(ch):
    queue = ch.queue()
    assert ch.queue({"x-queue-leader-locator": "balanced"}, name=queue) == queue


def test_wrong_protocol_header_is_answered_with_that_of_0_9_1(daemon):
    conn = daemon.dial()
    conn.write(b"GET / HT")
    assert conn.read_until_eof() == wire.PROTOCOL_HEADER
