"""Seeded crossings of features with widths. STRESS_SEEDS=first:end chooses the seeds."""

import os
import threading
from dataclasses import asdict, dataclass
from functools import partial
from random import Random

import click

from benchmarks.heavy_client import HABITS, publish_frames
from benchmarks.siege import besieged

SEEDS = range(*map(int, os.environ.get("STRESS_SEEDS", "0:24").split(":")))

_PHASE_S = 6
_MOST_BYTES = 400_000_000
_MOST_ENQUEUES = 3_000_000
_WIDTHS = (1, 10, 200, 1000, 10_000)
_SIZES = (16, 16, 1000, 1000, 100_000, 4 * 2**20, 128 * 2**20)
_DEAD = {"x-dead-letter-exchange": "dead"}
_QUEUES = {
    "plain": {},
    "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 2} | _DEAD,
    "stream": {"x-queue-type": "stream"},
    "priorities": {"x-max-priority": 10},
    "retries": {"x-retry-delay": 60_000} | _DEAD,
    "expiring": {"x-message-ttl": 500} | _DEAD,
    "overflowing": {"x-max-length": 5} | _DEAD,
    "refusing": {"x-max-length": 100, "x-overflow": "reject-publish"},
    "de-duplicating": {"x-message-deduplication": True},
    "single-active": {"x-single-active-consumer": True},
}
# name: type, arguments, and the fields of each queue's binding
_EXCHANGES = {
    "direct": ("direct", {}, lambda n: {"routing_key": f"a.{n % 7}.b"}),
    "fanout": ("fanout", {}, lambda n: {}),
    "topic": (
        "topic",
        {},
        lambda n: {"routing_key": ".".join("*##"[n // 3**i % 3] for i in range(3))},
    ),
    "headers": ("headers", {}, lambda n: {"arguments": {"x-match": "any", "h": n % 7, "i": n}}),
    "hash": ("x-consistent-hash", {"hash-property": "message_id"}, lambda n: {"routing_key": "1"}),
    "delayed": ("x-delayed-message", {"x-delayed-type": "fanout"}, lambda n: {}),
}
_ENDINGS = ("policy", "purge", "delete queues", "delete exchange", "delete vhost", "disconnect")


@dataclass
class Scene:
    queues: int
    kind: str
    exchange: str
    dead_queues: int
    size: int
    mode: str
    publishers: int
    consumers: int
    readers: int
    habit: str
    prefetch: int
    ending: str

    @classmethod
    def of(cls, seed):
        choices = (
            *(_WIDTHS, list(_QUEUES), list(_EXCHANGES), _WIDTHS[:4], _SIZES),
            *(("plain", "confirm", "tx"), (1, 8, 100), (0, *_WIDTHS), (1, 100), HABITS),
            *((0, 1, 100), _ENDINGS),
        )
        return cls(*map(Random(seed).choice, choices))


def _declare(siege, scene, names):
    kind, arguments, binding = _EXCHANGES[scene.exchange]
    client = siege.client()
    client.send(
        "exchange.declare", exchange="in", exchange_type=kind, arguments=arguments, durable=True
    )
    client.send("exchange.declare", exchange="dead", exchange_type="fanout", durable=True)
    client.sync()
    siege.declare([f"dead{number}" for number in range(scene.dead_queues)], exchange="dead")
    siege.declare(names, _QUEUES[scene.kind], "in", binding)


def _subscribe(siege, scene, names):
    is_stream = scene.kind == "stream"
    fields = {"nowait": True, "no_ack": scene.habit in ("no-ack", "deaf") and not is_stream}
    for first in range(min(scene.readers, scene.consumers)):
        client = siege.client(scene.habit)
        client.sync(prefetch=scene.prefetch or 1000 * is_stream)
        own = range(first, scene.consumers, scene.readers)
        client.send_all("basic.consume", (fields | {"queue": names[n % len(names)]} for n in own))
        if client.sync() and scene.habit == "deaf":
            client.is_reading.clear()


def _publish(siege, scene):
    count = min(
        _MOST_BYTES // scene.size, _MOST_ENQUEUES // scene.queues, 90_000 * scene.publishers
    )
    body, publishers = bytes(scene.size), min(scene.publishers, count)
    kinds = [
        publish_frames(
            "in",
            f"a.{n}.b",
            body,
            delivery_mode=2,
            priority=n,
            message_id="@" * 8,
            headers={"h": n, "x-delay": 100 * n + 1},
        )
        for n in range(7 if scene.size < 10**6 else 1)
    ]
    batch = max(1, 200_000 // len(kinds[0]))

    def flood(client, first):
        if scene.mode != "plain":
            client.send(f"{scene.mode}.select")
        numbers = range(first, count, publishers)
        for start in range(0, len(numbers), batch):
            chosen = numbers[start : start + batch]
            client.write(
                b"".join(kinds[n % len(kinds)].replace(b"@" * 8, b"%08d" % n, 1) for n in chosen)
            )
            if scene.mode == "tx" and scene.size > 10**8:
                client.send("tx.commit")
        if scene.mode == "tx":
            client.send("tx.commit")
        client.sync()

    threads = [threading.Thread(target=flood, args=(siege.client(), n)) for n in range(publishers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _end(siege, scene, names):
    if scene.ending == "policy":
        definition = {"max-length": 1, "message-ttl": 100, "dead-letter-exchange": "dead"}
        siege.api.put("policies/siege/all", {"pattern": "^q", "definition": definition})
    elif scene.ending == "delete vhost":
        siege.api.delete("vhosts/siege")
    elif scene.ending == "disconnect":
        for client in siege.clients:
            client.drop()
    elif scene.ending == "delete exchange":
        siege.client().send("exchange.delete", exchange="in")
    else:
        method = "queue.purge" if scene.ending == "purge" else "queue.delete"
        siege.client().send_all(method, ({"queue": name, "nowait": True} for name in names))


def stress(bench, seed):
    scene = Scene.of(seed)
    click.echo(
        f"seed {seed}: " + ", ".join(f"{key} {value}" for key, value in asdict(scene).items())
    )
    names = [f"q{number}" for number in range(scene.queues)]
    steps = {
        "declare": partial(_declare, names=names),
        "subscribe": partial(_subscribe, names=names),
        "publish": _publish,
        scene.ending: partial(_end, names=names),
    }
    with besieged(bench, _PHASE_S) as siege:
        for name, step in steps.items():
            with siege.phase(name):
                step(siege, scene)
        yield from siege.figures(f"  seed {seed}")


CASES = {f"seed-{seed}": partial(stress, seed=seed) for seed in SEEDS}
