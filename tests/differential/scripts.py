"""Random scripts.

Each seed picks a few queue types, arguments and kinds of step, and uses only those. That reaches
deeper states than a little of everything would. No script depends on how much time passes: a TTL
is zero, or longer than a run.
"""

import random

from differential.steps import CONNECTION_OF, step
from support.amqp_wire import Field

LONG_MS = 600_000
QUEUES = ("q0", "q1", "q2")
EXCHANGES = ("x0", "x1", "x2")
EXCHANGE_TYPES = ("direct", "fanout", "topic", "headers")
KEYS = ("a", "b", "a.b", "a.b.c", "", ".", "a.", "a..c", "*", "#")
PATTERNS = (*KEYS, "a.*", "*.b", "a.#", "#.c", "#.#", "*.*", "#.b.#", "*.#", "a*")

QUEUE_ARGUMENTS = {
    "x-message-ttl": (0, LONG_MS),
    "x-expires": (LONG_MS,),
    "x-max-length": (0, 1, 2, 3),
    "x-max-length-bytes": (0, 5, 12),
    "x-overflow": ("drop-head", "reject-publish", "reject-publish-dlx"),
    "x-dead-letter-exchange": ("", "", "x0", "x1", "amq.fanout"),
    "x-dead-letter-routing-key": (*QUEUES, "a"),
    "x-dead-letter-strategy": ("at-most-once", "at-least-once"),
    "x-delivery-limit": (0, 1, 2, -1),
    "x-max-priority": (0, 1, 3, 255),
    "x-single-active-consumer": (True, True, False),
    "x-consumer-timeout": (LONG_MS,),
    "x-queue-mode": ("default", "lazy"),
    "x-queue-version": (1, 2),
    "x-queue-leader-locator": ("client-local", "balanced", "random", "least-leaders"),
    "x-queue-master-locator": ("client-local", "min-masters"),
    "x-quorum-initial-group-size": (1, 3),
    "x-quorum-target-group-size": (3,),
    "x-max-in-memory-length": (0, 10),
    "x-max-in-memory-bytes": (0, 10),
    "x-max-age": ("1D", "1h", "01Y", "0s", "5x"),
    "x-stream-max-segment-size-bytes": (1_000_000,),
    "x-stream-filter-size-bytes": (16, 255),
    "x-initial-cluster-size": (1, 3),
    "x-unknown": (1,),
}
_SHARED = (*list(QUEUE_ARGUMENTS)[:7], "x-single-active-consumer")
USUAL_ARGUMENTS = {
    "classic": (*_SHARED, "x-max-priority"),
    "quorum": (*_SHARED, "x-delivery-limit", "x-dead-letter-strategy"),
    "stream": (),
}
BRIEF = (256, *(Field(tag, 2) for tag in "bBsuil"))
"""As milliseconds, these would run out during a run."""
ODD_VALUES = (
    *(-1, 0, *BRIEF, Field("l", 2**32), Field("l", 2**62)),
    *(1.0, Field("f", 1.0), Field("D", (0, 1)), Field("T", 1)),
    *("", "1", "undefined", "é" * 128, b"q0", True, None, [], ["a"], {}),
)
HEADER_VALUES = ("v", "w", 1, Field("l", 1), 1.0, True, None, b"v", ["v"], {"k": 1}, Field("T", 1))
PROPERTIES = {
    "delivery_mode": (0, 1, 2, 2, 3),
    "priority": (0, 1, 2, 4, 5, 200),
    "expiration": ("0", str(LONG_MS)),
    "content_type": ("text/plain", ""),
    "content_encoding": ("gzip",),
    "correlation_id": ("c", "", b"\xff"),
    "message_id": ("m", "é"),
    "reply_to": ("q0",),
    "timestamp": (0, 1_700_000_000),
    "message_type": ("t",),
    "app_id": ("app",),
    "user_id": ("guest",),
    "cluster_id": ("cluster",),
}
ODD_PROPERTIES = {
    "expiration": ("", "-1", "-0", "1.5", "+600000", "0600000", " 1", "1e3", "9" * 12, "9" * 30),
    "user_id": ("nobody", ""),
    "reply_to": ("amq.rabbitmq.reply-to",),
}
ODD_HEADERS = ("CC", "BCC", "x-death", "x-delivery-count", "x-first-death-queue", "x-stream-offset")
ODD_NAMES = ("", "amq.q", "amq.direct", "missing", "é/ %", "q\n0", "x0\r", "amq.rabbitmq.reply-to")


