"""Backends other than the stored users, across a failover."""

import pytest

from support.auth_service import AuthService
from support.oauth import ADMINISTRATOR, Issuer

pytestmark = pytest.mark.cluster


def test_the_next_leader_asks_the_backend_too(make_cluster):
    with AuthService() as service:
        cluster = make_cluster(*service.flags()).start()
        leader = cluster.leader()
        channel = leader.connect(user="app", password="app").channel(confirm=True)
        assert channel.put(channel.queue(name="q", durable=True), "m", delivery_mode=2) == [True]
        leader.kill()
        channel = cluster.leader().connect(user="app", password="app").channel()
        assert channel.drain("q") == ["m"]
        with channel.fails(403):
            channel.queue(name="secret")


def test_the_next_leader_takes_tokens_and_their_renewals(make_cluster):
    with Issuer() as issuer:
        oauth = "--oauth-resource-server-id=rabbitmq", f"--oauth-issuer={issuer.url}"
        cluster = make_cluster("--auth-backends=internal,oauth", *oauth).start()
        leader, token = cluster.leader(), issuer.sign(scope=ADMINISTRATOR)
        channel = leader.connect(password=token).channel(confirm=True)
        assert channel.put(channel.queue(name="q", durable=True), "m", delivery_mode=2) == [True]
        issuer.publish("one", "two")
        leader.kill()
        leader = cluster.leader()
        connection = leader.connect(password=token)
        renewal = issuer.sign(kid="two")
        connection.control.call("connection.update-secret", new_secret=renewal, reason="due")
        assert connection.channel().drain("q") == ["m"]
        assert leader.api.as_user(f":{token}").get("whoami")["name"] == "alice"


def test_a_node_with_a_backend_that_cannot_work_does_not_start(make_cluster):
    (node,) = make_cluster("--auth-backends=http", size=1).nodes
    assert node.run() != 0
    assert "the http backend needs auth_http_user_path" in node.log
