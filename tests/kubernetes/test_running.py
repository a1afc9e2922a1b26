"""What the chart renders, run as real processes."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count, islice

import pika
import pytest
import trustme

from kubernetes.chart import AWKWARD, CLUSTER, SINGLE, Release
from kubernetes.pods import ADDRESSES, Service, installed
from support.amqp_client import TIMEOUT, Connection, ConnectionClosedError, eventually
from support.cluster import patiently
from support.etcd import Etcd
from support.ports import free_ports

pytestmark = pytest.mark.kubernetes

PORTS = "port tls_port management_port management_tls_port metrics_port cluster_port mqtt_port"
BRISK = {"drainSeconds": 1, "probes": {"readiness": {"periodSeconds": 1}}}
PUBLISHERS = 3
BATCH = 20


def on_free_ports(**settings):
    return {"settings": {name: free_ports() for name in PORTS.split()} | settings}


def tls_secret(authority):
    issued = authority.issue_cert(*ADDRESSES)
    return {
        "tls.crt": issued.cert_chain_pems[0].bytes(),
        "tls.key": issued.private_key_pem.bytes(),
        "ca.crt": authority.cert_pem.bytes(),
    }


def test_one_node_with_only_tls_keeps_a_message_when_its_pod_is_replaced(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    values = SINGLE | on_free_ports(plain=False, management_path_prefix="/mq")
    release = Release(values | BRISK | {"tls": {"secretName": "ours"}, "drainSeconds": 0})
    ports = release.service_ports()
    login = pika.ConnectionParameters(
        ADDRESSES[0],
        ports["amqp-tls"],
        credentials=pika.PlainCredentials("admin", AWKWARD),
        ssl_options=pika.SSLOptions(context),
    )
    with installed(tmp_path, release, {"ours": tls_secret(authority)}) as [pod]:
        assert pod.passes("livenessProbe")
        for port in ports.values():
            socket.create_connection((pod.address, port), TIMEOUT).close()
        with pika.BlockingConnection(login) as connection:
            channel = connection.channel()
            channel.queue_declare("q", durable=True)
            channel.basic_publish("", "q", b"kept", pika.BasicProperties(delivery_mode=2))

        assert pod.delete() == 0
        pod.create(release)
        pod.await_ready()

        with pika.BlockingConnection(login) as connection:
            assert connection.channel().basic_get("q")[2] == b"kept"


def publish(url, name, confirmed, stop):
    """Publish in batches, noting what is confirmed, and connect again whenever that fails."""
    bodies = (f"{name}-{number}" for number in count())
    while not stop.wait(0.02):
        with suppress(OSError, EOFError, ConnectionClosedError):
            connection = Connection(url)
            with closing(connection.socket):
                channel = connection.handshake().channel()
                channel.call("confirm.select")
                unconfirmed, tags = {}, count(1)
                while not stop.wait(0.02):
                    unconfirmed |= {next(tags): body for body in islice(bodies, BATCH)}
                    channel.put("q", *unconfirmed.values(), delivery_mode=2)
                    while unconfirmed:
                        ack = channel.expect("basic.ack")
                        last = ack.delivery_tag
                        covered = [t for t in unconfirmed if t <= last] if ack.multiple else [last]
                        confirmed.extend(unconfirmed.pop(tag) for tag in covered)


@contextmanager
def publishing(url):
    """A list for each publisher, which grows with the bodies that are confirmed to it."""
    confirmed, stop = [[] for _ in range(PUBLISHERS)], threading.Event()
    with ThreadPoolExecutor(PUBLISHERS) as pool:
        runs = [pool.submit(publish, url, *each, stop) for each in enumerate(confirmed)]
        try:
            yield confirmed
        finally:
            stop.set()
            for run in runs:
                run.result()


def await_progress(confirmed):
    goals = [(each, len(each) + 2 * BATCH) for each in confirmed]
    patiently(lambda: all(len(each) >= goal for each, goal in goals), "confirms to each publisher")


def leads(pod):
    return pod.answers("metrics", "/api/health/checks/leader")


def test_a_rolling_update_under_load_hands_over_and_loses_nothing_confirmed(tmp_path):
    authority = trustme.CA()
    secrets = {name: tls_secret(authority) for name in ("for-clients", "for-nodes")}
    secrets["ours"] = {"cluster_secret": b"between the nodes"}
    with Etcd(tmp_path) as etcd:
        # The lease outlasts the wait for a new leader, so only a handover can be in time.
        values = CLUSTER | BRISK | on_free_ports(etcd_lease=int(3 * TIMEOUT))
        values["etcd"] = {"endpoints": [etcd.start().url]}
        old = Release(values)
        new = Release(values | {"settings": values["settings"] | {"heartbeat": 17}})
        assert old.stateful_set["template"] != new.stateful_set["template"]
        with (
            installed(tmp_path, old, secrets) as pods,
            closing(Service(pods, old.service_ports()["amqp"])) as service,
        ):
            url, handovers = f"amqp://app:secret@127.0.0.1:{service.port}", 0
            with publishing(url) as confirmed:
                await_progress(confirmed)
                for pod in reversed(pods):
                    assert all(each.passes("livenessProbe") for each in pods)
                    handovers += leads(pod)
                    assert pod.delete() == 0
                    eventually(lambda: any(map(leads, pods)), "a leader")
                    pod.create(new)
                    pod.await_ready()
                    state = etcd.get(f"{new.settings['LEVERET_ETCD_PREFIX']}/state")
                    assert len(state["in_sync"]) == len(pods)
                await_progress(confirmed)

            assert handovers
            with closing(Connection(url)) as connection:
                connection.greet()
                assert connection.login().heartbeat == 17
                connection.open()
                channel = connection.channel()
                depth = channel.count("q")
                channel.consume("q", no_ack=True)
                kept = {message.text for message in channel.deliveries(depth)}
            assert {body for each in confirmed for body in each} - kept == set()
