"""Queues far longer than memory: resident size, restarts, draining, disk use and stalls."""

import shutil
import time
from contextlib import ExitStack, suppress
from functools import partial

import click

from benchmarks.bench import forget_cached_files, peak_resident_mb, resident_mb, seconds_to_serve
from benchmarks.figures import MB, Figure

MILLION = 10**6
BODY_BYTES = 256
MESSAGES = f"-Q backlog -s {BODY_BYTES}"
QUEUE = "backlog.0"
PERSISTENT = f"{MESSAGES} -d -c 5000"
OLD_EVERY = 5000
"""Often enough to leave several old messages in every file that the store writes."""
PATIENCE_S = 30
MOST_MB, KEPT_MB = 60, 10


def long_queues(bench, name, *, persistent, queues):
    options = f"{PERSISTENT if persistent else MESSAGES} -q {queues} -a 1000"
    with bench.leveret() as daemon:
        live = bench.load.run(daemon.start().port, f"{options} -n {MILLION}")["per_second"]
    with bench.leveret() as daemon:
        _fill(bench, daemon.start(), options, MILLION)
        short_mb = peak_resident_mb(daemon)
    with bench.leveret() as daemon:
        filled = _fill(bench, daemon.start(), options, 10 * MILLION)
        long_mb = peak_resident_mb(daemon)
        details = {"published/s": filled, "disk MB": _disk_mb(daemon)}
        yield Figure(
            f"{name}: peak with 10 million", long_mb, "MB", at_most=MOST_MB, details=details
        )
        more = long_mb - short_mb
        yield Figure(f"{name}: more than with 1 million", more, "MB", at_most=30)
        # The kill comes first, while there is still a log to replay.
        for how, stop in {"kill -9": daemon.kill, "SIGTERM": daemon.stop}.items():
            if persistent:
                stop()
                forget_cached_files(daemon.data_dir)
                seconds = seconds_to_serve(daemon)
                yield Figure(f"{name}: restart after {how}", seconds, "s", at_most=2)
        forget_cached_files(daemon.data_dir)
        drained = bench.load.run(daemon.port, f"{options} -n {10 * MILLION} -m drain")["per_second"]
        details = {"drained/s": drained, "live/s": live}
        yield Figure(f"{name}: drain over live", drained / live, "x", at_least=0.5, details=details)
        yield Figure(
            f"{name}: peak after draining", peak_resident_mb(daemon), "MB", at_most=MOST_MB
        )


def cold_drain(bench):
    options, rates = f"{PERSISTENT} -a 1000 -n {MILLION // 2}", {}
    with bench.leveret() as daemon:
        for who, broker in {"Leveret": daemon.start(), "RabbitMQ": bench.rabbitmq}.items():
            bench.load.run(broker.port, f"{options} -m fill")
            forget_cached_files(broker.home / "data")
            rates[f"{who}/s"] = bench.load.run(broker.port, f"{options} -m drain")["per_second"]
    ratio = rates["Leveret/s"] / rates["RabbitMQ/s"]
    yield Figure("draining a cold backlog, over RabbitMQ", ratio, "x", at_least=3, details=rates)


def burst(bench):
    """A publisher outruns its consumer, whose backlog stays in memory for as long as it may."""
    with bench.leveret() as daemon:
        idle_mb = resident_mb(daemon.start())
        bench.load.run(daemon.port, "-s 4096 -a 10 -w 20000 -n 40000")
        seconds = _wait_until(lambda: resident_mb(daemon) < idle_mb + KEPT_MB)
        details = {"after s": seconds, "idle MB": idle_mb, "peak MB": peak_resident_mb(daemon)}
        kept_mb = resident_mb(daemon) - idle_mb
        yield Figure("memory kept after a burst", kept_mb, "MB", at_most=KEPT_MB, details=details)


