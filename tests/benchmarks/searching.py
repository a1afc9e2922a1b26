"""Going through a million messages on disk: how long it takes, and what AMQP clients wait."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.request import Request, urlopen

from benchmarks.bench import peak_resident_mb
from benchmarks.figures import Figure
from benchmarks.management import STALL_MS
from support.management import Management

COUNT = int(os.environ.get("MESSAGES", "1000000"))
QUEUE = "queues/%2F/backlog.0"
_LOGIN = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}  # guest:guest


def a_million(bench):
    with bench.leveret() as daemon, ThreadPoolExecutor(1) as pool:
        bench.load.run(daemon.start().port, f"-Q backlog -s 256 -d -c 5000 -m fill -n {COUNT}")
        daemon.restart()
        api, channel = Management(daemon.management_port), daemon.connect().channel()
        [last] = api.get(f"{QUEUE}/messages?offset={COUNT - 1}")["messages"]
        works = {
            "a search": partial(_scan, daemon, "messages?contains=absent"),
            "a dead-letter summary": partial(_scan, daemon, "dead-letters?period=1h"),
            "an export": partial(_export, daemon),
            "a deletion by id": partial(api.delete, f"{QUEUE}/messages/{last['id']}"),
        }
        for name, work in works.items():
            began_s, done, longest_s = time.perf_counter(), pool.submit(work), 0
            while not done.done():
                start_s = time.perf_counter()
                channel.sync()
                longest_s = max(longest_s, time.perf_counter() - start_s)
            done.result()
            details = {"took s": time.perf_counter() - began_s, "peak MB": peak_resident_mb(daemon)}
            title = f"longest AMQP wait during {name}"
            yield Figure(title, longest_s * 1000, "ms", at_most=STALL_MS, details=details)


def _open(daemon, route):
    return urlopen(Request(f"{daemon.management_url}/api/{QUEUE}/{route}", headers=_LOGIN))


def _scan(daemon, route):
    page, scanned = {"cursor": ""}, 0
    while "cursor" in page:
        with _open(daemon, f"{route}&cursor={page['cursor']}") as response:
            page = json.load(response)
        scanned += page["scanned"]
    assert scanned == COUNT


def _export(daemon):
    with _open(daemon, "export") as response:
        pieces = iter(partial(response.read, 1 << 20), b"")
        assert sum(piece.count(b"\n") for piece in pieces) == COUNT


CASES = {"a_million": a_million}
