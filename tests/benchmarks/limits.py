"""Ordinary features, used so widely that they could hurt other clients or fill memory or disk."""

import os
import random
import time

from benchmarks.bench import cpu_seconds
from benchmarks.figures import Figure
from benchmarks.heavy_client import publish_frames
from benchmarks.siege import besieged

TO_FANOUT = {"x-dead-letter-exchange": "amq.fanout"}


def names(count):
    return [f"q{number}" for number in range(count)]


def fill(siege, key, count, size, exchange="", **properties):
    client, frames = siege.client(), publish_frames(exchange, key, bytes(size), **properties)
    for start in range(0, count, 1000):
        client.write(frames * min(1000, count - start))
    client.sync()


def commit(client):
    client.send("tx.commit")
    assert client.sync(), client.refusal or "the commit took too long"


def wide_transaction(bench):
    with besieged(bench, 90) as siege:
        with siege.phase("commit"):
            siege.declare(names(200), exchange="amq.fanout")
            client = siege.client()
            client.send("tx.select")
            client.write(publish_frames("amq.fanout", "", bytes(16), delivery_mode=2) * 100_000)
            commit(client)
        yield from siege.figures("100,000 to 200 queues, in a transaction")


def rejecting_transaction(bench):
    with besieged(bench) as siege:
        with siege.phase("commit"):
            siege.declare(["dead"], exchange="amq.fanout")
            siege.declare(["work"], TO_FANOUT)
            fill(siege, "work", 3000, 100_000, delivery_mode=2)
            client = siege.client()
            client.send("tx.select")
            client.send("basic.consume", queue="work")
            assert client.wait(lambda: client.deliveries == 3000)
            client.send("basic.nack", delivery_tag=0, multiple=True, requeue=False)
            commit(client)
        yield from siege.figures("300 MB rejected in a transaction")


def open_transactions(bench):
    with besieged(bench) as siege:
        with siege.phase("fill them"):
            siege.declare(["work"])
            clients = [siege.client() for _ in range(8)]
            for client in clients:
                client.send("tx.select")
                client.write(publish_frames("", "work", bytes(100_000), delivery_mode=2) * 1000)
        with siege.phase("commit"):
            for client in clients:
                commit(client)
        yield from siege.figures("eight open transactions of 100 MB")


def wide_dead_letters(bench):
    with besieged(bench, 60) as siege:
        with siege.phase("dead-letter"):
            siege.declare(names(200), exchange="amq.fanout")
            siege.declare(["work"], TO_FANOUT | {"x-message-ttl": 1000})
            fill(siege, "work", 50_000, 16, delivery_mode=2)
            assert siege.client().wait(
                lambda: siege.api.get("queues/siege/q0")["messages"] == 50_000
            )
        yield from siege.figures("50,000 dead letters to 200 queues")


def widest_fanout(bench):
    """About as many queues as the limit has room for, with a page in each for every message."""
    with besieged(bench, 60) as siege:
        with siege.phase("declare"):
            siege.declare(names(35_000), exchange="amq.fanout")
            siege.declare(["work"], TO_FANOUT | {"x-message-ttl": 0})
        with siege.phase("publish"):
            fill(siege, "", 4, 1000, "amq.fanout", delivery_mode=2)
        with siege.phase("dead-letter"):
            fill(siege, "work", 4, 1000, delivery_mode=2)
            last = "queues/siege/q34999"
            assert siege.client().wait(lambda: siege.api.get(last)["messages"] == 8)
        yield from siege.figures("publishes and dead letters to 35,000 queues")


def wild_topics(bench):
    def pattern(number):
        return {"routing_key": ".".join("*#"[number >> bit & 1] for bit in range(10))}

    with besieged(bench) as siege:
        with siege.phase("route"):
            siege.declare(["work"] * 1000, exchange="amq.topic", binding=pattern)
            keys = (".".join([str(number)] * 10) for number in range(1000))
            client = siege.client()
            client.write(b"".join(publish_frames("amq.topic", key, b"") for key in keys))
            assert client.sync()
        yield from siege.figures("1,000 wild bindings that all match")


def deduplication_keys(bench):
    with besieged(bench, 60) as siege:
        with siege.phase("publish"):
            siege.declare(names(10), {"x-message-deduplication": True}, "amq.fanout")
            reader, client = siege.client(), siege.client()
            reader.send_all("basic.consume", ({"queue": q, "no_ack": True} for q in names(10)))
            frames = publish_frames("amq.fanout", "", b"", message_id="@" * 8, delivery_mode=2)
            client.write(b"".join(frames.replace(b"@" * 8, b"%08d" % n) for n in range(100_000)))
            assert client.sync()
        yield from siege.figures("a million de-duplication keys")
        yield Figure("  mem_used, of real growth", siege.counted_share(), "", 0.75, 1.25)


