"""Who may log in from another host. Each broker has a network namespace to itself."""

import json
import subprocess
import sys

import pytest

from leveret.broker.auth.passwords import hash_password
from support.amqp_client import TIMEOUT

ADDRESS = "192.0.2.1"
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
ISOLATED += [f'ip link set lo up; ip address add {ADDRESS}/32 dev lo; exec "$@"', "sh"]
CLIENT = """
import sys, pika
try:
    pika.BlockingConnection(pika.URLParameters(sys.argv[1])).close()
    print("admitted", end="")
except pika.exceptions.AMQPError as error:
    print(repr(error))
"""
ADMITTED = "admitted"
REFUSED = "can only connect via localhost"
GUEST = {"RABBITMQ_DEFAULT_USER": "guest", "RABBITMQ_DEFAULT_PASS": "guest"}


@pytest.fixture
def broker(make_daemon):
    """Set up as the image is, and not yet started."""
    if subprocess.run(["env", *ISOLATED, "true"], check=False).returncode != 0:
        pytest.skip("needs unshare, ip, and the right to make a network namespace")
    return make_daemon(wrapper=ISOLATED, env={"LEVERET_RABBITMQ_DIR": "."})


def log_in(broker, user="guest", password="guest", host=ADDRESS):
    inside = ["nsenter", "--target", str(broker.pid), "--user", "--net", "--preserve-credentials"]
    client = [sys.executable, "-c", CLIENT, broker.url_for(user, password, host=host)]
    return subprocess.check_output([*inside, *client], text=True, timeout=TIMEOUT)


def test_the_built_in_guest_is_told_what_to_set(broker):
    refusal = log_in(broker.start())
    for text in (refusal, broker.log):
        assert REFUSED in text
        assert "LEVERET_DEFAULT_USER and LEVERET_DEFAULT_PASS" in text
        assert "RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS also work" in text
    assert log_in(broker, host="127.0.0.1") == ADMITTED


@pytest.mark.parametrize("is_later_start", [False, True])
@pytest.mark.parametrize(("user", "password"), [("guest", "guest"), ("app", "secret")])
def test_explicit_credentials_work_from_anywhere(broker, user, password, is_later_start):
    if is_later_start:
        broker.start()
    broker.env |= {"RABBITMQ_DEFAULT_USER": user, "RABBITMQ_DEFAULT_PASS": password}
    assert log_in(broker.restart(), user, password) == ADMITTED
    assert (log_in(broker) == ADMITTED) == (user == "guest")


def test_a_password_that_was_chosen_is_not_replaced(broker):
    broker.env["RABBITMQ_DEFAULT_PASS"] = "first"
    broker.start().env |= GUEST
    assert "invalid credentials" in log_in(broker.restart())
    assert "not applied" in broker.log


@pytest.mark.parametrize(
    ("conf", "outcome"),
    [
        ("loopback_users.guest = false", ADMITTED),
        ("load_definitions = users.json", ADMITTED),
        ("load_definitions = users.json\nloopback_users.guest = true", REFUSED),
        ("default_pass = guest\nloopback_users.guest = true", REFUSED),
    ],
)
@pytest.mark.parametrize("is_later_start", [False, True])
def test_guest_by_file(broker, conf, outcome, is_later_start):
    if is_later_start:
        broker.start()
    write_guest(broker, password="guest")
    (broker.home / "rabbitmq.conf").write_text(conf)
    assert outcome in log_in(broker.restart())


@pytest.mark.parametrize(
    ("conf", "outcome"),
    [
        ("", REFUSED),
        ("default_pass = guest", ADMITTED),
        ("loopback_users.guest = false", ADMITTED),
        ("default_pass = secret", "invalid credentials"),
    ],
)
def test_the_guest_in_an_export_is_the_built_in_one(broker, conf, outcome):
    write_guest(broker, password_hash=hash_password("guest"))
    (broker.home / "rabbitmq.conf").write_text(f"load_definitions = users.json\n{conf}")
    assert outcome in log_in(broker.start())
    assert outcome in log_in(broker.restart())


def test_any_user_can_be_held_to_loopback_for_as_long_as_that_is_asked(broker):
    broker.env |= {"RABBITMQ_DEFAULT_USER": "ops", "RABBITMQ_DEFAULT_PASS": "secret"}
    (broker.home / "rabbitmq.conf").write_text("loopback_users.ops = true")
    assert REFUSED in log_in(broker.start(), "ops", "secret")
    assert log_in(broker, "ops", "secret", host="127.0.0.1") == ADMITTED
    (broker.home / "rabbitmq.conf").unlink()
    assert log_in(broker.restart(), "ops", "secret") == ADMITTED


def write_guest(broker, **password):
    rights = dict.fromkeys(("configure", "write", "read"), ".*")
    definitions = {
        "users": [{"name": "guest", **password}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "guest", "vhost": "/", **rights}],
    }
    (broker.home / "users.json").write_text(json.dumps(definitions))
