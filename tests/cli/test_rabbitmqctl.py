"""What the transcript cannot show of rabbitmqctl: its effects, and its differences."""

import json
import socket
from pathlib import Path

import pytest

from support.amqp_client import ConnectionClosedError, eventually
from support.auth_service import AuthService

ALL = ".*", ".*", ".*"


@pytest.fixture
def daemon(make_daemon):
    """With the HTTP API off."""
    return make_daemon().start()


def test_a_start_up_script_replaces_guest_and_it_lasts(rabbitmqctl, daemon):
    rabbitmqctl("delete_user", "guest")
    rabbitmqctl("add_vhost", "shop")
    rabbitmqctl("add_user", "ann", stdin=b"-first\n")
    rabbitmqctl("set_user_tags", "ann", "administrator", "protected")
    rabbitmqctl("change_password", "--", "ann", "-second")
    rabbitmqctl("-p", "shop", "set_permissions", "ann", *ALL)
    daemon.kill()
    daemon.start().connect(user="ann", password="-second", vhost="shop")
    assert rabbitmqctl("-s", "list_users") == "ann\t[administrator, protected]\n"
    assert rabbitmqctl("-s", "list_permissions", "-p", "shop") == "ann\t.*\t.*\t.*\n"
    assert "control socket: PUT /api/users/ann" in daemon.log
    assert "second" not in daemon.log


def test_a_hash_that_it_makes_logs_in(rabbitmqctl, daemon):
    hashed = rabbitmqctl("-q", "hash_password", "secret").strip()
    rabbitmqctl("add_user", "ann", hashed, "--pre-hashed-password")
    assert rabbitmqctl("-q", "authenticate_user", "ann", stdin=b"secret\n") == "Success\n"
    rabbitmqctl("clear_password", "ann")
    assert rabbitmqctl.run("authenticate_user", "ann", "").code == 65


def test_a_login_is_tried_on_every_backend(rabbitmqctl, make_daemon, monkeypatch):
    with AuthService() as service:
        monkeypatch.setenv("LEVERET_DATA_DIR", str(make_daemon(*service.flags()).start().data_dir))
        assert rabbitmqctl("-q", "authenticate_user", "app", "app") == "Success\n"
        wrong = rabbitmqctl.run("authenticate_user", "app", "wrong")
    unanswered = rabbitmqctl.run("authenticate_user", "other", "other")
    assert (wrong.code, unanswered.code) == (65, 65)
    assert "invalid credentials" in wrong.err
    assert "backend failed" in unanswered.err


def test_a_shovel_runs_in_a_vhost_that_no_user_may_enter(rabbitmqctl, daemon):
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="from", durable=True), "hi")
    rabbitmqctl("add_vhost", "far")
    ends = {
        "src-uri": "amqp://",
        "src-queue": "from",
        "dest-uri": "amqp:///far",
        "dest-queue": "to",
    }
    code, _, err = rabbitmqctl.run("set_parameter", "shovel", "out", json.dumps(ends))
    assert (code, "delivers to virtual host 'far'" in err) == (0, True)
    eventually(lambda: rabbitmqctl("-s", "list_queues", "-p", "far") == "to\t1\n", "the shovel")
    (shovel,) = json.loads(rabbitmqctl("shovel_status", "--formatter=json"))
    assert (shovel["name"], shovel["state"]) == ("out", "running")
    assert "link" in rabbitmqctl("list_connections")
    rabbitmqctl("restart_shovel", "out")
    rabbitmqctl("delete_shovel", "out")
    assert rabbitmqctl("-q", "shovel_status") == rabbitmqctl("-q", "federation_status") == ""


@pytest.mark.parametrize("name", ["a\tb\nc\x1b[2J", "{vhost}{0}%s", "../é ?#", "..", "\u202e\x85"])
def test_users_text_stays_text(rabbitmqctl, daemon, name):
    printed = rabbitmqctl("add_vhost", name) + rabbitmqctl("add_user", name, "secret")
    printed += rabbitmqctl("set_permissions", "-p", name, name, *ALL)
    listed = rabbitmqctl("-s", "list_permissions", "-p", name)
    assert (listed.count("\t"), listed.count("\n")) == (3, 1)
    as_json = rabbitmqctl("list_user_permissions", name, "--formatter", "json")
    assert [each["vhost"] for each in json.loads(as_json)] == [name]
    printed += as_json + rabbitmqctl.run("add_user", name, "again").err
    for formatter in ("csv", "pretty_table"):
        printed += rabbitmqctl("list_vhosts", "--formatter", formatter)
    assert printed.replace("\n", "").isprintable()


def test_a_connection_is_closed_by_its_pid_with_the_reason(rabbitmqctl, daemon):
    closed, spared = daemon.connect(), daemon.connect()
    closed.channel()
    (pid,) = rabbitmqctl("-s", "list_channels", "connection").split()
    assert pid in rabbitmqctl("-s", "list_connections", "pid").split()
    rabbitmqctl("close_connection", pid, "再见\r\nX-Header: no")
    with pytest.raises(ConnectionClosedError, match=r"再见\\r\\nX-Header: no"):
        closed.channel()
    spared.channel()


