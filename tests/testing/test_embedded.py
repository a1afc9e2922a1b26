"""Starting and stopping a broker inside another program."""

import asyncio
import gc
import json
import subprocess
import sys
import threading
from base64 import b64encode
from contextlib import ExitStack
from urllib.request import ProxyHandler, Request, build_opener

import aio_pika
import pika
import psutil
import pytest
import trustme

from leveret.broker import Broker
from leveret.broker.engine.node.node import Node
from leveret.broker.server.setting_types import SettingsError
from leveret.storage.disks.memory_disk import MemoryDisk
from support.windows import not_on_windows

HOST_PROGRAM = """
import asyncio, gc, logging, os, resource, signal, socket, sys, threading, psutil
from leveret.broker import Broker

def state():
    return (
        threading.enumerate(), psutil.Process().num_fds(), os.listdir(), dict(os.environ),
        [signal.getsignal(each) for each in signal.valid_signals()], signal.set_wakeup_fd(-1),
        logging.root.handlers[:], logging.root.level, logging.getLogger("leveret").level,
        asyncio.events._event_loop_policy, sys.getswitchinterval(), sys.get_asyncgen_hooks(),
        gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )

before = state()
with Broker(data_dir=sys.argv[1] or None) as broker:
    assert state()[2:] == before[2:]
    with socket.create_connection((broker.host, broker.port)) as client:
        client.sendall(b"GET / HTTP/1.1")
        client.recv(8)
    broker.restart()
    idle = socket.create_connection((broker.host, broker.port))
    assert "does not open AMQP" in broker.report()
idle.close()
assert state() == before
"""


@not_on_windows
@pytest.mark.parametrize("on_disk", [False, True])
def test_it_prints_changes_and_leaves_nothing(tmp_path, on_disk):
    home = tmp_path / "home"
    home.mkdir()
    command = [sys.executable, "-W", "error", "-c", HOST_PROGRAM]
    command.append(str(tmp_path / "data") if on_disk else "")
    ran = subprocess.run(command, cwd=home, capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_a_stopped_broker_that_is_still_referred_to_holds_no_messages(connect):
    def alive():
        gc.collect()
        return {id(each) for each in gc.get_objects() if type(each) in (Node, MemoryDisk)}

    before = alive()
    with Broker() as broker:
        channel = connect(broker)
        channel.queue_declare("q", arguments={"x-message-ttl": 60_000})
        channel.basic_publish("", "q", b"held")
        broker.wait_for("q")
        assert alive() - before
    assert not alive() - before


def test_brokers_side_by_side_share_nothing(connect):
    with ExitStack() as stack:
        brokers = [stack.enter_context(Broker()) for _ in range(10)]
        for index, broker in enumerate(brokers):
            channel = connect(broker)
            channel.queue_declare("q", arguments={"x-message-ttl": 60_000})
            channel.basic_publish("", "q", bytes([index]))
        brokers[0].advance(60)
        held = [[each.body for each in broker.messages("q")] for broker in brokers]
    assert held == [[], *([bytes([index])] for index in range(1, 10))]


async def test_asyncio_clients_run_while_a_coroutine_waits():
    async with Broker() as broker, await aio_pika.connect(broker.url) as connection:
        channel = await connection.channel()
        waiting = asyncio.create_task(broker.wait_for_async("q"))
        await channel.declare_queue("q")
        await channel.default_exchange.publish(aio_pika.Message(b"one"), "q")
        assert [each.body for each in await waiting] == [b"one"]
        assert [each.body for each in broker.messages("q")] == [b"one"]


async def test_a_cancelled_start_leaves_no_thread():
    before = threading.enumerate()
    starting = asyncio.create_task(Broker().__aenter__())
    await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert set(threading.enumerate()) <= set(before)


@not_on_windows
def test_a_failed_start_says_why_and_leaves_nothing(amqp_broker):
    gc.collect()
    before = threading.enumerate(), psutil.Process().num_fds()
    with pytest.raises(SettingsError, match=f"cannot listen on 127.0.0.1:{amqp_broker.port}"):
        Broker(port=amqp_broker.port).start()
    assert (threading.enumerate(), psutil.Process().num_fds()) == before


def test_misuse_is_named():
    with pytest.raises(SettingsError, match="did you mean heartbeat"):
        Broker(hartbeat=5)
    with pytest.raises(SettingsError, match="logger"):
        Broker(log_level="debug")
    with pytest.raises(SettingsError, match="logger"):
        Broker(log_format="json")
    with pytest.raises(SettingsError, match="etcd is for a cluster"):
        Broker(etcd="http://localhost:2379", cluster_secret="secret")
    with Broker() as broker, pytest.raises(RuntimeError, match="already running"):
        broker.start()
    with pytest.raises(RuntimeError, match="not running"):
        broker.advance(1)


def test_the_url_quotes_its_parts(connect):
    with Broker(default_user="a@b", default_pass="p:/#?", default_vhost="/前 端") as broker:
        connect(broker).queue_declare("q")
        assert broker.messages("q") == []


def test_the_url_is_amqps_when_there_is_only_tls(tmp_path, connect):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with Broker(tls_cert=tmp_path / "pem", plain=False) as broker:
        query = f"?ssl_options={ {'ca_certs': str(tmp_path / 'ca.pem')} }"
        broker.restart()
        channel = connect(broker, query)
        broker.drop_connections(reset=True)
        with pytest.raises(pika.exceptions.StreamLostError):
            channel.queue_declare("q")


def test_the_url_works_with_definitions_that_have_no_users(tmp_path, connect):
    queue = {"vhost": "/", "name": "q", "durable": True, "auto_delete": False, "arguments": {}}
    path = tmp_path / "definitions.json"
    path.write_text(json.dumps({"vhosts": [{"name": "/"}], "queues": [queue]}))
    with Broker(definitions=path) as broker:
        connect(broker).basic_publish("", "q", b"one")
        assert len(broker.messages("q")) == 1


def test_the_http_api_is_served_on_request_and_keeps_its_port(amqp_broker, connect):
    assert amqp_broker.management_url is None
    before = threading.enumerate()
    with Broker(management=True) as broker:
        login = {"Authorization": "Basic " + b64encode(b"guest:guest").decode()}
        request = Request(f"{broker.management_url}/api/queues", headers=login)
        connect(broker).queue_declare("q", durable=True)
        broker.restart()
        with build_opener(ProxyHandler({})).open(request) as response:
            assert [queue["name"] for queue in json.load(response)] == ["q"]
    assert set(threading.enumerate()) <= set(before)


@not_on_windows
def test_a_data_folder_outlasts_its_broker(tmp_path, connect):
    with Broker(data_dir=tmp_path) as broker:
        channel = connect(broker)
        channel.queue_declare("q", durable=True)
        channel.basic_publish("", "q", b"kept", pika.BasicProperties(delivery_mode=2))
    with Broker(data_dir=tmp_path) as broker:
        assert [each.body for each in broker.messages("q")] == [b"kept"]