def definitions(bench):
    with besieged(bench) as siege:
        with siege.phase("declare"):
            siege.declare(
                names(20_000), exchange="amq.topic", binding=lambda n: {"routing_key": f"a.{n}.#"}
            )
        yield from siege.figures("20,000 bound queues")
        yield Figure("  mem_used, of real growth", siege.counted_share(), "", 0.75, 1.25)


def deletions(bench):
    with besieged(bench) as siege:
        for kind, fields in (("queue", {"queue": "work"}), ("exchange", {"exchange": "keys"})):
            with siege.phase("bind"):
                client = siege.client()
                client.send(
                    "exchange.declare", exchange="keys", exchange_type="topic", durable=True
                )
                client.sync()
                siege.declare(["work"] * 80_000, None, "keys", lambda n: {"routing_key": str(n)})
            with siege.phase(f"delete the {kind}"):
                client.send(f"{kind}.delete", **fields)
                assert client.sync(), client.refusal
        yield from siege.figures("80,000 bindings of one queue")


def unacknowledged(bench):
    with besieged(bench) as siege:
        with siege.phase("deliver"):
            siege.declare(["work"])
            fill(siege, "work", 3_000_000, 16)
            siege.client().send("basic.consume", queue="work")
        yield Figure("  mem_used, of real growth", siege.counted_share(), "", 0.75, 1.25)
        with siege.phase("requeue"):
            siege.clients[-1].drop()
        yield from siege.figures("a consumer that never acks 3 million")


def overlapping_queues(bench):
    rng = random.Random(0)
    with besieged(bench, 60) as siege:
        with siege.phase("publish"):
            client = siege.client()
            siege.declare(names(200))
            pairs = [(key, name) for key in range(64) for name in rng.sample(names(200), 100)]
            fields = {"exchange": "amq.direct", "nowait": True}
            client.send_all(
                "queue.bind", (fields | {"routing_key": str(k), "queue": q} for k, q in pairs)
            )
            for _ in range(40_000):
                key = str(rng.randrange(64))
                client.write(publish_frames("amq.direct", key, os.urandom(1000), delivery_mode=2))
            assert client.sync()
        yield from siege.figures("40 MB to halves of 200 queues")
        yield Figure("  on disk, with the log", siege.disk_mb(), "MB", at_most=120)


def refused_delays(bench):
    with besieged(bench) as siege:
        with siege.phase("publish"):
            fields = {
                "exchange_type": "x-delayed-message",
                "arguments": {"x-delayed-type": "fanout"},
            }
            client = siege.client()
            client.send("exchange.declare", exchange="later", durable=True, **fields)
            client.sync()
            siege.declare(["full"], {"x-max-length": 0, "x-overflow": "reject-publish"}, "later")
            fill(siege, "", 200, 100_000, "later", headers={"x-delay": 10})
            time.sleep(3)
        before = siege.io_bytes("wchar")
        time.sleep(3)
        rate = (siege.io_bytes("wchar") - before) / 3000
        yield Figure("delayed messages wait for a full queue: written", rate, "kB/s", at_most=100)


def many_backlogs(bench):
    costs = {}
    for count in (100, 1000):
        with besieged(bench, 60) as siege, siege.phase("drain"):
            siege.declare(names(count))
            for name in names(count):
                siege.clients[0].write(publish_frames("", name, bytes(200)) * (1_000_000 // count))
            siege.clients[0].sync()
            siege.await_idle()
            before = cpu_seconds(siege.daemon), siege.io_bytes("rchar")
            client = siege.client("ack")
            client.sync(prefetch=1)
            client.send_all("basic.consume", ({"queue": name} for name in names(count)))
            client.wait(lambda client=client: client.deliveries >= 500_000)
            cpu_us = (cpu_seconds(siege.daemon) - before[0]) * 1e6 / client.deliveries
            costs[count] = cpu_us, (siege.io_bytes("rchar") - before[1]) / client.deliveries
            client.drop()
    for index, (what, unit) in enumerate([("CPU", "us"), ("bytes read", "B")]):
        details = {f"{unit} at {count}": cost[index] for count, cost in costs.items()}
        ratio = costs[1000][index] / costs[100][index]
        yield Figure(
            f"prefetch 1 on 1,000 backlogs, over 100: {what}", ratio, "x", None, 4, details
        )


def largest_messages(bench):
    with besieged(bench) as siege:
        with siege.phase("publish"):
            siege.declare(names(2), exchange="amq.fanout")
            fill(siege, "", 3, 128 * 2**20, "amq.fanout", delivery_mode=2)
        with siege.phase("consume"):
            client = siege.client("ack")
            client.send_all("basic.consume", ({"queue": name} for name in names(2)))
            assert client.wait(lambda: client.deliveries == 6)
        yield from siege.figures("messages of 128 MiB")


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        wide_transaction,
        rejecting_transaction,
        open_transactions,
        wide_dead_letters,
        widest_fanout,
        wild_topics,
        deduplication_keys,
        definitions,
        deletions,
        unacknowledged,
        overlapping_queues,
        refused_delays,
        many_backlogs,
        largest_messages,
    )
}
