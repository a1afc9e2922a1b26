"""Which backend logs a client in, and what a bad one may and may not hold up."""

import asyncio
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from aiohttp import web

from leveret.broker.identity import chain
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import make_settings
from support import amqp_wire as wire
from support.amqp_client import ConnectionClosedError, eventually
from support.auth_service import usual
from support.management import Management
from support.ports import free_ports

BACKEND_FAILED = "403 .*an authentication backend failed"
SHOVEL = {
    "value": {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
}


def metric(broker, name):
    text = Management(broker.management_port).get("/metrics")
    return float(re.search(rf'auth_backend_{name}{{backend="http"}} (\S+)', text)[1])


def backends(api):
    return [(each["user"], each["auth_backend"]) for each in api.get("connections")]


@pytest.mark.parametrize(
    ("order", "first"), [("internal,http", "internal"), ("http,internal", "http")]
)
def test_the_first_backend_to_accept_wins(start, service, order, first, monkeypatch):
    monkeypatch.setattr(chain, "_PATIENCE_S", 100)  # A busy machine must not let the next overtake.
    broker = start(**service.settings(order), default_user="ops", default_pass="own")
    api = Management(broker.management_port, "ops:own")
    api.add_user("both", "", "%2F")
    for user, password in [("ops", "own"), ("app", "app"), ("both", "both")]:
        broker.connect(user, password)
    assert sorted(backends(api)) == [("app", "http"), ("both", first), ("ops", "internal")]
    with pytest.raises(ConnectionClosedError, match=r"403 .*invalid credentials for user 'app'"):
        broker.connect("app", "wrong")


def test_stored_users_do_not_log_in_unless_the_chain_has_them(start, service):
    broker = start(**service.settings("http"), default_pass="own")
    with pytest.raises(ConnectionClosedError, match="403"):
        broker.connect("guest", "own")


def test_one_backend_checks_the_password_and_the_stored_user_gives_the_rights(start, service):
    broker = start(**service.settings("internal,http+internal"))
    api = Management(broker.management_port)
    with pytest.raises(ConnectionClosedError, match="403"):
        broker.connect("app", "app")
    api.put("users/app", {"password_hash": "", "tags": "management"})
    api.put("permissions/%2F/app", {"configure": "^a", "write": ".*", "read": ".*"})
    api.put("user-limits/app/max-connections", {"value": 1})
    ch = broker.connect("app", "app").channel(confirm=True)
    assert ch.put(ch.queue(name="a"), "m") == [True]
    assert api.as_user("app:app:monitoring").get("whoami")["tags"] == ["monitoring", "management"]
    assert backends(api.as_user("app:app")) == [("app", "http+internal")]
    with pytest.raises(ConnectionClosedError, match="connection limit"):
        broker.connect("app", "app")

    api.put("permissions/%2F/app", {"configure": "", "write": "", "read": ""})
    with ch.fails(403):
        ch.put("a", "m")
    with ch.connection.fails(320):
        api.delete("users/app")
    assert {each.kind for each in service.asked} == {"user"}


def test_a_backends_user_gets_nothing_of_a_stored_user_of_its_name(start, service):
    broker = start(**service.settings(), default_user="ops", default_pass="own")
    stored = Management(broker.management_port, "ops:own")
    namesake = stored.as_user("ops:ops:management policymaker")
    broker.connect("ops", "own").channel().queue(name="secret")
    broker.connect("ops", "ops")
    assert backends(namesake) == [("ops", "http")]
    assert not namesake.get("whoami")["is_internal_user"]
    assert namesake.request("DELETE", "queues/%2F/secret").status == 401

    watcher = stored.as_user("ops:ops:monitoring")
    (theirs,) = (each for each in stored.get("connections") if each["auth_backend"] == "internal")
    assert watcher.request("DELETE", f"connections/{quote(theirs['name'])}").status == 401
    watcher.delete("connections/username/ops")
    assert backends(stored) == [("ops", "internal")]

    stored.put("queues/%2F/to")
    job = stored.post("queues/%2F/secret/move", {"destination": "to"})["id"]
    assert namesake.request("DELETE", f"jobs/{job}").status == 401
    stored.as_user("ops:ops:administrator").put("vhosts/new")
    assert stored.get("vhosts/new/permissions") == []


def test_a_link_needs_a_stored_author(start, service):
    broker = start(**service.settings(), default_user="ops", default_pass="own")
    api = Management(broker.management_port, "ops:ops:administrator")
    entry = {"vhost": "/", "component": "shovel", "name": "s", **SHOVEL}
    for refused in (
        api.request("PUT", "parameters/shovel/%2F/s", SHOVEL),
        api.request("POST", "definitions", {"parameters": [entry]}),
    ):
        assert refused.status in (400, 401)
        assert "a user whom the broker stores, and 'ops (http)' is not" in refused.body["reason"]
    assert api.get("parameters") == []
    api.post("definitions", {"parameters": [entry | {"defined_by": "ops"}]})
    api.put("policies/%2F/p", {"pattern": "^a", "definition": {"max-length": 5}})


def test_a_links_uri_logs_in_through_the_chain(start, service):
    broker = start(**service.settings())
    api, ch = Management(broker.management_port), broker.connect().channel(confirm=True)
    uri = f"amqp://app:app@{broker.host}:{broker.port}"
    ch.put(ch.queue(name="a", durable=True), "m")
    ch.queue(name="b", durable=True)
    api.put("parameters/shovel/%2F/s", {"value": SHOVEL["value"] | {"dest-uri": uri}})
    assert ch.fetch("b").text == "m"
    assert ("app", "http") in backends(api)


def test_a_backends_administrator_takes_a_backup_by_ticket(start, service):
    api = Management(start(**service.settings()).management_port, "app:app:administrator")
    ticket = api.post("backup/tickets")["ticket"]
    assert api.as_user("").request("GET", f"backup/tickets/{ticket}").status == 200


def test_loopback_users_are_held_whoever_vouches_for_them(start, service):
    broker = start(**service.settings(loopback_users="app"))
    api = Management(broker.management_port, "app:app:management")
    assert api.request("GET", "whoami").status == 200
    assert api.request("GET", "whoami", headers={"X-Forwarded-For": "192.0.2.1"}).status == 401


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"text": "perhaps"}, "said neither allow nor deny"),
        ({"text": "allowed"}, "said neither allow nor deny"),
        ({"text": ""}, "said neither allow nor deny"),
        ({"body": b"\xff\xfe"}, "said neither allow nor deny"),
        ({"text": "allow " + "tag " * 100_000}, "said over 16384 bytes"),
        ({"text": "allow", "status": 500}, "answered with status 500"),
        ({"status": 302, "headers": {"Location": "/x"}}, "answered with status 302"),
    ],
)
def test_nonsense_refuses_the_login_and_is_logged_and_counted(
    start, service, caplog, answer, cause
):
    broker = start(**service.settings(auth_http_method="get"))
    service.decide = lambda *_: web.Response(**answer)
    with pytest.raises(ConnectionClosedError, match=BACKEND_FAILED):
        broker.connect("app", "hunter2")
    assert f"failed on the login of user 'app': auth_http_user_path {cause}" in caplog.text
    assert "hunter2" not in caplog.text
    assert (metric(broker, "errors_total"), metric(broker, "requests_in_flight")) == (1, 0)


