"""`leveret serve` from outside: its settings, its defaults, and how it starts and stops."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from leveret.broker.server.sockets import bind_sockets
from support.amqp_client import TIMEOUT, eventually, texts
from support.daemon import LEVERET, READY

SOURCES = ["flag", "variable", "file"]
LEYOU = {"default_user": "leyou", "default_pass": "密码", "default_vhost": "/leyou"}
AS_LEYOU = {"user": "leyou", "password": "密码", "vhost": "/leyou"}


def configure(daemon, source, **settings):
    """Give settings, named as in the file, by flag, by variable or by file."""
    lines = []
    for name, value in settings.items():
        text = "true" if value is True else str(value)
        if source == "flag":
            daemon.options += ["--" + name.replace("_", "-")] + ([] if value is True else [text])
        elif source == "variable":
            daemon.env[f"LEVERET_{name.upper()}"] = text
        else:
            lines.append(f"{name} = {text}" if isinstance(value, int) else f"{name} = '{text}'")
    if source == "file":
        (daemon.home / "settings.toml").write_text("\n".join(lines), "utf-8")
        daemon.options += ["--config", "settings.toml"]
    return daemon


def can_listen(host, port=0):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listeners(daemon):
    sockets = psutil.Process(daemon.pid).net_connections("tcp")
    return {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}


def store_message(daemon, body, **login):
    channel = daemon.connect(**login).channel(confirm=True)
    assert channel.put(channel.queue(name="kept", durable=True), body, delivery_mode=2) == [True]


def assert_login_refused(daemon, **login):
    connection = daemon.dial(**login)
    with connection.fails(403):
        connection.handshake()


def assert_no_vhost(daemon, **login):
    connection = daemon.dial(**login)
    with connection.fails(530):
        connection.handshake()


def refusal(daemon):
    """The single line with which the daemon refuses to start."""
    assert daemon.run() > 0
    lines = daemon.log.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


class TestDefaults:
    def test_port_is_5672(self, make_daemon):
        if not can_listen("127.0.0.1", 5672):
            pytest.skip("port 5672 is in use")
        daemon = make_daemon(bare=True).start()
        assert daemon.port == 5672
        assert daemon.connect(host="localhost").is_open

    def test_listens_on_loopback_only(self, daemon):
        hosts = [host for host, port in listeners(daemon) if port == daemon.port]
        assert hosts
        assert all(ipaddress.ip_address(host).is_loopback for host, _ in listeners(daemon))

    @pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost"])
    def test_guest_reaches_localhost_over_ipv4_and_ipv6(self, daemon, host):
        if host == "[::1]" and not can_listen("::1"):
            pytest.skip("this machine has no IPv6 loopback")
        assert daemon.connect(user="guest", password="guest", vhost="/", host=host).is_open

    def test_data_is_kept_in_the_users_data_folder(self, make_daemon):
        daemon = make_daemon("--port", 0, bare=True).start()
        store_message(daemon, "at home")
        folder = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
        assert any((daemon.home / folder / "leveret").iterdir())
        assert daemon.restart().connect().channel().drain("kept") == ["at home"]


@pytest.mark.parametrize("source", SOURCES)
class TestEachSource:
    def test_bind_and_port(self, make_daemon, source):
        port = free_port()
        daemon = configure(make_daemon(bare=True), source, bind="127.0.0.1", port=port).start()
        assert ("127.0.0.1", port) in listeners(daemon)
        assert {host for host, _ in listeners(daemon)} == {"127.0.0.1"}
        assert f"started TCP listener on 127.0.0.1:{port}" in daemon.log.partition(READY)[0]

    def test_data_dir(self, make_daemon, source, tmp_path):
        folder = tmp_path / "not yet" / "数据"
        first = configure(make_daemon(bare=True), source, port=0, data_dir=folder).start()
        store_message(first, "handed over")
        assert first.stop() == 0
        second = make_daemon("--port", 0, "--data-dir", folder, bare=True).start()
        assert second.connect().channel().drain("kept") == ["handed over"]

    def test_in_memory_writes_no_file_and_forgets(self, make_daemon, source):
        daemon = configure(make_daemon(bare=True), source, port=0, in_memory=True).start()
        store_message(daemon, "fleeting")
        assert not daemon.restart().connect().exists("queue", "kept")
        files = {path.name for path in daemon.home.rglob("*") if path.is_file()}
        assert files <= {"daemon.log", "settings.toml"}

    def test_default_user_and_vhost_replace_guest_and_slash(self, make_daemon, source):
        daemon = configure(make_daemon(), source, **LEYOU).start()
        store_message(daemon, "admitted", **AS_LEYOU)
        assert_login_refused(daemon, vhost="/leyou")
        assert_no_vhost(daemon, **{**AS_LEYOU, "vhost": "/"})
        assert AS_LEYOU["password"] not in daemon.log

    def test_misspelt_setting_is_refused(self, make_daemon, source):
        daemon = configure(make_daemon(), source, defualt_user="leyou")
        assert "defualt" in refusal(daemon).lower()

    @pytest.mark.parametrize("port", ["amqp", 65536])
    def test_impossible_port_is_refused(self, make_daemon, source, port):
        daemon = configure(make_daemon(bare=True), source, port=port)
        assert "port" in refusal(daemon).lower()

    def test_data_dir_and_in_memory_exclude_each_other(self, make_daemon, source):
        daemon = configure(make_daemon(bare=True), source, port=0, data_dir="data", in_memory=True)
        assert "memory" in refusal(daemon).lower()


class TestSettings:
    @pytest.mark.parametrize(
        ("stronger", "weaker"), [("flag", "variable"), ("flag", "file"), ("variable", "file")]
    )
    def test_flag_beats_variable_beats_file(self, make_daemon, stronger, weaker):
        daemon = make_daemon()
        configure(daemon, weaker, default_user=weaker, default_pass="still applies")
        configure(daemon, stronger, default_user=stronger).start()
        assert daemon.connect(user=stronger, password="still applies").is_open
        assert_login_refused(daemon, user=weaker, password="still applies")

    def test_config_file_may_be_named_by_variable(self, make_daemon):
        daemon = make_daemon(env={"LEVERET_CONFIG": "named.toml"})
        (daemon.home / "named.toml").write_text("default_vhost = 'named'")
        assert daemon.start().connect(vhost="named").is_open

    def test_default_user_and_vhost_apply_on_first_start_only(self, make_daemon):
        daemon = configure(make_daemon(), "flag", **LEYOU).start()
        daemon.options = ["--default-user", "late", "--default-vhost", "/late"]
        assert daemon.restart().connect(**AS_LEYOU).is_open
        assert_login_refused(daemon, user="late", vhost="/leyou")
        assert_no_vhost(daemon, **{**AS_LEYOU, "vhost": "/late"})

        daemon.options = []
        assert daemon.restart().connect(**AS_LEYOU).is_open
        assert_login_refused(daemon, vhost="/leyou")

    @pytest.mark.parametrize("command", [[LEVERET], [sys.executable, "-m", "leveret.broker"]])
    def test_help_lists_the_flags(self, command):
        usage = subprocess.check_output([*command, "serve", "--help"], text=True, timeout=TIMEOUT)
        for flag in ("--bind", "--port", "--data-dir", "--in-memory", "--config", "--default-user"):
            assert flag in usage


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
class TestStopping:
    def test_clients_are_closed_with_320_and_the_exit_code_is_0(self, daemon, stop):
        connections = [daemon.connect(), daemon.connect()]
        daemon.process.send_signal(stop)
        for connection in connections:
            with connection.fails(320):
                pass
        assert daemon.process.wait(TIMEOUT) == 0

    def test_silent_clients_do_not_hold_up_the_exit(self, daemon, stop):
        daemon.dial()
        daemon.dial().greet()
        daemon.connect()
        assert daemon.stop(stop) == 0

    def test_unconfirmed_publishes_and_acks_are_synced(self, daemon, stop):
        connection = daemon.connect()
        channel = connection.channel()
        queue = channel.queue(name="kept", durable=True)
        channel.put(queue, "acked", "unacked", "ready", delivery_mode=2)
        channel.ack(channel.fetch(queue))
        channel.fetch(queue)
        with connection.fails(320):
            daemon.process.send_signal(stop)
        assert daemon.process.wait(TIMEOUT) == 0
        assert texts(daemon.start().connect().channel().take(queue, 2)) == ["unacked", "ready"]


class TestHangup:
    def test_it_carries_on_and_says_so(self, daemon):
        channel = daemon.connect().channel()
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: "carrying on after SIGHUP" in daemon.log, "the log line")
        channel.sync()
        assert daemon.stop() == 0

    def test_while_starting(self, make_daemon):
        daemon = make_daemon("--config", "slow.toml")
        os.mkfifo(daemon.home / "slow.toml")
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(daemon.start)
            with (daemon.home / "slow.toml").open("w"):  # This waits until the broker reads it.
                eventually(lambda: daemon.process, "the process").send_signal(signal.SIGHUP)
            starting.result()
        eventually(lambda: "carrying on after SIGHUP" in daemon.log, "the log line")
        assert daemon.connect().is_open


def test_accepted_sockets_look_for_dead_peers():
    (listener,) = bind_sockets("127.0.0.1", 0)
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as client:
        assert client.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


class TestRefusals:
    def test_taken_port(self, make_daemon):
        with socket.create_server(("127.0.0.1", 0)) as squatter:
            port = squatter.getsockname()[1]
            line = refusal(make_daemon("--port", port, bare=True))
        assert str(port) in line
        assert "in use" in line

    def test_locked_data_folder(self, daemon, make_daemon):
        store_message(daemon, "undisturbed")
        intruder = make_daemon("--port", 0, "--data-dir", daemon.data_dir, bare=True)
        assert str(daemon.data_dir) in refusal(intruder)
        assert daemon.restart().connect().channel().drain("kept") == ["undisturbed"]

    def test_unwritable_data_folder(self, make_daemon):
        # Root may write anywhere, until it gives up that capability.
        wrapper = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
        daemon = make_daemon(wrapper=wrapper)
        daemon.data_dir.mkdir(mode=0o555)
        assert str(daemon.data_dir) in refusal(daemon)

    def test_data_folder_that_is_a_file(self, make_daemon):
        daemon = make_daemon()
        daemon.data_dir.write_text("precious")
        assert str(daemon.data_dir) in refusal(daemon)
        assert daemon.data_dir.read_text() == "precious"

    def test_missing_config_file(self, make_daemon):
        assert "absent.toml" in refusal(make_daemon("--config", "absent.toml"))

    @pytest.mark.parametrize("content", [b"port = = 1", b"\xff\xfe"], ids=["syntax", "encoding"])
    def test_config_file_that_is_not_toml(self, make_daemon, content):
        daemon = make_daemon("--config", "broken.toml")
        (daemon.home / "broken.toml").write_bytes(content)
        assert "broken.toml" in refusal(daemon)
