import pytest

from leveret.broker import HistoryEvent

DAY_S = 86400


def test_a_test_can_ask_what_happened_and_bring_it_back(embedded):
    channel = embedded.connect().channel()
    channel.queue({"x-history-age": "1D", "x-message-ttl": 60_000}, name="q", durable=True)
    for number in range(1100):
        channel.publish("", "q", str(number), message_id=str(number), delivery_mode=2)
    embedded.advance(61)
    embedded.restart()

    enqueued, expired = embedded.history(message_id="7")
    assert isinstance(expired, HistoryEvent)
    assert (enqueued.event, expired.event, expired.queue) == ("enqueued", "expired", "q")
    assert expired.time - enqueued.time >= 60_000
    assert len(embedded.history("q")) == 2200
    assert len(embedded.history("q", since=enqueued.time + 30_000)) == 1100
    assert embedded.rewind("q", message_id="7") == 1
    assert [each.headers["x-rewound-id"] for each in embedded.messages("q")] == [enqueued.id]
    embedded.advance(DAY_S + 120)
    assert (embedded.history("q"), embedded.rewind("q")) == ([], 0)


def test_a_queue_with_no_history_is_an_error_and_not_an_empty_list(embedded):
    embedded.connect().channel().queue(name="q")
    for ask in (embedded.history, embedded.rewind):
        with pytest.raises(LookupError, match="x-history-age"):
            ask("q")