def test_a_backend_that_is_down_leaves_the_next_to_serve(start, service, caplog):
    service.port = free_ports(1)
    broker = start(**service.settings("http,internal", auth_http_method="get"))
    with pytest.raises(ConnectionClosedError, match=BACKEND_FAILED):
        broker.connect("app", "hunter2")
    assert "Cannot connect to host" in caplog.text
    assert "hunter2" not in caplog.text
    broker.connect()


def test_a_silent_backend_times_out(start, service, caplog):
    broker = start(**service.settings(auth_http_request_timeout=100))
    service.holds = lambda *_: True
    assert Management(broker.management_port, "app:app").request("GET", "whoami").status == 401
    assert "did not answer within 0.1 s" in caplog.text


def test_a_silent_backend_holds_up_neither_clients_nor_the_next_backend(start, service):
    broker = start(**service.settings("http,internal", auth_http_request_timeout=100_000))
    ch = broker.connect("app", "app").channel(confirm=True)
    queue = ch.queue()
    ch.put(queue, "before")
    service.holds = lambda kind, _: kind == "user"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(broker.connect, "late", "late")
        eventually(lambda: service.in_flight, "the login")
        assert ch.put(queue, "meanwhile") == [True]
        assert broker.connect().channel().count(queue) == 2
        assert not waiting.done()
        service.release()
        waiting.result().channel()


