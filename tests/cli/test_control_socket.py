"""Where the control socket is, who may open it, and what becomes of it."""

import os
import signal
import socket
import stat
import subprocess
import sys

import pytest

from support.daemon import LEVERET

GUEST = "guest\t[administrator]\n"


def test_it_is_private_whatever_the_umask_and_gone_after_a_stop(make_daemon):
    daemon = make_daemon(wrapper=["sh", "-c", 'umask 0 && exec "$@"', "sh"]).start()
    path = daemon.data_dir / "control.sock"
    assert stat.filemode(path.stat().st_mode) == "srw-------"
    assert daemon.stop() == 0
    assert not path.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
def test_another_user_is_refused_even_in_an_open_folder(daemon):
    daemon.data_dir.chmod(0o777)
    script = (  # It imports first, as that user may be unable to read this Python.
        "import encodings.idna, os, sys, leveret.broker.cli.rabbitmqctl.main\n"
        "from leveret.broker import cli\n"
        "os.setuid(65534); sys.argv = ['rabbitmqctl', 'list_users']; cli.main()"
    )
    options = {"cwd": daemon.data_dir, "env": {"LEVERET_DATA_DIR": "."}, "text": True}
    refused = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=False, **options
    )
    assert refused.returncode == 69
    assert "only the broker's own user and root may open control.sock" in refused.stderr


def test_a_stale_one_says_so_and_is_replaced(rabbitmqctl, daemon):
    daemon.kill()
    code, _, err = rabbitmqctl.run("list_users")
    assert (code, "no broker answers" in err) == (69, True)
    daemon.start()
    assert rabbitmqctl("-s", "list_users") == GUEST


def test_a_second_broker_leaves_it_alone(rabbitmqctl, daemon, make_daemon):
    same_folder = make_daemon("--data-dir", daemon.data_dir)
    same_socket = make_daemon("--control-socket", daemon.data_dir / "control.sock")
    assert same_folder.run() == same_socket.run() == 1
    assert "is in use by another broker" in same_socket.log
    assert rabbitmqctl("-s", "list_users") == GUEST


def test_a_file_in_its_place_is_kept(make_daemon, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert make_daemon("--control-socket", tmp_path / "notes").run() == 1
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_folder_may_have_a_longer_path_than_a_socket(
    rabbitmqctl, make_daemon, tmp_path, monkeypatch
):
    folder = tmp_path / ("é" * 100) / ("x" * 200)
    broker = make_daemon("--data-dir", folder).start()
    monkeypatch.setenv("LEVERET_DATA_DIR", str(folder))
    broker.kill()
    broker.start()
    assert rabbitmqctl("-s", "list_users") == GUEST


def test_a_broker_in_memory_has_one_if_it_is_named(rabbitmqctl, make_daemon, tmp_path, monkeypatch):
    monkeypatch.delenv("LEVERET_DATA_DIR")
    monkeypatch.setenv("LEVERET_IN_MEMORY", "true")
    assert "LEVERET_CONTROL_SOCKET" in rabbitmqctl.run("list_users").err
    make_daemon("--in-memory", "--control-socket", tmp_path / "s").start()
    monkeypatch.setenv("LEVERET_CONTROL_SOCKET", str(tmp_path / "s"))
    assert rabbitmqctl("-s", "list_users") == GUEST


def test_the_broker_serves_where_no_socket_can_be_made(make_daemon, tmp_path):
    daemon = make_daemon("--control-socket", tmp_path / "missing/s").start()
    daemon.connect()
    assert "no control socket at" in daemon.log


def test_a_broker_that_is_stuck_times_out(rabbitmqctl, daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    assert rabbitmqctl.run("list_users", "-t", 0.2).code == 75


def test_an_idle_client_does_not_hold_up_a_stop(rabbitmqctl, daemon, monkeypatch):
    monkeypatch.chdir(daemon.data_dir)
    with socket.socket(socket.AF_UNIX) as idle:
        idle.connect("control.sock")
        rabbitmqctl("list_users")
        assert daemon.stop() == 0


def test_a_link_to_leveret_is_rabbitmqctl(daemon, tmp_path):
    (tmp_path / "rabbitmqctl").symlink_to(LEVERET)
    env = {"LEVERET_DATA_DIR": daemon.data_dir}
    assert (
        subprocess.check_output([tmp_path / "rabbitmqctl", "-s", "list_users"], env=env, text=True)
        == GUEST
    )


def test_leverets_own_commands_use_it_too(shell, rabbitmqctl, daemon):
    shell("limits", "set", "max-queues=3", "--local")
    shell("limits", "--local", "set", "max-channels=4", "--of-user", "guest")
    assert shell("limits", "--local").split() == [
        *("VHOST", "USER", "LIMITS", "/", "-", "max-queues=3", "-", "guest", "max-channels=4")
    ]
    shell("policies", "--operator", "set", "cap", ".*", "max-length=1", "--local")
    assert "cap" in rabbitmqctl("list_operator_policies")
    shell("global-parameters", "set", "colour", '{"a": 1}', "--local")
    assert "a=1" in shell("global-parameters", "--local")
    assert "not JSON" in shell.refusal("parameters", "set", "shovel", "s", "{", "--local")
    channel = daemon.connect().channel()
    channel.consume(channel.queue(name="q"), consumer_tag="mine")
    assert "mine" in shell("consumers", "--local")
    assert "running" in shell("channels", "--local")
    assert shell("queues", "--field", "name", "--local").split() == ["NAME", "q"]
    assert "exclude" in shell.refusal("users", "--local", "--url", "http://127.0.0.1:1")


def test_it_has_no_path_prefix_and_a_name_in_events(rabbitmqctl, make_daemon, monkeypatch):
    broker = make_daemon("--management-path-prefix=api", "--event-exchange=/").start()
    monkeypatch.setenv("LEVERET_DATA_DIR", str(broker.data_dir))
    channel = broker.connect().channel()
    channel.consume(channel.bound_queue("amq.rabbitmq.event", "policy.set"))
    rabbitmqctl("set_policy", "cap", "^none$", '{"max-length": 1}')
    assert channel.delivery().headers["user_who_performed_action"] == "rmq-cli"
    assert "cap" in rabbitmqctl("list_policies")
