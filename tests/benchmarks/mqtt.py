"""MQTT beside RabbitMQ's plugin and Mosquitto, and what devices and retained messages take."""

import shutil
import subprocess
import time
from contextlib import contextmanager

import click

from benchmarks.bench import resident_mb, scratch, seconds_to_serve
from benchmarks.clients import Client
from benchmarks.figures import Figure
from benchmarks.rates import take_turns
from support.amqp_client import eventually
from support.ports import free_ports, is_listening
from support.rabbitmq import RabbitMQ

TARGET = 5
PREFETCH = 1000
# name: (options of mqtt-load, subscribers)
WORKLOADS = {
    "QoS 0": ("-s 16", 1),
    "QoS 1": ("-s 256 -q 1", 1),
    "QoS 1 to a kept session": ("-s 256 -q 1 -d 1", 1),
    "fan-out to 1,000": ("-s 256 -f 1000 -w 200", 1000),
}
DEVICES = 10_000
RETAINED = 1_000_000


@contextmanager
def _leveret(bench):
    with bench.leveret() as leveret:
        leveret.options += ["--mqtt-port", "0", "--mqtt-prefetch", str(PREFETCH)]
        yield leveret.start()


@contextmanager
def _mosquitto(home):
    """It keeps its messages in memory alone, and drops none."""
    port, program = free_ports(1), shutil.which("mosquitto", path="/usr/sbin:/usr/bin")
    if program is None:
        raise click.ClickException("this section needs Debian's package mosquitto")
    (home / "mosquitto.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nlog_dest none\n"
        f"max_inflight_messages {PREFETCH}\nmax_queued_messages 0\n"
    )
    with subprocess.Popen([program, "-c", home / "mosquitto.conf"]) as process:
        try:
            eventually(lambda: is_listening(port), "Mosquitto's start")
            yield port
        finally:
            process.terminate()


def rates(bench):
    port, plugins = free_ports(1), ["rabbitmq_management", "rabbitmq_mqtt"]
    keys = {"listeners.tcp.1": f"127.0.0.1:{port}", "prefetch": PREFETCH, "mailbox_soft_limit": 0}
    conf = "\n".join(f"mqtt.{key} = {value}" for key, value in keys.items())
    with (
        scratch() as home,
        RabbitMQ(home, plugins, conf) as rabbitmq,
        _mosquitto(home) as mosquitto,
        _leveret(bench) as leveret,
    ):
        rabbitmq.start()
        ports = {"Leveret": leveret.port_of("MQTT"), "RabbitMQ": port, "Mosquitto": mosquitto}
        client = Client("mqtt-load", home)
        for name, (options, copies) in WORKLOADS.items():
            yield take_turns(bench, f"MQTT, {name}", client, ports, options, TARGET, copies)


def devices(bench):
    def connect(count, options):
        with scratch() as home, _leveret(bench) as leveret:
            client, before_mb = Client("mqtt-load", home), resident_mb(leveret)
            with client.running(leveret.port_of("MQTT"), f"-n {count} -i 1 -q 1 {options}") as run:
                return resident_mb(leveret) - before_mb, run.report["per_second"]

    (_, few_per_s), (added_mb, per_s) = connect(DEVICES // 5, ""), connect(DEVICES, "")
    yield Figure(f"{DEVICES:,} idle subscribed devices", added_mb, "MB", at_most=60)
    details = {"connections/s": per_s}
    yield Figure("time for each, over that of 2,000", few_per_s / per_s, "x", None, 1.5, details)
    yield Figure("the same devices with kept sessions", connect(DEVICES, "-d 1")[0], "MB")


def retained(bench):
    with scratch() as home, _leveret(bench) as leveret:
        client, options = Client("mqtt-load", home), f"-n {RETAINED} -s 256"
        before_mb = resident_mb(leveret)
        stored = client.run(leveret.port_of("MQTT"), f"{options} -q 1 -r 1")
        yield Figure("a million retained messages: stored", stored["per_second"], "/s")
        yield Figure("memory that they add", resident_mb(leveret) - before_mb, "MB")
        leveret.kill()
        yield Figure("restart after a kill", seconds_to_serve(leveret), "s")
        yield Figure("memory that they add then", resident_mb(leveret) - before_mb, "MB")
        started = time.perf_counter()
        client.run(leveret.port_of("MQTT"), f"{options} -r 2")
        yield Figure("all fetched by one wildcard", time.perf_counter() - started, "s")


CASES = {"mqtt": rates, "devices": devices, "retained": retained}
