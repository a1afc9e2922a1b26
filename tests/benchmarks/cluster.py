"""Three nodes on this machine: the pause in confirms when one fails, their memory under heavy
input, and their rate, through a follower and beside a quorum queue on three RabbitMQ nodes. It
needs etcd.
"""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from itertools import cycle
from statistics import median

from benchmarks.bench import peak_resident_mb, scratch
from benchmarks.figures import MB, Figure
from benchmarks.heavy_client import publish_frames
from benchmarks.limits import commit, names
from benchmarks.rates import WORKLOADS as RATES
from benchmarks.rates import take_turns, warm_up
from benchmarks.siege import Siege
from support.amqp_client import Connection, ConnectionClosedError
from support.cluster import Cluster, fill, patiently
from support.etcd import Etcd
from support.rabbitmq import RabbitMQ

# name: (options of amqp-load, least ratio)
WORKLOADS = {
    "1,000 confirms in flight": ("-r -s 1024 -p -a 1000 -c 1000", 2),
    "one confirm at a time": ("-r -s 1024 -p -a 100 -c 1", 3),
}
QUEUES = 200_000
LIMIT_MIB = 300


def death(cluster):
    leader = cluster.leader()
    leader.process.kill()
    return cluster.others(leader), leader.process.wait


def planned_stop(cluster):
    leader = cluster.leader()
    leader.process.terminate()
    return cluster.others(leader), leader.process.wait


def frozen_follower(cluster):
    leader, (follower, _) = cluster.leader(), cluster.followers()
    follower.pause()
    return [leader], follower.resume


def outage(bench, name, fault, target_s):
    """`fault` returns the nodes that may confirm next, and what to call before the next round."""
    times = []
    with _leveret_cluster(bench) as cluster:
        for _ in range(bench.rounds):
            bench.load.run(cluster.start().leader().port, "-n 20000 -s 1024 -d -c 1000 -m fill")
            nodes, finish = fault(cluster)
            started = time.perf_counter()
            patiently(partial(_confirms, cycle(nodes)), "a confirm")
            times.append(time.perf_counter() - started)
            finish()
    name = f"longest wait for a confirm after {name}"
    yield Figure(name, max(times), "s", at_most=target_s, details={"median": median(times)})


def plain_queues(siege):
    siege.declare(names(QUEUES))


def used_queues(siege):
    arguments = {"x-max-length": 1000, "x-dead-letter-exchange": "amq.fanout"}
    siege.declare(names(QUEUES), arguments, "amq.direct", lambda n: {"routing_key": f"q{n}"})
    frames = (publish_frames("amq.direct", name, b"m", delivery_mode=2) for name in names(QUEUES))
    _write(siege, b"".join(frames))


def keys(siege):
    siege.declare(["keys"], {"x-message-deduplication": True, "x-max-length": 1})
    template = publish_frames("", "keys", b"m", delivery_mode=2, message_id="#######")
    _write(siege, b"".join(template.replace(b"#######", b"%07d" % n) for n in range(10**6)))


def takeover(bench, name, load):
    """From the leader's death to a confirm, when the next has much to load."""
    times = []
    with _leveret_cluster(bench) as cluster:
        with _besieged(cluster) as siege, siege.phase("load"):
            load(siege)
        for _ in range(bench.rounds):
            nodes, finish = death(cluster.start())
            started = time.perf_counter()
            patiently(partial(_confirms, cycle(nodes)), "a confirm")
            times.append(time.perf_counter() - started)
            finish()
        needless = cluster.state()["epoch"] - 1 - bench.rounds
    details = {"median": median(times), "the leader's longest stall, ms": siege.stalls_ms["load"]}
    yield Figure(f"takeover with {name}", max(times), "s", at_most=5, details=details)
    yield Figure(f"needless elections with {name}", needless, "", at_most=0)


def largest_messages(siege):
    siege.declare(names(2), exchange="amq.fanout")
    _write(siege, publish_frames("amq.fanout", "", bytes(128 * 2**20), delivery_mode=2), times=3)


def wide_fanout(siege):
    siege.declare(names(200), exchange="amq.fanout")
    _write(siege, publish_frames("amq.fanout", "", bytes(16), delivery_mode=2) * 100_000)


def spooled_transaction(siege):
    siege.declare(names(20), exchange="amq.fanout")
    client = siege.client()
    client.send("tx.select")
    client.write(publish_frames("amq.fanout", "", bytes(1000), delivery_mode=2) * 100_000)
    commit(client)


