"""Throughput, as a ratio over RabbitMQ. The brokers take turns, so noise falls on both alike."""

from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.figures import Figure

# name: (options of amqp-load, queues that get each message, least ratio)
MESSAGE_WORKLOADS = {
    "small": ("-s 16", 1, 6),
    "realistic": ("-s 1024 -p -a 1000", 1, 6),
    "durable": ("-s 1024 -p -a 1000 -d -c 1000", 1, 6),
    "confirm-each": ("-s 1024 -p -a 100 -d -c 1", 1, 1.3),
    "fanout": ("-s 256 -f 10 -w 2000", 10, 8),
    "topic": ("-s 256 -t 100000 -b 1000", 1, 8),
    "round-trip": ("-s 256 -w 1", 1, 1.5),
    "large": ("-s 65536 -w 200", 1, 1.2),
    "many-clients": ("-s 256 -k 100 -a 100 -w 200", 1, 3),
    "headers": ("-s 256 -h -b 20", 1, 3),
    "ttl-dlx-priority": ("-s 256 -x -a 1000", 1, 3),
    "prefetch-1": ("-s 256 -a 1 -w 1000", 1, 1.5),
}
# name: (chore of amqp-chores, least ratio)
CHORE_WORKLOADS = {
    "declare-bind-delete": ("topology", 1.5),
    "open-close": ("connections", 1.5),
}


def messages(bench, name, options, copies, target):
    yield _compare(bench, name, bench.load, options, copies, target)


def chores(bench, name, chore, target):
    yield _compare(bench, name, bench.chores, chore, 1, target)


def warm_up(client, port, options, seconds, copies=1, count=200):
    """Warm a broker up, and return the `-n` that keeps it busy for about `seconds`."""
    while True:
        enough = int(client.run(port, f"-n {count} {options}")["per_second"] / copies * seconds)
        if count >= enough / 8:
            return max(count, enough)
        count *= 4


def _compare(bench, name, client, options, copies, target):
    with ExitStack() as daemons:
        ports = {
            "Leveret": daemons.enter_context(bench.leveret()).start().port,
            "RabbitMQ": bench.rabbitmq.port,
        }
        if bench.interpreted_program:
            interpreted = daemons.enter_context(bench.leveret(bench.interpreted_program))
            ports["interpreted"] = interpreted.start().port
        return take_turns(bench, name, client, ports, options, target, copies)


def take_turns(bench, name, client, ports, options, target, copies=1):
    counts = {
        who: warm_up(client, port, options, bench.seconds, copies) for who, port in ports.items()
    }
    rounds = [
        {who: client.run(port, f"-n {counts[who]} {options}") for who, port in ports.items()}
        for _ in range(bench.rounds)
    ]
    ratio = median(run["Leveret"]["per_second"] / run["RabbitMQ"]["per_second"] for run in rounds)
    details = {f"{who}/s": median(run[who]["per_second"] for run in rounds) for who in ports}
    # Near 100, the figure is the client's limit and not Leveret's.
    details["client CPU %"] = 100 * median(run["Leveret"]["client_busy"] for run in rounds)
    return Figure(name, ratio, "x", at_least=target, details=details)


CASES = {
    name: partial(messages, name=name, options=options, copies=copies, target=target)
    for name, (options, copies, target) in MESSAGE_WORKLOADS.items()
} | {
    name: partial(chores, name=name, chore=chore, target=target)
    for name, (chore, target) in CHORE_WORKLOADS.items()
}