def test_the_broker_stops_while_clients_wait_for_a_backend(start, service):
    broker = start(**service.settings(auth_http_request_timeout=1_000_000))
    ch, api = broker.connect("app", "app").channel(), Management(broker.management_port, "b:b")
    service.holds = lambda *_: True
    ch.send("queue.declare", queue="q")
    with ThreadPoolExecutor() as pool:
        login = pool.submit(broker.connect, "late", "late")
        pool.submit(api.request, "GET", "whoami")
        eventually(lambda: service.in_flight == 3, "the requests")
        stopping = pool.submit(broker.stop)
        with ch.connection.fails(320):
            pass
        with pytest.raises(ConnectionClosedError, match="320"):
            login.result()
        stopping.result()


def test_waiting_for_a_backend_is_not_the_clients_time(start, service):
    broker = start(**service.settings(handshake_timeout=2000))
    service.holds = lambda *_: True
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(broker.connect, "app", "app")
        eventually(lambda: service.in_flight, "the login")
        asyncio.run(stay_silent_until_dropped(broker))
        service.release()
        waiting.result().channel()


async def stay_silent_until_dropped(broker):
    reader, writer = await asyncio.open_connection(broker.host, broker.port)
    await asyncio.gather(reader.read(), return_exceptions=True)
    writer.close()


async def log_in_at_once(broker, names):
    """Each sends its whole handshake in one write. Returns the writers, and tasks of the logins."""

    async def dial(name):
        reader, writer = await asyncio.open_connection(broker.host, broker.port)
        response, tuning = f"\0{name}\0{name}", {"channel_max": 1, "frame_max": 4096}
        writer.write(
            wire.PROTOCOL_HEADER
            + wire.method_frame(0, "connection.start-ok", mechanism="PLAIN", response=response)
            + wire.method_frame(0, "connection.tune-ok", **tuning)
            + wire.method_frame(0, "connection.open", virtual_host="/")
            + wire.method_frame(1, "channel.open")
        )
        opened = wire.method_frame(1, "channel.open-ok")
        return writer, asyncio.create_task(reader.readuntil(opened))

    return zip(*await asyncio.gather(*map(dial, names)), strict=True)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_a_thousand_clients_at_once_all_get_in_a_few_at_a_time(make_daemon, service):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    broker = make_daemon(*service.flags(), "--in-memory", management=True).start()
    broker.host, service.holds = "127.0.0.1", lambda *_: True
    writers, logins = await log_in_at_once(broker, [f"app{n % 500}" for n in range(1000)])
    await until(lambda: metric(broker, "requests_in_flight") == 1000 and service.in_flight >= 64)
    assert service.most_in_flight == 64
    service.release()
    await asyncio.gather(*logins)
    assert (
        Management(broker.management_port).get("overview")["object_totals"]["connections"] == 1000
    )
    for writer in writers:
        writer.close()


async def test_a_client_that_gives_up_frees_its_place(start, service):
    broker = start(**service.settings(auth_http_request_timeout=100_000))
    service.holds = lambda *_: True
    (writer,), (login,) = await log_in_at_once(broker, ["app"])
    await until(lambda: service.in_flight)
    writer.close()
    await asyncio.gather(login, return_exceptions=True)
    await until(lambda: metric(broker, "requests_in_flight") == 0)


