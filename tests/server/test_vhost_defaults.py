"""What new virtual hosts are given. The expected values are what RabbitMQ 4.2 makes of CONF."""

import json

import pytest

from leveret.broker.cli.configuration import gather
from support.management import Management

CONF = """
default_limits.vhosts.1.pattern = ^dev
default_limits.vhosts.1.max_queues = 1
default_limits.vhosts.2.max_connections = 7
default_policies.operator.a.vhost_pattern = ^dev
default_policies.operator.a.queue_pattern = ^q
default_policies.operator.a.message_ttl = 1h30m
default_policies.operator.a.max_length_bytes = 10MB
default_policies.operator.a.classic_queues.queue_version = 2
default_users.watcher.vhost_pattern = ^dev
default_users.watcher.tags = monitoring,management
default_users.watcher.password = first
default_users.watcher.write = ^$
default_users.nobody.vhost_pattern = ^dev
prometheus.tcp.listener = none
"""


@pytest.fixture
def daemon(make_daemon, tmp_path):
    (tmp_path / "rabbitmq.conf").write_text(CONF)
    env = {"LEVERET_RABBITMQ_DIR": tmp_path}
    return make_daemon("--bind", "127.0.0.1", env=env, management=True).start()


def limits(api):
    return {each["vhost"]: each["value"] for each in api.get("vhost-limits")}


def test_a_virtual_host_gets_those_that_match_it_and_only_once(daemon):
    api = Management(daemon.management_port)
    api.put("vhosts/dev1")
    assert limits(api) == {"/": {"max-connections": 7}, "dev1": {"max-queues": 1}}
    definition = {"max-length-bytes": 10_485_760, "message-ttl": 5_400_000}
    policy = {"vhost": "dev1", "name": "a", "pattern": "^q", "apply-to": "all", "priority": 0}
    assert api.get("operator-policies") == [policy | {"definition": definition}]
    rights = {"user": "watcher", "vhost": "dev1", "configure": ".*", "write": "^$", "read": ".*"}
    assert api.get("users/watcher/permissions") == [rights]
    assert api.as_user("watcher:first").get("whoami")["tags"] == ["monitoring", "management"]
    assert api.get("users/nobody")["password_hash"] == ""

    api.put("users/watcher", {"password": "second", "tags": "management"})
    api.delete("operator-policies/dev1/a")
    api.put("vhosts/dev1", {"description": "edited"})
    daemon.kill()
    api = Management(daemon.start().management_port)
    api.post("definitions", {"vhosts": [{"name": "dev1"}, {"name": "dev2"}]})
    assert [each["vhost"] for each in api.get("operator-policies")] == ["dev2"]
    assert [each["name"] for each in api.as_user("watcher:second").get("vhosts")] == [
        "dev1",
        "dev2",
    ]


def test_an_import_that_would_pass_a_default_limit_changes_nothing(daemon):
    api = Management(daemon.management_port)
    queues = [{"vhost": "dev1", "name": name, "durable": True} for name in "ab"]
    answer = api.request("POST", "definitions", {"vhosts": [{"name": "dev1"}], "queues": queues})
    assert answer.status == 400
    assert [each["name"] for each in api.get("vhosts") + api.get("users")] == ["/", "guest"]


def test_toml_and_json_say_the_same(tmp_path):
    file = tmp_path / "leveret.toml"
    file.write_text('[[vhost_defaults]]\npattern = "^a"\nusers.b = { password = "c" }')
    in_json = json.dumps([{"pattern": "^a", "users": {"b": {"password": "c"}}}])
    [default] = gather({}, {}, file).vhost_defaults
    assert (default.pattern, default.users["b"].password) == ("^a", "c")
    assert gather({"vhost_defaults": in_json}, {}, None).vhost_defaults == (default,)


@pytest.mark.parametrize(
    ("default", "cause"),
    [
        ({"limit": {}}, "unknown field `limit`"),
        ({"pattern": "^never", "users": {"u": {"read": "("}}}, "that match '^never'"),
        ({"operator_policies": {"p": {"pattern": "", "definition": {"x": 1}}}}, "'x' is not"),
    ],
)
def test_one_that_could_not_be_applied_stops_the_start(make_daemon, default, cause):
    daemon = make_daemon("--vhost-defaults", json.dumps([default]))
    assert daemon.run() != 0
    assert cause in daemon.log