def test_closing_many_connections_keeps_to_its_scope(rabbitmqctl, daemon):
    rabbitmqctl("add_vhost", "shop")
    rabbitmqctl("add_user", "ann", "pw")
    rabbitmqctl("set_permissions_globally", "ann", *ALL)
    for login in [{}] * 2 + [{"user": "ann", "password": "pw", "vhost": "shop"}] * 3:
        daemon.connect(**login)

    def left(*command):
        rabbitmqctl(*command, "bye")
        return sorted(rabbitmqctl("-s", "list_connections", "user").split())

    assert left("close_all_connections", "-p", "shop", "--limit", 1) == ["ann"] * 2 + ["guest"] * 2
    assert left("close_all_user_connections", "guest") == ["ann"] * 2
    assert left("close_all_connections") == ["ann"] * 2
    assert left("close_all_connections", "--global") == []


def test_definitions_pass_through_a_pipe(rabbitmqctl, daemon):
    rabbitmqctl("add_vhost", "shop")
    exported = rabbitmqctl("export_definitions", "-")
    assert json.loads(exported) == json.loads(
        rabbitmqctl("export_definitions", "-", "--formatter=json")
    )
    rabbitmqctl("delete_vhost", "shop")
    assert rabbitmqctl.run("import_definitions", stdin=b"{").code == 65
    rabbitmqctl("import_definitions", stdin=exported.encode())
    assert rabbitmqctl("-s", "list_vhosts").split() == ["/", "shop"]


def test_status_describes_the_node(rabbitmqctl, daemon, monkeypatch):
    monkeypatch.setenv("LEVERET_PORT", str(daemon.port))
    assert json.loads(rabbitmqctl("status", "--formatter=json"))["pid"] == daemon.pid
    assert f"port: {daemon.port}, protocol: amqp" in rabbitmqctl("status")
    (name,) = json.loads(rabbitmqctl("cluster_status", "--formatter=json"))["running_nodes"]
    assert f"Running Nodes\n\n{name}\n" in rabbitmqctl("cluster_status")
    rabbitmqctl("await_online_nodes", 1)
    assert rabbitmqctl.run("await_online_nodes", 2, "-t", 0.5).code == 70
    rabbitmqctl("check_port_listener", daemon.port)
    assert rabbitmqctl.run("check_protocol_listener", "mqtt").code == 69


def test_stop_returns_once_the_broker_has_stopped_cleanly(rabbitmqctl, daemon):
    rabbitmqctl("stop")
    assert daemon.process.poll() == 0
    assert rabbitmqctl.run("stop").code == 69


def test_a_command_for_another_node_changes_nothing_here(rabbitmqctl, daemon):
    assert rabbitmqctl.run("-n", "rabbit@elsewhere", "delete_user", "guest").code == 69
    for node in ("rabbit", "rabbit@localhost", f"rabbit@{socket.gethostname()}"):
        assert "guest" in rabbitmqctl("-n", node, "list_users")


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["add_user", "ann", "hunter2", "extra"],
        ["purge_queue", "q", "-p", ""],
        ["delete_vhost", ""],
        ["list_users", "--if-empty"],
        ["list_users", "--formatter", "erlang"],
        ["list_queues", "nope"],
        ["stop_app"],
        ["help", "eval"],
    ],
)
def test_a_mistake_is_refused_in_one_line_without_a_broker(rabbitmqctl, words):
    code, _, err = rabbitmqctl.run(*words)
    assert (code, err.count("\n"), "hunter2" in err) == (64, 1, False)


def test_help_gives_each_commands_arguments(rabbitmqctl):
    usage = "set_policy NAME PATTERN DEFINITION [--priority=...] [--apply-to=...]"
    assert usage in rabbitmqctl("help")
    assert rabbitmqctl("set_policy", "--help").endswith(f"\n\n  {usage}\n")


@pytest.mark.parametrize(
    ("command", "empty"),
    [
        ("list_vhosts", "tags description"),
        ("list_exchanges", "policy"),
        ("list_bindings", "source_name"),
        (
            "list_queues",
            "policy operator_policy exclusive_consumer_pid disk_reads disk_writes online",
        ),
        ("list_channels", ""),
        ("list_consumers", ""),
        ("list_connections", "container_id"),
    ],
)
def test_every_column_has_a_source(rabbitmqctl, daemon, command, empty):
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", exclusive=True), "taken", "waiting", timestamp=1)
    channel.qos(1)
    channel.consume("q", exclusive=True)
    columns = rabbitmqctl.run(command, "nope").err.partition(" only ")[2]
    row = json.loads(rabbitmqctl(command, columns, "--formatter=json"))[-1]
    assert list(row) == columns.strip().split(", ")
    blank = {name for name, value in row.items() if value == ""}
    assert {name for name in blank if not name.startswith(("ssl_", "peer_cert_"))} <= {
        *empty.split()
    }


def test_feature_flags_are_on_already(rabbitmqctl, daemon):
    assert "quorum_queue\tenabled\n" in rabbitmqctl("list_feature_flags")
    rabbitmqctl("enable_feature_flag", "all")
    rabbitmqctl("enable_feature_flag", "quorum_queue")
    assert rabbitmqctl.run("enable_feature_flag", "nope").code == 64


def test_the_manual_names_every_command(rabbitmqctl):
    manual = Path(__file__).parents[2].joinpath("docs/rabbitmqctl.md").read_text()
    names = [line.split()[0] for line in rabbitmqctl("help").splitlines()[2:]]
    assert (len(names) > 60, [name for name in names if f"`{name}`" not in manual]) == (True, [])