@pytest.mark.parametrize(
    ("settings", "logins", "refusals"),
    [
        ({}, 3, 3),
        ({"auth_cache": "http"}, 1, 3),
        ({"auth_cache": "http", "auth_cache_refusals": True}, 1, 1),
        ({"auth_cache": "http", "auth_cache_ttl": 0}, 3, 3),
    ],
)
def test_the_cache_spares_the_backend(start, service, settings, logins, refusals):
    broker = start(**service.settings(**settings))
    for _ in range(3):
        connection = broker.connect("app", "app")
        with (ch := connection.channel()).fails(403):
            ch.queue(name="secret")
        with pytest.raises(ConnectionClosedError, match="403"):
            broker.connect("app", "wrong")
    assert (service.count("user", password="app"), service.count("vhost")) == (logins, logins)
    assert (service.count("user", password="wrong"), service.count("resource")) == (refusals,) * 2


def test_the_cache_keeps_no_failure_and_can_be_cleared(start, service):
    broker = start(**service.settings(auth_cache="http", auth_cache_refusals=True))
    service.decide = lambda *_: "nonsense"
    with pytest.raises(ConnectionClosedError, match=BACKEND_FAILED):
        broker.connect("app", "app")
    service.decide = usual
    ch = broker.connect("app", "app").channel(confirm=True)
    ch.publish("amq.fanout", "")
    service.decide = lambda *_: "deny"
    broker.connect("app", "app")
    Management(broker.management_port).delete("auth/cache")
    with pytest.raises(ConnectionClosedError, match="invalid credentials"):
        broker.connect("app", "app")
    with ch.fails(403):
        ch.publish("amq.fanout", "")


def test_a_cached_login_ends(start, service):
    api = Management(
        start(**service.settings(auth_cache="http", auth_cache_ttl=50)).management_port
    )
    app = api.as_user("app:app:management")
    app.get("whoami")
    service.decide = lambda *_: "deny"
    eventually(lambda: app.request("GET", "whoami").status == 401, "the login to be checked again")


def test_an_administrator_can_check_a_login(start, service):
    api = Management(start(**service.settings()).management_port)
    accepted = api.post("auth/check", {"username": "app", "password": "app:x"})
    assert accepted == {"accepted": True, "name": "app", "backend": "http", "tags": ["x"]}
    assert not api.post("auth/check", {"username": "app", "password": "no"})["accepted"]


def test_a_bearer_token_goes_to_no_backend_that_takes_none(start, service):
    api = Management(start(**service.settings()).management_port, "")
    assert api.request("GET", "whoami", headers={"Authorization": "Bearer t"}).status == 401
    assert api.as_user(":anything").request("GET", "whoami").status == 401
    assert service.asked == []


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"auth_backends": ""}, "auth_backends takes one or more of internal, http"),
        ({"auth_backends": "internal,kerberos"}, "auth_backends takes"),
        ({"auth_backends": "http+"}, "auth_backends takes"),
        ({"auth_backends": "http+internal+http"}, "auth_backends takes"),
        ({"auth_cache": "http"}, "auth_cache takes backends of auth_backends"),
        ({"auth_http_user_path": "ftp://host/"}, "auth_http_user_path must be an http"),
        ({"auth_http_tls_key": "key.pem"}, "need auth_http_tls_cert"),
    ],
)
def test_impossible_settings_are_named(settings, problem):
    with pytest.raises(SettingsError, match=problem):
        make_settings(settings)


def test_a_backend_that_cannot_work_stops_the_start(start, service):
    with pytest.raises(SettingsError, match="the http backend needs auth_http_vhost_path"):
        start(auth_backends="http", auth_http_user_path=service.url("user"))
    start(auth_backends="http+internal", auth_http_user_path=service.url("user")).connect()