def memory(bench, name, load):
    with _leveret_cluster(bench, "--memory-limit", f"{LIMIT_MIB}MiB") as cluster:
        with _besieged(cluster) as siege, siege.phase("load"):
            load(siege)
        assert len(cluster.in_sync()) == len(cluster.nodes), "a node fell out of sync"
        yield Figure(f"{name}: stall", siege.stalls_ms["load"], "ms", at_most=50)
        for role, nodes in ("leader", [cluster.leader()]), ("follower", cluster.followers()):
            peak_mb, most_mb = max(map(peak_resident_mb, nodes)), LIMIT_MIB * 2**20 / MB + 100
            yield Figure(f"{name}: a {role}'s peak", peak_mb, "MB", at_most=most_mb)


def throughput(bench):
    with _rabbitmq_cluster() as rabbitmq, _leveret_cluster(bench) as cluster:
        ports = {"Leveret": cluster.start().leader().port, "RabbitMQ": rabbitmq.port}
        greeter = Connection(rabbitmq.url)
        bench.rabbitmq_version = greeter.greet().server_properties["version"]
        greeter.drop()
        for name, (options, target) in WORKLOADS.items():
            counts = {
                who: warm_up(bench.load, port, options, bench.seconds)
                for who, port in ports.items()
            }
            rates = {who: [] for who in ports}
            for _ in range(bench.rounds):
                for who, port in ports.items():
                    report = bench.load.run(port, f"-n {counts[who]} {options}")
                    rates[who].append(report["per_second"])
            assert len(cluster.in_sync()) == len(cluster.nodes), "a node fell out of sync"
            ratio = median(ours / theirs for ours, theirs in zip(*rates.values(), strict=True))
            details = {f"{who}/s": median(each) for who, each in rates.items()}
            yield Figure(f"three nodes, {name}", ratio, "x", at_least=target, details=details)


def forwarding(bench):
    """All share the two cores, so the follower's work comes out of the leader's."""
    with _leveret_cluster(bench) as cluster:
        ports = {"Leveret": cluster.start().followers()[0].port, "direct": cluster.leader().port}
        for name in ("small", "realistic", "durable", "confirm-each", "round-trip", "large"):
            title = f"{name} through a follower"
            yield take_turns(bench, title, bench.load, ports, RATES[name].options, 0.7)


def _confirms(nodes):
    with suppress(OSError, EOFError, ConnectionClosedError):
        fill(next(nodes), "probe")
        return True
    return False


def _write(siege, frames, times=1):
    client = siege.client()
    for _ in range(times):
        client.write(frames)
    assert client.sync(), client.refusal or "publishing took too long"


@contextmanager
def _besieged(cluster):
    siege = Siege(cluster.start().leader(), seconds=180)
    try:
        yield siege
    finally:
        siege.end()


@contextmanager
def _leveret_cluster(bench, *options):
    with scratch() as home, Etcd(home) as etcd:
        cluster = Cluster(home, etcd.start(), *options, program=bench.program)
        try:
            yield cluster
        finally:
            with redirect_stdout(io.StringIO()):  # It prints its logs, for pytest.
                cluster.__exit__(None, None, None)


@contextmanager
def _rabbitmq_cluster():
    """Yields the first node. A quorum queue declared there is led there, and has three members."""
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        nodes = []
        for _ in range(3):
            home = stack.enter_context(scratch())
            cookie = home / ".erlang.cookie"
            cookie.write_text(nodes[0].home.name if nodes else home.name)
            cookie.chmod(0o400)
            nodes.append(stack.enter_context(RabbitMQ(home, plugins=[])))
        first, *others = threads.map(RabbitMQ.start, nodes)
        for node in others:
            node.ctl("stop_app")
            node.ctl("join_cluster", first.name)
            node.ctl("start_app")
        yield first


CASES = {
    "death": partial(outage, name="a leader's death", fault=death, target_s=5),
    "planned-stop": partial(outage, name="a planned stop", fault=planned_stop, target_s=1),
    "frozen-follower": partial(outage, name="a follower froze", fault=frozen_follower, target_s=3),
    "takeover": partial(takeover, name="200,000 queues", load=plain_queues),
    "takeover-used": partial(takeover, name="200,000 queues in use", load=used_queues),
    "takeover-keys": partial(takeover, name="a million de-duplication keys", load=keys),
    "largest-messages": partial(memory, name="messages of 128 MiB", load=largest_messages),
    "wide-fanout": partial(memory, name="100,000 to 200 queues", load=wide_fanout),
    "transaction": partial(memory, name="a transaction of 100 MB", load=spooled_transaction),
    "quorum": throughput,
    "forwarding": forwarding,
}
