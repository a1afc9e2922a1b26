"""Delays, retries, de-duplication and streams."""

from simulation.client import MAIN, READER
from simulation.model import DEAD_LETTERS, DELAYED, DUE, UNSURE, Atomic, Kind
from simulation.scenarios.consuming import requeue
from simulation.scenarios.publishing import publish
from simulation.scenarios.topology import declare, declare_one_of, delete_queue
from simulation.stream_model import RETAINED_BYTES, STREAM, Entry

ONCE = Kind({"x-message-deduplication": True})
RETRYING = (
    Kind({"x-retry-delay": 30, "x-max-priority": 1}),
    Kind({"x-retry-delay": 20_000, "x-queue-type": "quorum"}),
    Kind({"x-retry-delay": 400, "x-delivery-limit": 2} | DEAD_LETTERS),
)


def set_up(client):
    """The delayed exchange, its queue and the stream, which no step deletes."""
    model = client.model
    declare(client, DUE, Kind({"x-queue-type": "quorum"}))
    client.define(
        model.definitions | {("exchange", DELAYED)},
        "exchange.declare",
        exchange=DELAYED,
        exchange_type="x-delayed-message",
        durable=True,
        arguments={"x-delayed-type": "fanout"},
    )
    binding = "binding", DELAYED, DUE
    client.define(model.definitions | {binding}, "queue.bind", exchange=DELAYED, queue=DUE)
    arguments = {"x-queue-type": "stream", "x-max-length-bytes": RETAINED_BYTES}
    fields = {"queue": STREAM, "durable": True, "arguments": arguments}
    client.define(model.definitions | {("queue", STREAM)}, "queue.declare", **fields)


def tear_down(client):
    """Delete what keeps messages or keys however much is consumed."""
    model = client.model
    if model.stream.next_offset is not None:
        toggle_reader(client)
    client.define(model.definitions - {("queue", STREAM)}, "queue.delete", queue=STREAM)
    model.stream.entries.clear()
    for name in [name for name, kind in model.queues.items() if kind == ONCE]:
        delete_queue(client, name)


def _retrying_queue(client):
    names = [name for name, kind in client.model.queues.items() if kind.retry_ms]
    return client.random.choice(names) if names else declare_one_of(client, RETRYING)


def fail_transient(client):
    """A restart gives its sequence number to another message, which must start afresh."""
    queue = _retrying_queue(client)
    client.publish(MAIN, "", queue, delivery_mode=1, priority=3)
    for _ in range(len(client.model.copies_of(queue))):
        client.get(MAIN, queue, no_ack=False)
    while client.held[MAIN]:
        requeue(client)
    client.catch_up()


def fail_and_retry(client):
    queue = _retrying_queue(client)
    publish(client, MAIN, ("", queue))
    client.get(MAIN, queue, no_ack=False)
    while client.held[MAIN] and client.random.random() < 0.9:
        requeue(client)


def publish_delayed(client):
    for _ in range(client.random.choice([1, 5])):
        delay_ms = client.random.randint(1, client.random.choice([30, 3000, 100_000]))
        (copy,) = publish(client, MAIN, (DELAYED, ""), headers={"x-delay": delay_ms})
        copy.places.add(DELAYED)
        copy.not_before_ms = client.machine.now_ms + delay_ms


def _deduplicating_queue(client):
    names = [name for name, kind in client.model.queues.items() if kind == ONCE]
    return names[0] if names else declare_one_of(client, [ONCE])


def publish_with_header(client):
    """Such a key is in use exactly as long as its message is in the queue."""
    model, queue = client.model, _deduplicating_queue(client)
    if model.queues[queue] != ONCE or client.consumers.get(queue):
        return
    for key in client.random.choices("pqr", k=3):
        headers = {"x-deduplication-header": key}
        properties = {"headers": headers, "delivery_mode": 2, "priority": 0}
        held = [c for c in model.copies_of(queue) if c.header_key == key and not c.consumed]
        if not held:
            (copy,) = client.publish(MAIN, "", queue, **properties)
            copy.header_key = key
        elif not any(copy.may_leave or copy.released for copy in held):
            client.send_message(MAIN, "", queue, b"0:repeat", held, properties)
            client.machine.seen["repeated header"] += 1
            if any(each.copy in held for each in client.held[MAIN]):
                client.catch_up()  # Or under an alarm, the first's ack could overtake the repeat.


def publish_keyed(client):
    """A repeat gets no copy, so the model does not know it if it turns up."""
    model, queue = client.model, _deduplicating_queue(client)
    if model.queues[queue] != ONCE:
        return
    window = model.windows[queue]
    for key in client.random.choices("stuvwxyz", k=3):
        properties = {"message_id": key, "delivery_mode": 2, "priority": 0}
        if key not in window:
            (window[key],) = client.publish(MAIN, "", queue, **properties)
            model.atomics.append(Atomic([window[key]]))
        elif window[key] is not UNSURE:
            client.send_message(MAIN, "", queue, b"0:repeat", [window[key]], properties)
            client.machine.seen["repeat"] += 1


def append_to_stream(client):
    for _ in range(client.random.choice([1, 6])):
        entry = Entry(client.random.randbytes(client.random.choice([8, 60, 400])))
        client.model.stream.entries.append(entry)
        client.send_message(MAIN, "", STREAM, entry.body, [entry], {})
    if client.model.stream.next_offset is None:
        toggle_reader(client)


def toggle_reader(client):
    stream = client.model.stream
    client.catch_up()
    if stream.next_offset is None:
        stream.next_offset = client.random.randint(0, len(stream.entries))
        arguments = {"x-stream-offset": stream.next_offset}
        client.call("basic.qos", READER, prefetch_count=10_000)
        client.call("basic.consume", READER, queue=STREAM, consumer_tag=STREAM, arguments=arguments)
    else:
        client.machine.run_until(lambda: stream.next_offset == len(stream.entries))
        client.call("basic.cancel", READER, consumer_tag=STREAM)
        client.send(READER, "basic.ack", delivery_tag=0, multiple=True)
        stream.next_offset = None


STEPS = {
    fail_and_retry: 4,
    publish_delayed: 4,
    publish_keyed: 3,
    publish_with_header: 3,
    append_to_stream: 4,
    toggle_reader: 1,
}
