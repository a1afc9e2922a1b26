"""The image's stand-in for rabbitmqadmin, given the commands that Testcontainers gives it."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.management import Management

STAND_IN = Path(__file__).parents[2] / "docker/bin/rabbitmqadmin"

# Each command, where the API then shows its work, and some of what it shows.
DECLARATIONS = [
    ("vhost name=v/1 tracing=false", "vhosts/v%2F1", {"name": "v/1"}),
    ("user name=u password=a=b tags=management,monitoring", "users/u", {"name": "u"}),
    (
        "permission vhost=v/1 user=u configure= write=.* read=^r",
        "permissions/v%2F1/u",
        {"configure": "", "read": "^r"},
    ),
    (
        'queue name=q auto_delete=false durable=false arguments={"x-message-ttl":5}',
        "queues/%2F/q",
        {"durable": False, "arguments": {"x-message-ttl": 5, "x-queue-type": "classic"}},
    ),
    ("exchange name=x type=topic --vhost=/", "exchanges/%2F/x", {"type": "topic", "durable": True}),
    (
        "binding source=x destination=q routing-key=k destination-type=queue arguments={}",
        "bindings/%2F/e/x/q/q/k",
        {"routing_key": "k"},
    ),
    (
        'policy name=p pattern=^q definition={"max-length":1} priority=2 apply-to=queues',
        "policies/%2F/p",
        {"priority": 2, "apply-to": "queues"},
    ),
    (
        '--vhost=v/1 operator_policy name=p pattern=^q definition={"max-length":1}',
        "operator-policies/v%2F1/p",
        {"definition": {"max-length": 1}},
    ),
    (
        "parameter component=federation-upstream-set name=s value=[]",
        "parameters/federation-upstream-set/%2F/s",
        {"value": []},
    ),
    (
        "vhost_limit vhost=v/1 name=max-queues value=3",
        "parameters/vhost-limits/v%2F1/limits",
        {"value": {"max-queues": 3}},
    ),
]


def run(command, **env):
    words = [sys.executable, STAND_IN, *command.split()]
    return subprocess.run(words, env=env, capture_output=True, text=True, check=False)


def test_every_kind_is_declared_as_the_first_user(make_daemon):
    env = {"LEVERET_DEFAULT_USER": "app", "LEVERET_DEFAULT_PASS": "secret"}
    port = make_daemon(env=env, management=True).start().management_port
    for command, path, expected in DECLARATIONS:
        finished = run(f"declare {command}", LEVERET_MANAGEMENT_PORT=str(port), **env)
        assert finished.returncode == 0, finished.stderr
        assert Management(port, "app:secret").get(path).items() >= expected.items()
    assert Management(port, "u:a=b").get("whoami")["tags"] == ["management", "monitoring"]


@pytest.mark.parametrize(
    ("command", "code", "complaint"),
    [
        ("list queues", 64, "this is Leveret, which supports only declare"),
        ("declare queue durable=true", 2, "needs name="),
        ("declare queue name=q arguments={", 2, "arguments is not valid JSON"),
        ("declare queue q", 2, "KEY=VALUE"),
    ],
)
def test_what_it_cannot_do_it_says(command, code, complaint):
    refused = run(command, LEVERET_MANAGEMENT_PORT="0")
    assert refused.returncode == code
    assert complaint in refused.stderr


def test_it_finds_the_api_under_a_path_prefix(make_daemon):
    env = {"LEVERET_MANAGEMENT_PATH_PREFIX": "/mq"}
    port = make_daemon(env=env, management=True).start().management_port
    assert run("declare queue name=q", LEVERET_MANAGEMENT_PORT=str(port), **env).returncode == 0
    assert Management(port).get("/mq/api/queues/%2F/q")["name"] == "q"
