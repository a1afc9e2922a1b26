"""Messages in each of the states in which they can wait."""

HOUR_MS = 3_600_000


def mixed_queue(channel, name="q"):
    """It has 1 ready, 2 unacknowledged, 3 that wait for a retry, and 4 dead letters with nowhere to
    go. The channel must wait for confirms.
    """
    arguments = {
        "x-queue-type": "quorum",
        "x-retry-delay": HOUR_MS,
        "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "absent",
        "x-dead-letter-strategy": "at-least-once",
    }
    channel.queue(arguments, name=name, durable=True)
    channel.put(name, *"0123456789")
    taken = [channel.fetch(name) for _ in range(9)]
    for index, message in enumerate(taken[2:]):
        channel.reject(message, requeue=index < 3)
    channel.sync()
    return name


def delaying_exchange(channel, name, count, **flags):
    channel.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, name=name, **flags)
    for _ in range(count):
        channel.publish(name, "", "later", headers={"x-delay": HOUR_MS})
    return name
