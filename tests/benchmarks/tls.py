"""The rates again, over TLS."""

from functools import partial

from benchmarks.rates import WORKLOADS, add_users, take_turns
from support.certificates import tls_ports

TARGETS = dict.fromkeys(WORKLOADS, 3) | {"large": 1.5, "round-trip": 2.5, "confirm-each": 2.5}


def compare(bench, name):
    options, target, client, copies = WORKLOADS[name]
    with bench.leveret() as daemon:
        daemon.options += ["--tls-port", 0, *bench.certificate.flags("tls_")]
        add_users([daemon.start(), bench.rabbitmq], options)
        ports = {"Leveret": tls_ports(daemon)[0], "RabbitMQ": bench.rabbitmq.tls_port}
        name, target = f"{name}, over TLS", min(target, TARGETS[name])
        yield take_turns(bench, name, bench.client(client), ports, f"-T {options}", target, copies)


CASES = {name: partial(compare, name=name) for name in WORKLOADS}
