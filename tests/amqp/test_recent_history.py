"""The x-recent-history exchange, over AMQP and HTTP."""

from support.embedded import Embedded
from support.management import Management

LENGTH = 600
"""More than are replayed in one turn."""


def test_a_bind_is_answered_once_the_history_has_been_replayed():
    with Embedded(management=True) as broker:
        api, channel = Management(broker.management_port), broker.connect().channel()
        channel.exchange("x-recent-history", {"x-recent-history-length": LENGTH}, name="news")
        for number in range(LENGTH):
            channel.publish("news", "", str(number))
        channel.sync()
        message = {"routing_key": "", "payload": "last"}
        assert api.post("exchanges/%2F/news/publish", message) == {"routed": False}
        assert api.get("exchanges/%2F/news")["messages_in_history"] == LENGTH

        first, second, third = channel.queue(), channel.queue(), channel.queue()
        channel.bind(first, "news")
        assert channel.count(first) == LENGTH
        channel.bind(second, "amq.fanout")
        channel.link("news", "amq.fanout")
        assert channel.count(second) == LENGTH
        api.post(f"bindings/%2F/e/news/q/{third}", {})
        assert api.post("exchanges/%2F/news/publish", message) == {"routed": True}
        assert channel.drain(third) == [*map(str, range(1, LENGTH)), "last", "last"]
        assert api.get("overview")["message_stats"]["return_unroutable"] == 1


def test_a_mandatory_message_is_returned_and_remembered(embedded):
    ch = embedded.connect().channel()
    exchange = ch.exchange("x-recent-history")
    ch.publish(exchange, "", "m", mandatory=True)
    assert ch.expect("basic.return").text == "m"
    assert ch.drain(ch.bound_queue(exchange)) == ["m"]