def disk_use(bench, way):
    count = 2 * MILLION
    old = count // OLD_EVERY
    limit_mb = 2 * old * BODY_BYTES / MB + 128
    with bench.leveret() as daemon:
        channel = daemon.start().connect().channel()
        channel.queue(name="backlog.old", durable=True)
        _fill(bench, daemon, f"{PERSISTENT} -o {OLD_EVERY}", count)
        before_mb = _disk_mb(daemon)
        if way == "drain":
            bench.load.run(daemon.port, f"{PERSISTENT} -a 1000 -n {count} -m drain")
        else:
            channel.call(f"queue.{way}", queue=QUEUE)
        seconds = _wait_until(lambda: _disk_mb(daemon) < limit_mb)
        details = {"after s": seconds, "MB before": before_mb}
        yield Figure(f"disk after {way}", _disk_mb(daemon), "MB", at_most=limit_mb, details=details)
        _require(channel.count("backlog.old") == old, "old messages were lost")


def stall(bench, way):
    """The longest that another connection waits, until the broker has nothing left to do."""
    with bench.leveret() as daemon, ExitStack() as holder:
        channel = daemon.start().connect().channel(confirm=True)
        channel.queue(name=QUEUE, durable=True)
        if way == "expire":
            # Only the front of a queue expires, so all go together once this one is taken.
            channel.put(QUEUE, "lasting")
        _fill(bench, daemon, PERSISTENT + " -e 1" * (way == "expire"), MILLION)
        requeues = way in {"nack", "disconnect"}
        if requeues:
            options = f"{PERSISTENT} -n {MILLION} -m hold"
            holder.enter_context(bench.load.running(daemon.port, options, farewell=f"{way}\n"))
        with bench.chores.running(daemon.port, "probe") as probe:
            if requeues:
                holder.close()
            elif way == "expire":
                channel.get(QUEUE, no_ack=True)
            else:
                purged = channel.call(f"queue.{way}", queue=QUEUE).message_count
                _require(purged == MILLION, f"the {way} counted {purged} messages")
            left = MILLION if requeues else 0
            if way != "delete":
                _wait_until(lambda: channel.count(QUEUE) == left)
                _require(channel.count(QUEUE) == left, f"the {way} did not finish")
            time.sleep(2)  # The store tidies up afterwards, and that must not stall either.
        yield Figure(f"stall: {way} a million", probe.report["max_ms"], "ms", at_most=50)


def stall_while_taking(bench):
    """Without a prefetch limit the garbage collector gets an object per message. No target."""
    with bench.leveret() as daemon, ExitStack() as holder:
        _fill(bench, daemon.start(), PERSISTENT, MILLION)
        with bench.chores.running(daemon.port, "probe") as probe:
            options = f"{PERSISTENT} -n {MILLION} -m hold"
            holder.enter_context(bench.load.running(daemon.port, options))
        yield Figure("stall: take a million unacked", probe.report["max_ms"], "ms")


def _fill(bench, daemon, options, count):
    needed = 2 * count * BODY_BYTES
    free = shutil.disk_usage(daemon.home).free
    _require(free > needed, f"this needs {needed // MB} MB of disk, and {free // MB} MB is free")
    return bench.load.run(daemon.port, f"{options} -n {count} -m fill")["per_second"]


def _disk_mb(daemon):
    blocks = 0
    for path in daemon.data_dir.rglob("*"):
        with suppress(FileNotFoundError):
            blocks += path.stat().st_blocks
    return blocks * 512 / MB


def _wait_until(condition):
    started = time.monotonic()
    while not condition() and time.monotonic() - started < PATIENCE_S:
        time.sleep(0.1)
    return time.monotonic() - started


def _require(condition, complaint):
    if not condition:
        raise click.ClickException(complaint)


CASES = {
    name: partial(long_queues, name=name, persistent=name.startswith("persistent"), queues=queues)
    for name, queues in (
        ("persistent", 1),
        ("transient", 1),
        ("persistent-spread", 1000),
        ("transient-spread", 1000),
    )
}
CASES |= {f"disk-{way}": partial(disk_use, way=way) for way in ("purge", "delete", "drain")}
CASES |= {
    f"stall-{way}": partial(stall, way=way)
    for way in ("purge", "delete", "nack", "disconnect", "expire")
}
CASES["stall-take"] = stall_while_taking
CASES |= {"cold-drain": cold_drain, "burst": burst}
