"""STOMP's throughput, as a ratio over that of RabbitMQ's plugin."""

from benchmarks.bench import scratch
from benchmarks.clients import Client
from benchmarks.rates import take_turns
from support.ports import free_ports
from support.rabbitmq import RabbitMQ

TARGET = 5
WORKLOADS = {"small": "-s 16", "acked": "-s 1024 -a 1000", "receipts": "-s 1024 -a 1000 -r 1000"}


def rates(bench):
    port = free_ports(1)
    plugins = ["rabbitmq_management", "rabbitmq_stomp"]
    with (
        scratch() as home,
        RabbitMQ(home, plugins, f"stomp.listeners.tcp.1 = 127.0.0.1:{port}") as rabbitmq,
        bench.leveret() as leveret,
    ):
        rabbitmq.start()
        leveret.options += ["--stomp-port", "0"]
        ports = {"Leveret": leveret.start().port_of("STOMP"), "RabbitMQ": port}
        client = Client("stomp-load", home)
        for name, options in WORKLOADS.items():
            yield take_turns(bench, f"STOMP, {name}", client, ports, options, TARGET)


CASES = {"stomp": rates}
