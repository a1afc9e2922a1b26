"""What a history costs when it is off and on, its memory, and look-ups among ten million events."""

import os
import random
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.bench import peak_resident_mb
from benchmarks.figures import MB, Figure
from benchmarks.rates import WORKLOADS, warm_up
from support.amqp_client import eventually
from support.management import Management

EVENTS = int(os.environ.get("HISTORY_EVENTS", "10_000_000"))
EVENTS_PER_MESSAGE = 3
REALISTIC = "-Q kept -s 256 -p -a 1000 -d -c 1000"
"""Each message has its own message id and correlation id."""


def throughput(bench, name):
    """With history off here and on elsewhere, and with it on. The brokers take turns."""
    options = f"-Q kept {WORKLOADS[name].options}"
    with ExitStack() as stack:
        daemons = {
            how: stack.enter_context(bench.leveret()).start() for how in ("never", "off", "on")
        }
        api = _keep_history(daemons["on"], "^kept")
        _keep_history(daemons["off"], "^other").put("queues/%2F/other", {"durable": True})
        count = warm_up(bench.load, daemons["never"].port, options, bench.seconds)
        rates = {how: [] for how in daemons}
        for _ in range(bench.rounds):
            for how, daemon in daemons.items():
                rates[how].append(
                    bench.load.run(daemon.port, f"{options} -n {count}")["per_second"]
                )
        _check_nothing_dropped(api, count * bench.rounds)
    for how, target in (("off", 0.9), ("on", 0.5)):
        ratio = median(ours / base for ours, base in zip(rates[how], rates["never"], strict=True))
        details = {"messages/s": median(rates[how])}
        yield Figure(f"history {how}, {name}", ratio, "x", target, details=details)


def long_history(bench):
    count = EVENTS // EVENTS_PER_MESSAGE + 1
    with bench.leveret() as daemon:
        _keep_history(daemon.start(), "^kept")
        bench.load.run(daemon.port, f"{REALISTIC} -n {count // 10}")
        short_mb = peak_resident_mb(daemon)
    with bench.leveret() as daemon:
        api = _keep_history(daemon.start(), "^kept")
        bench.load.run(daemon.port, f"{REALISTIC} -n {count}")
        long_mb = peak_resident_mb(daemon)
        disk_mb = sum(file.stat().st_size for file in daemon.data_dir.iterdir()) / MB
        details = {"peak MB": long_mb, "disk MB": disk_mb, "events": EVENTS}
        yield Figure("history: more than with a tenth", long_mb - short_mb, "MB", None, 30, details)

        daemon.stop()
        daemon.start()
        api.get("whoami")
        spans_ms = [_look_up_ms(api, each) for each in random.Random(0).sample(range(count), 30)]
        details = {"median ms": median(spans_ms)}
        yield Figure("history: slowest look-up by id", max(spans_ms), "ms", None, 100, details)
        started = time.perf_counter()
        assert len(api.get("history/%2F?queue=kept.0&since=1h")["events"]) == 1000
        listing_ms = (time.perf_counter() - started) * 1000
        yield Figure("history: a queue's first 1,000 events", listing_ms, "ms", at_most=100)
        yield _rewind(api, count)


def _keep_history(daemon, pattern):
    api = Management(daemon.management_port)
    api.put("policies/%2F/history", {"pattern": pattern, "definition": {"history-age": "24h"}})
    return api


def _check_nothing_dropped(api, count):
    """No events are missing, and a rewind that matches nothing reads every body."""
    assert api.get("history/%2F?limit=1")["gaps"] == []
    job = _run_rewind(api, {"message_id": "none"})
    assert (job["state"], job["passed"], job["skipped"]) == ("done", count, 0)


def _look_up_ms(api, number):
    started = time.perf_counter()
    found = api.get(f"history/%2F?message_id=00000000-0000-4000-8000-{number:012x}")
    elapsed_ms = (time.perf_counter() - started) * 1000
    assert [each["event"] for each in found["events"]] == ["enqueued", "delivered", "acked"]
    return elapsed_ms


def _run_rewind(api, wanted):
    """The client has deleted its queue, which is thus undone too."""
    api.put("queues/%2F/kept.0", {"durable": True})
    job = api.post("queues/%2F/kept.0/rewind", {"since": "1h"} | wanted)
    while job["state"] == "running":
        time.sleep(0.1)
        job = api.get(f"jobs/{job['id']}")
    return job


def _rewind(api, count):
    started = time.perf_counter()
    _run_rewind(api, {})
    rate = count / (time.perf_counter() - started)
    eventually(lambda: api.get("queues/%2F/kept.0")["messages"] == count, "every copy")
    return Figure("history: rewind them all", rate, "/s")


CASES = {
    **{
        f"history-{name}": partial(throughput, name=name)
        for name in ("small", "realistic", "durable")
    },
    "long-history": long_history,
}