def script_for(seed, length=40):
    return Author(seed).write(length)


class Author:
    """It remembers what it has declared, so that most steps make sense, but not how that went."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.types = self.pick([["classic"], ["quorum"], ["classic", "quorum"], [*USUAL_ARGUMENTS]])
        self.oddness = self.pick([0, 0, 0.03, 0.1, 0.5])
        self.sharing = self.pick([0, 0, 0.5]) if "classic" in self.types else 0.02
        self.arguments = self.some(QUEUE_ARGUMENTS, 0.45)
        self.properties = self.some(PROPERTIES, 0.3)
        self.queues = QUEUES[: self.pick([1, 2, 2, 3])]
        self.exchanges = EXCHANGES[: self.pick([0, 1, 3])]
        self.channels = range(self.pick([1, 2, len(CONNECTION_OF)]))
        self.declared = {}
        self.bindings = []
        self.consumers = []
        self.count = 0

    def write(self, length):
        weights = {self.publish: 10, self.get: 2, self.consume: 2, self.settle: 6}
        optional = {
            self.declare_queue: 1 + 20 * self.oddness,
            self.declare_exchange: 1 + 6 * self.oddness,
            self.bind: 4,
            self.unbind: 1,
            self.delete: 1,
            self.purge: 0.5,
            self.cancel: 1,
            self.qos: 1,
            self.recover: 0.5,
            self.transact: 2,
            self.close: 1,
        }
        weights |= {kind: optional[kind] for kind in self.some(optional, 0.5)}
        script = [self.declare_exchange(name) for name in self.exchanges]
        script += [self.declare_queue(name) for name in self.queues]
        script += [self.bind() for _ in self.exchanges * 2]
        script += [step(each, "confirm.select") for each in self.some(self.channels, 0.5)]
        script += [self.qos(each) for each in self.some(self.channels, 0.7)]
        script += [
            kind() for kind in self.random.choices([*weights], [*weights.values()], k=length)
        ]
        script += [step(each, "channel.close") for each in self.channels]
        return script + [step(0, "drain", queue=name) for name in self.queues]

    def pick(self, choices):
        return self.random.choice(list(choices))

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, choices, probability):
        return [each for each in choices if self.chance(probability)]

    def flags(self, **probabilities):
        return {name: True for name, chance in probabilities.items() if self.chance(chance)}

    def is_odd(self):
        return self.chance(self.oddness)

    def on_any_channel(self, method, **fields):
        return step(
            self.pick(self.channels), method, **{k: v for k, v in fields.items() if v != {}}
        )

    def name(self, usual):
        return self.pick(ODD_NAMES if self.chance(self.oddness / 4) else usual)

    def exchange(self):
        return self.name(self.exchanges or ["amq.fanout", "amq.topic", "amq.match"])

    def declare_queue(self, name=None):
        name = name or self.name(self.queues)
        if self.chance(0.1) and name in self.declared:
            return self.on_any_channel("queue.declare", queue=name, passive=True)
        fields = self.declared.get(name) if self.chance(0.7) else None
        fields = self.declared[name] = fields or self.new_queue()
        if self.is_odd():
            key = self.pick([*QUEUE_ARGUMENTS, "x-queue-type"])
            values = QUEUE_ARGUMENTS.get(key, USUAL_ARGUMENTS) if self.chance(0.5) else ODD_VALUES
            value = self.pick(values)
            if key in ("x-message-ttl", "x-expires", "x-consumer-timeout") and value in BRIEF:
                value = Field("i", LONG_MS)
            fields = fields | {"arguments": fields["arguments"] | {key: value}}
        elif self.is_odd():
            flag = self.pick(["durable", "exclusive", "auto_delete"])
            fields = fields | {flag: not fields.get(flag)}
        return self.on_any_channel("queue.declare", queue=name, **fields)

    def new_queue(self):
        kind = self.pick(self.types)
        keys = [key for key in self.some(self.arguments, 0.6) if key in USUAL_ARGUMENTS[kind]]
        if "x-dead-letter-routing-key" in keys:
            keys.append("x-dead-letter-exchange")
        arguments = {key: self.pick(QUEUE_ARGUMENTS[key]) for key in keys}
        if arguments.get("x-dead-letter-strategy") == "at-least-once":
            arguments["x-overflow"] = "reject-publish"
        if kind != "classic":
            return {"durable": True, "arguments": {"x-queue-type": kind, **arguments}}
        return self.flags(durable=0.5, exclusive=0.1, auto_delete=0.15) | {"arguments": arguments}

    def declare_exchange(self, name=None):
        name = name or self.name(self.exchanges or EXCHANGES)
        fields = self.declared.get(("exchange", name)) if self.chance(0.7) else None
        if fields is None:
            fields = self.declared["exchange", name] = {"exchange_type": self.pick(EXCHANGE_TYPES)}
            fields |= self.flags(durable=0.5, auto_delete=0.2, internal=0.05)
            if self.chance(0.3):
                fields["arguments"] = {"alternate-exchange": self.pick([*EXCHANGES, ""])}
        if self.is_odd():
            key = self.pick(["alternate-exchange", "x-unknown"])
            odd = {"arguments": {key: self.pick(ODD_VALUES)}}, {"passive": True}
            fields = fields | self.pick([*odd, {"exchange_type": self.pick(["", "Direct"])}])
        return self.on_any_channel("exchange.declare", exchange=name, **fields)

    def bind(self):
        source, fields = self.exchange(), {"routing_key": self.pick(PATTERNS)}
        kind = self.declared.get(("exchange", source), {}).get("exchange_type")
        if kind == "headers" or source == "amq.match" or self.is_odd():
            fields["arguments"] = self.headers()
            if self.chance(0.6):
                modes = ODD_VALUES if self.is_odd() else ["all", "any", "all-with-x", "any-with-x"]
                fields["arguments"]["x-match"] = self.pick(modes)
        if self.chance(0.25):
            binding = "exchange", fields | {"source": source, "destination": self.exchange()}
        else:
            binding = "queue", fields | {"exchange": source, "queue": self.name(self.queues)}
        self.bindings.append(binding)
        return self.on_any_channel(f"{binding[0]}.bind", **binding[1])

    def unbind(self):
        if not self.bindings or self.is_odd():
            self.bind()  # To unbind what was never bound.
        kind, fields = self.pick(self.bindings)
        return self.on_any_channel(f"{kind}.unbind", **fields)

    def delete(self):
        if self.chance(0.4):
            flags = self.flags(if_unused=0.4, nowait=0.1)
            return self.on_any_channel("exchange.delete", exchange=self.exchange(), **flags)
        flags = self.flags(if_unused=0.2, if_empty=0.2, nowait=0.1)
        return self.on_any_channel("queue.delete", queue=self.name(self.queues), **flags)

    def purge(self):
        return self.on_any_channel("queue.purge", queue=self.name(self.queues))

    def headers(self):
        return {name: self.pick(HEADER_VALUES) for name in self.some(["h", "g", "x-h"], 0.5)}

    def publish(self):
        self.count += 1
        chosen = {key: self.pick(PROPERTIES[key]) for key in self.some(self.properties, 0.5)}
        fields = {"routing_key": self.name(self.queues)}
        if self.bindings and self.chance(0.6):
            fields = {"exchange": self.exchange(), "routing_key": self.pick(KEYS)}
            chosen["headers"] = self.headers()
        if "stream" in self.types and self.chance(0.3):
            chosen.setdefault("headers", {})["x-stream-filter-value"] = self.pick(["red", "blue"])
        if self.chance(0.08):
            keys = self.some([*self.queues, "a", "a.b", 1], 0.4)
            chosen.setdefault("headers", {})[self.pick(["CC", "BCC"])] = keys
        if self.chance(self.oddness / 4):
            chosen["headers"] = {self.pick(ODD_HEADERS): self.pick(ODD_VALUES)}
        elif self.chance(self.oddness / 4):
            key = self.pick(ODD_PROPERTIES)
            chosen[key] = self.pick(ODD_PROPERTIES[key])
        if self.types == ["quorum"] and self.chance(0.9):
            chosen.pop("priority", None)  # The comparison would skip the step.
        fields |= {"body": f"m{self.count}" + "." * self.pick([0, 0, 4]), "properties": chosen}
        return self.on_any_channel("basic.publish", **fields, **self.flags(mandatory=0.3))

    def get(self):
        flags = self.flags(no_ack=0.2)
        return self.on_any_channel("basic.get", queue=self.name(self.queues), **flags)

    def consume(self):
        queue, arguments = self.name(self.queues), {}
        if self.declared.get(queue, {}).get("arguments", {}).get("x-queue-type") == "stream":
            arguments = {"x-stream-offset": self.pick(["first", "first", "next", 0, -1, "1h"])}
            if self.chance(0.2):
                arguments["x-stream-filter"] = self.pick(["red", ["red", "blue"]])
                arguments["x-stream-match-unfiltered"] = self.chance(0.5)
        elif self.chance(0.3):
            arguments = {"x-priority": self.pick([-1, 0, 1, 5])}
        if self.is_odd():
            key = self.pick(["x-priority", "x-stream-offset", "x-cancel-on-ha-failover"])
            arguments[key] = self.pick(ODD_VALUES)
        reuses_tag = self.consumers and self.chance(self.oddness / 4)
        tag = self.pick(self.consumers)[1] if reuses_tag else f"c{len(self.consumers)}"
        flags = self.flags(no_ack=0.15, exclusive=0.07, nowait=0.1)
        fields = {"queue": queue, "consumer_tag": tag, "arguments": arguments, **flags}
        consume = self.on_any_channel("basic.consume", **fields)
        self.consumers.append((consume.channel, tag))
        return consume

    def cancel(self):
        channel, tag = self.pick(self.consumers or [(0, "missing")])
        return step(channel, "basic.cancel", consumer_tag=tag, **self.flags(nowait=0.1))

    def settle(self):
        method, flags = self.pick(
            [
                ("basic.ack", self.flags(multiple=0.3)),
                ("basic.nack", self.flags(multiple=0.3, requeue=0.5)),
                ("basic.reject", self.flags(requeue=0.5)),
            ]
        )
        if self.chance(self.oddness / 4):
            return self.on_any_channel(method, delivery_tag=self.pick([0, 9999]), **flags)
        return self.on_any_channel(method, held=self.pick([0, 0, 1, 2, -1]), **flags)

    def qos(self, channel=None):
        fields = {"prefetch_count": self.pick([0, 1, 1, 2, 3]), **self.flags(global_=self.sharing)}
        return step(self.pick(self.channels) if channel is None else channel, "basic.qos", **fields)

    def recover(self):
        return self.on_any_channel("basic.recover", requeue=not self.is_odd())

    def transact(self):
        method = self.pick(["tx.select", "tx.select", "tx.commit", "tx.commit", "tx.rollback"])
        return step(self.channels[-1], method)

    def close(self):
        return self.on_any_channel(self.pick(["channel.close", "connection.close"]))
