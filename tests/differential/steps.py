"""What a script is made of. A step prints as the call that makes it, to be pasted into a test."""

from typing import NamedTuple

CONNECTION_OF = (0, 0, 1)
"""The connection that each of a script's channels is on."""


class Step(NamedTuple):
    """An AMQP method, or `drain`, which gets all that a queue holds.

    A publish has `body` and `properties` among its fields. In place of a delivery tag, a settlement
    has `held`, which counts round the deliveries that its channel holds.
    """

    channel: int
    method: str
    fields: dict

    def __repr__(self):
        fields = "".join(f", {name}={value!r}" for name, value in self.fields.items())
        return f"step({self.channel}, {self.method!r}{fields})"


def step(channel, method, **fields):
    return Step(channel, method, fields)


# Shorthand, for scripts that are written by hand.


def declare(kind, **arguments):
    named = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
    return step(
        0, "queue.declare", queue="q0", durable=True, arguments={"x-queue-type": kind, **named}
    )


def publish(body, **properties):
    return step(0, "basic.publish", routing_key="q0", body=body, properties=properties)


def consume(tag="c0", **fields):
    return step(0, "basic.consume", queue="q0", consumer_tag=tag, **fields)


def qos(count, **fields):
    return step(0, "basic.qos", prefetch_count=count, **fields)


def settle(method, held=0, **flags):
    return step(0, f"basic.{method}", held=held, **flags)


GET = step(0, "basic.get", queue="q0")
