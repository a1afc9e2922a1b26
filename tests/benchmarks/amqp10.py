"""AMQP 1.0's throughput, as a ratio over RabbitMQ's."""

from benchmarks.bench import scratch
from benchmarks.clients import Client
from benchmarks.rates import take_turns
from support.amqp_client import Connection

TARGET = 5
WORKLOADS = {"settled": "-s 1024", "durable": "-s 1024 -d 1000"}


def rates(bench):
    with scratch() as home, bench.leveret() as leveret:
        ports = {"Leveret": leveret.start().port, "RabbitMQ": bench.rabbitmq.port}
        for port in ports.values():
            _declare_queue(port)
        client = Client("amqp10-load", home)
        for name, options in WORKLOADS.items():
            yield take_turns(bench, f"AMQP 1.0, {name}", client, ports, options, TARGET)


def _declare_queue(port):
    connection = Connection(f"amqp://guest:guest@127.0.0.1:{port}/%2F").handshake()
    connection.channel().call("queue.declare", queue="load", durable=True)
    connection.close()


CASES = {"amqp10": rates}
