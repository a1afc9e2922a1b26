"""Throughput, as a ratio over RabbitMQ. The brokers take turns, so noise falls on both alike."""

from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.figures import Figure
from support.management import Management


class Workload(NamedTuple):
    options: str
    target: float
    client: str = "amqp-load"
    copies: int = 1
    """The queues that get each message."""


WORKLOADS = {
    "small": Workload("-s 16", 20),
    "realistic": Workload("-s 1024 -p -a 1000", 20),
    "durable": Workload("-s 1024 -p -a 1000 -d -c 1000", 15),
    "confirm-each": Workload("-s 1024 -p -a 100 -d -c 1", 3),
    "fanout": Workload("-s 256 -f 10 -w 2000", 50, copies=10),
    "topic": Workload("-s 256 -t 100000 -b 1000", 20),
    "round-trip": Workload("-s 256 -w 1", 3),
    "large": Workload("-s 65536 -w 200", 2),
    "fifty-confirming": Workload("-s 1024 -p -a 100 -d -c 1 -k 50", 3),
    "request-reply": Workload("-w 1", 3, "amqp-rpc"),
    "fifty-requests": Workload("-w 50", 3, "amqp-rpc"),
    "narrow-user": Workload("-s 256 -t 100 -U narrow -Q narrow", 3),
    "quorum": Workload("-s 1024 -p -a 1000 -r -c 1000", 3),
    "many-clients": Workload("-s 256 -k 100 -a 100 -w 200", 3),
    "headers": Workload("-s 256 -h -b 20", 3),
    "ttl-dlx-priority": Workload("-s 256 -x -a 1000", 3),
    "prefetch-1": Workload("-s 256 -a 1 -w 1000", 1.5),
    "declare-bind-delete": Workload("topology", 1.5, "amqp-chores"),
    "open-close": Workload("connections", 1.5, "amqp-chores"),
}


def compare(bench, name):
    options, target, client, copies = WORKLOADS[name]
    with ExitStack() as daemons:
        brokers = {
            "Leveret": daemons.enter_context(bench.leveret()).start(),
            "RabbitMQ": bench.rabbitmq,
        }
        if bench.interpreted_program:
            interpreted = daemons.enter_context(bench.leveret(bench.interpreted_program))
            brokers["interpreted"] = interpreted.start()
        add_users(brokers.values(), options)
        ports = {who: broker.port for who, broker in brokers.items()}
        yield take_turns(bench, name, bench.client(client), ports, options, target, copies)


def add_users(brokers, options):
    """The narrow user may use only its own names, and only the topics under `orders`."""
    for broker in brokers if "-U narrow" in options else ():
        api, topics = Management(broker.management_port), r"^orders\."
        api.add_user("narrow", "", "%2F", r"^narrow\.(x|\d+)$")
        rights = {"exchange": "narrow.x", "write": topics, "read": topics}
        api.put("exchanges/%2F/narrow.x", {"type": "topic", "durable": False, "auto_delete": True})
        api.put("topic-permissions/%2F/narrow", rights)


def warm_up(client, port, options, seconds, copies=1, count=200):
    """Warm a broker up, and return the `-n` that keeps it busy for about `seconds`."""
    while True:
        enough = int(client.run(port, f"-n {count} {options}")["per_second"] / copies * seconds)
        if count >= enough / 8:
            return max(count, enough)
        count *= 4


def take_turns(bench, name, client, ports, options, target, copies=1):
    """Leveret's rate over that of the second in `ports`."""
    counts = {
        who: warm_up(client, port, options, bench.seconds, copies) for who, port in ports.items()
    }
    rounds = [
        {who: client.run(port, f"-n {counts[who]} {options}") for who, port in ports.items()}
        for _ in range(bench.rounds)
    ]
    rival = list(ports)[1]
    ratio = median(run["Leveret"]["per_second"] / run[rival]["per_second"] for run in rounds)
    details = {f"{who}/s": median(run[who]["per_second"] for run in rounds) for who in ports}
    # Near 100, the figure is the client's limit and not Leveret's.
    details["client CPU %"] = 100 * median(run["Leveret"]["client_busy"] for run in rounds)
    return Figure(name, ratio, "x", at_least=target, details=details)


CASES = {name: partial(compare, name=name) for name in WORKLOADS}
