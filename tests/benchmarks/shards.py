"""What shards gain on this machine's cores, and what each of them costs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

import psutil

from benchmarks.figures import MB, Figure
from benchmarks.rates import WORKLOADS, warm_up
from support.management import Management

COUNTS = (1, 2, 4, 8)
VHOSTS = [f"v{number}" for number in range(max(COUNTS))]
IDLE_S = 10


def scaling(bench, name):
    """Two virtual hosts, each with a client at full speed."""
    options = WORKLOADS[name].options
    with _node(bench, 1) as one, _node(bench, 2) as two:
        count = warm_up(bench.load, one.port, options, bench.seconds)
        rounds = [
            [_rate(bench, node, VHOSTS[:2], count, options) for node in (one, two)]
            for _ in range(bench.rounds)
        ]
    details = {f"with {n + 1}/s": median(rates[n] for rates in rounds) for n in range(2)}
    ratio = median(after / before for before, after in rounds)
    yield Figure(f"{name}: two shards over one", ratio, "x", details=details)


def cost(bench, name):
    """Eight virtual hosts, which take turns so that the processes do not compete for a core."""
    options, costs = WORKLOADS[name].options, {shards: [] for shards in COUNTS}
    with ExitStack() as stack:
        nodes = {shards: stack.enter_context(_node(bench, shards)) for shards in COUNTS}
        count = warm_up(bench.load, nodes[1].port, options, bench.seconds / 2)
        for _ in range(bench.rounds):
            for shards, node in nodes.items():
                before_s = _cpu_seconds(node)
                for vhost in VHOSTS:
                    _rate(bench, node, [vhost], count, options)
                costs[shards].append((_cpu_seconds(node) - before_s) / count / len(VHOSTS) * 1e6)
    for shards in COUNTS[1:]:
        ratio = median(many / one for many, one in zip(costs[shards], costs[1], strict=True))
        details = {"µs": median(costs[shards]), "µs with one": median(costs[1])}
        title = f"{name}: CPU for each message, {shards} shards"
        yield Figure(title, ratio, "x", at_most=1.15, details=details)


def idle(bench):
    """Memory is the proportional set size, which counts shared pages once."""
    for shards in COUNTS:
        with _node(bench, shards) as node:
            before_s = _cpu_seconds(node.restart())
            time.sleep(IDLE_S)
            details = {"CPU %": (_cpu_seconds(node) - before_s) / IDLE_S * 100}
            size = sum(each.memory_full_info().pss for each in _processes(node))
        yield Figure(f"idle with {shards} shards", size / MB, "MB", details=details)


@contextmanager
def _node(bench, shards):
    with bench.leveret() as node:
        node.options += ["--shards", shards]
        api = Management(node.start().management_port)
        for number, vhost in enumerate(VHOSTS):
            api.put(f"vhosts/{vhost}", {"shard": number % shards})
        yield node


def _rate(bench, node, vhosts, count, options):
    """Of all the clients together, over the time that the slowest took."""
    with ThreadPoolExecutor(len(vhosts)) as threads:
        commands = [f"-n {count} -V {vhost} {options}" for vhost in vhosts]
        reports = list(threads.map(partial(bench.load.run, node.port), commands))
    return len(vhosts) * min(report["per_second"] for report in reports)


def _processes(node):
    return [psutil.Process(node.pid), *node.shards()]


def _cpu_seconds(node):
    return sum(sum(each.cpu_times()[:2]) for each in _processes(node))


CASES = {
    **{f"two-{name}": partial(scaling, name=name) for name in ("small", "realistic", "durable")},
    **{f"cost-{name}": partial(cost, name=name) for name in ("small", "realistic", "durable")},
    "idle": idle,
}
