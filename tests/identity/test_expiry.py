"""Rights that end at a time, whichever backend gave them."""

import time
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection

import pytest

from leveret.broker.identity.http import HttpBackend
from support.amqp_client import TIMEOUT, ConnectionClosedError, eventually
from support.management import Management

HOUR_S = 3600
LOGIN = "app:app:administrator"


@pytest.fixture
def broker(start, service, monkeypatch):
    """The rights of its backend's users end in an hour."""
    authenticate, end_ms = HttpBackend.authenticate, int(time.time() + HOUR_S) * 1000

    async def for_an_hour(*arguments):
        principal = await authenticate(*arguments)
        principal.expires_ms = end_ms
        return principal

    monkeypatch.setattr(HttpBackend, "authenticate", for_an_hour)
    return start(**service.settings())


@pytest.fixture
def api(broker):
    return Management(broker.management_port, LOGIN)


def test_a_consumer_ends_and_gives_its_messages_back(broker):
    owner, ch = broker.connect().channel(confirm=True), broker.connect("app", "app").channel()
    owner.put(owner.queue(name="q"), "m")
    ch.consume("q")
    ch.delivery()
    broker.advance(HOUR_S - 600)
    ch.sync()
    with ch.connection.fails(320):
        broker.advance(600)
    assert owner.fetch("q").text == "m"
    with pytest.raises(ConnectionClosedError, match="403"):
        broker.connect("app", "app")


def test_a_move_stops(broker, api):
    owner = broker.connect().channel(confirm=True)
    owner.put(owner.queue(name="q"), "m")
    owner.queue(name="to")
    broker.block_publishers()
    job = f"jobs/{api.post('queues/%2F/q/move', {'destination': 'to'})['id']}"
    broker.advance(HOUR_S)
    admin = Management(broker.management_port)
    eventually(lambda: admin.get(job)["state"] == "failed", "the move to fail")
    assert admin.get(job)["error"] == "the credentials of user 'app' have expired"
    assert owner.count("q") == 1


def test_a_backups_ticket_is_void(broker, api):
    ticket = api.post("backup/tickets")["ticket"]
    broker.advance(HOUR_S)
    assert api.as_user("").request("GET", f"backup/tickets/{ticket}").status == 403


def test_a_request_whose_body_comes_too_late_is_refused(broker, service):
    with closing(HTTPConnection("127.0.0.1", broker.management_port, timeout=TIMEOUT)) as http:
        http.putrequest("PUT", "/api/queues/%2F/late")
        http.putheader("Authorization", f"Basic {b64encode(LOGIN.encode()).decode()}")
        http.putheader("Content-Length", "2")
        http.endheaders()
        attempts = (
            f"auth/attempts/{Management(broker.management_port).get('status')['node']}/source"
        )
        eventually(lambda: "'app'" in str(Management(broker.management_port).get(attempts)), "it")
        broker.advance(HOUR_S)
        http.send(b"{}")
        assert http.getresponse().status == 401
    assert not broker.connect().exists("queue", "late")
