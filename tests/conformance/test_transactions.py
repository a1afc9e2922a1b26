from support.amqp_client import unique


def test_publishes_appear_on_commit_and_vanish_on_rollback(ch, tx):
    queue = ch.queue()
    tx.put(queue, "rolled back")
    tx.call("tx.rollback")
    tx.put(queue, *"ab")
    assert tx.get(queue) is None
    tx.call("tx.commit")
    tx.put(queue, "never committed")
    tx.close()
    assert ch.drain(queue) == ["a", "b"]


def test_rolled_back_ack_leaves_the_message_unacknowledged_not_requeued(ch, tx):
    queue = ch.queue()
    ch.put(queue, *"ab")
    a, b = tx.get(queue), tx.get(queue)
    tx.ack(b, multiple=True)
    tx.call("tx.rollback")
    assert tx.get(queue) is None
    tx.ack(a)
    tx.call("tx.commit")
    tx.close()
    assert ch.take(queue, 1)[0].text == "b"


def test_reject_takes_effect_on_commit(ch, tx):
    queue = ch.queue()
    ch.put(queue, "m")
    tx.reject(tx.get(queue), requeue=True)
    assert tx.get(queue) is None
    tx.call("tx.commit")
    assert ch.fetch(queue).redelivered


def test_mandatory_return_waits_for_the_commit(tx):
    tx.put(unique(), "m", mandatory=True)
    tx.assert_quiet()
    tx.call("tx.commit")
    assert tx.expect("basic.return").reply_code == 312


def test_commit_or_rollback_without_select_is_406(conn):
    for method in ("tx.commit", "tx.rollback"):
        channel = conn.channel()
        with channel.fails(406):
            channel.call(method)


def test_transactions_and_confirms_exclude_each_other(ch, tx):
    with ch.fails(406):
        ch.call("tx.select")
    with tx.fails(406):
        tx.call("confirm.select")


def test_messages_of_an_uncommitted_ack_go_back_in_order(ch, tx):
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 0}
    queue, dead = ch.queue_with_dlq(arguments, durable=True)
    ch.put(queue, "a", "b")
    tx.consume(queue)
    tx.ack(tx.deliveries(2)[0])
    tx.close()
    assert [message.text for message in ch.take(dead, 2)] == ["a", "b"]
