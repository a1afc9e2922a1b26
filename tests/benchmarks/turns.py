"""Pass messages through a broker with no sockets or threads: turns.py WORKLOAD COUNT [narrow]."""

import struct
import sys
from itertools import cycle

from leveret.broker.engine.operations import admin
from support.sockless import SocklessBroker, publish_frames

_PROPERTIES = {"content_type": "application/json", "message_id": "abcdefgh", "headers": {"a": "b"}}
# name: body size, messages in each read, whether they are acked, whether they are confirmed
WORKLOADS = {
    "small": (16, 1000, False, False),
    "realistic": (1024, 200, True, False),
    "durable": (1024, 200, True, True),
    "round-trip": (256, 1, False, False),
    "topics": (16, 1000, False, False),
    "new-topics": (16, 1000, False, False),
}
_NARROW = r"^(amq\.(default|topic)|shop\..*|q)$"
_ACK = struct.Struct(">BHIHHQBB")
_MOST_MESSAGES = 20_000
_TOPIC_KEYS = {"topics": 100, "new-topics": _MOST_MESSAGES}


def main(name, count, is_narrow):
    size, batch, is_acked, is_durable = WORKLOADS[name]
    broker = SocklessBroker()
    consumer, publisher = broker.connect(), broker.connect()
    consumer.send(1, "queue.declare", queue="q", durable=is_durable)
    consumer.send(1, "basic.consume", queue="q", no_ack=not is_acked)
    if is_durable:
        publisher.send(1, "confirm.select")
    properties = _PROPERTIES | {"delivery_mode": 1 + is_durable} if is_acked else {}
    reads = [publish_frames(1, "q", bytes(size), **properties) * batch]
    if name in _TOPIC_KEYS:
        consumer.send(1, "queue.bind", queue="q", exchange="amq.topic", routing_key="shop.#")
        reads = _topic_reads(_TOPIC_KEYS[name], size, batch)
    if is_narrow:
        _narrow_rights(broker.node)
    acks = b"".join(_ACK.pack(1, 1, 13, 60, 80, tag + 1, 0, 0xCE) for tag in range(_MOST_MESSAGES))
    for done, frames in zip(range(0, count, batch), cycle(reads)):
        publisher.write(frames)
        if is_acked:
            consumer.write(acks[done * _ACK.size : (done + batch) * _ACK.size])
        assert len(consumer.unread) > size * batch
        consumer.unread.clear()


def _topic_reads(keys, size, batch):
    model = publish_frames(1, "shop.guest.order.#####", bytes(size), exchange="amq.topic")
    each = [model.replace(b"#####", b"%05d" % (n % keys)) for n in range(_MOST_MESSAGES)]
    return [b"".join(each[start : start + batch]) for start in range(0, len(each), batch)]


def _narrow_rights(node):
    admin.set_permissions(node, "guest", "/", configure=_NARROW, write=_NARROW, read=_NARROW)
    own = r"^shop\.{username}\."
    admin.set_topic_permissions(node, "guest", "/", "amq.topic", write=own, read=own)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), "narrow" in sys.argv[3:])
