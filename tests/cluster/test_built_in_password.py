"""A node that advertises off loopback. It binds only to loopback, and nobody dials it."""

import json

import pytest

from leveret.broker.auth.passwords import hash_password
from support.amqp_client import ConnectionClosedError

pytestmark = pytest.mark.cluster

ELSEWHERE = "--advertise=node.invalid"


@pytest.fixture
def lone(make_cluster):
    return make_cluster("--min-in-sync=1", size=1)


def assert_refused(node):
    assert node.run() == 1
    assert "user guest has the built-in password" in node.log.splitlines()[-1]
    assert "LEVERET_DEFAULT_PASS" in node.log.splitlines()[-1]


def assert_only_this_password_works(cluster, password):
    leader = cluster.start().leader()
    leader.connect(password=password)
    with pytest.raises(ConnectionClosedError):
        leader.connect()


def test_a_new_cluster_needs_a_password(lone):
    [node] = lone.nodes
    node.options.append(ELSEWHERE)
    assert_refused(node)
    assert lone.state() is None
    node.env["LEVERET_DEFAULT_PASS"] = "chosen"
    assert_only_this_password_works(lone, "chosen")


def test_a_stored_built_in_password_must_be_replaced_and_then_needs_no_setting(lone):
    node = lone.start().leader()
    assert node.stop() == 0
    node.options.append(ELSEWHERE)
    assert_refused(node)
    node.env |= {"LEVERET_DEFAULT_USER": "admin", "LEVERET_DEFAULT_PASS": "chosen"}
    assert_refused(node)  # That would add an administrator, and leave guest as it is.

    node.env["LEVERET_DEFAULT_USER"] = "guest"
    assert_only_this_password_works(lone, "chosen")
    assert node.stop() == 0
    del node.env["LEVERET_DEFAULT_USER"], node.env["LEVERET_DEFAULT_PASS"]
    assert_only_this_password_works(lone, "chosen")


def test_definitions_may_set_the_password_but_not_bring_the_built_in_one(lone, tmp_path):
    def define(password):
        rights = {"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
        users = [{"name": "guest", "password_hash": hash_password(password)}]
        file.write_text(
            json.dumps({"vhosts": [{"name": "/"}], "users": users, "permissions": [rights]})
        )

    [node], file = lone.nodes, tmp_path / "definitions.json"
    node.options += [ELSEWHERE, f"--definitions={file}"]
    define("guest")
    assert_refused(node)
    define("chosen")
    assert_only_this_password_works(lone, "chosen")
