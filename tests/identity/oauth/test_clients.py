"""Real clients with tokens, on a broker whose clock the test moves."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import aio_pika
import aiohttp
import pika
import pytest

from leveret.broker.identity.oauth import provider
from support.amqp_client import eventually
from support.embedded import Embedded
from support.management import Management
from support.oauth import ADMINISTRATOR, KEYS, public_jwk

HOUR_S = 3600


@pytest.fixture
def broker(issuer):
    settings = {"oauth_resource_server_id": "rabbitmq", "oauth_issuer": issuer.url}
    names = {"oauth_preferred_username_claims": "name"}
    with Embedded(management=True, auth_backends="oauth,internal", **settings, **names) as running:
        yield running


def with_pika(broker, token):
    credentials = pika.PlainCredentials("", token)
    return pika.BlockingConnection(
        pika.ConnectionParameters(broker.host, broker.port, credentials=credentials, heartbeat=0)
    )


def for_a_day(issuer, **claims):
    return issuer.sign(exp=int(time.time()) + 24 * HOUR_S, **claims)


def bearing(broker, token, path="whoami"):
    headers = {"Authorization": f"Bearer {token}"}
    return Management(broker.management_port).request("GET", path, headers=headers)


def test_a_pika_consumer_ends_with_its_token_unless_that_is_renewed(broker, issuer):
    lapsing, renewing = with_pika(broker, issuer.sign()), with_pika(broker, issuer.sign())
    own = broker.connect().channel(confirm=True)
    queues = [own.queue(), own.queue()]
    deliveries = [
        each.channel().consume(queue)
        for each, queue in zip((lapsing, renewing), queues, strict=True)
    ]
    for queue, incoming in zip(queues, deliveries, strict=True):
        own.put(queue, "before")
        assert next(incoming)[2] == b"before"

    renewing.update_secret(for_a_day(issuer), "it is due")
    broker.advance(HOUR_S + 1)
    for queue in queues:
        own.put(queue, "after")
    assert next(deliveries[1])[2] == b"after"
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="credential expired"):
        next(deliveries[0])
    own.assert_count(queues[0], 2)
    broker.advance(24 * HOUR_S)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="credential expired"):
        next(deliveries[1])


async def test_an_aio_pika_consumer_ends_with_the_token_that_renewed_it(broker, issuer):
    connection = await aio_pika.connect(
        f"amqp://ignored:{issuer.sign()}@{broker.host}:{broker.port}/?heartbeat=0"
    )
    closed, received = asyncio.Queue(), asyncio.Queue()
    connection.close_callbacks.add(lambda _, error: closed.put_nowait(error))
    channel = await connection.channel()
    queue = await channel.declare_queue("jobs")
    await queue.consume(received.put, no_ack=True)
    await connection.update_secret(for_a_day(issuer), reason="it is due")
    broker.advance(HOUR_S + 1)
    await channel.default_exchange.publish(aio_pika.Message(b"job", user_id="alice"), "jobs")
    assert (await received.get()).body == b"job"
    broker.advance(24 * HOUR_S)
    assert "credential expired" in str(await closed.get())


@pytest.mark.parametrize(
    "claims",
    [{"sub": "eve"}, {"sub": "eve", "name": "alice"}, {"exp": 1}, {"aud": "other"}, {"kid": "two"}],
    ids=str,
)
def test_only_a_good_token_of_the_same_subject_renews(broker, issuer, claims):
    connection = with_pika(broker, issuer.sign())
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"530.*secret was refused"):
        connection.update_secret(issuer.sign(**claims), "it is due")


def test_a_narrower_token_takes_rights_from_what_is_running(broker, issuer):
    connection, own = broker.connect("", issuer.sign()), broker.connect().channel(confirm=True)
    publisher, consumer, queue = connection.channel(confirm=True), connection.channel(), own.queue()
    consumer.consume(queue, no_ack=True)
    publisher.put(queue, "before")
    assert consumer.delivery().body == b"before"
    narrow = issuer.sign(scope="rabbitmq.configure:*/*")
    connection.control.call("connection.update-secret", new_secret=narrow, reason="less")
    with publisher.fails(403):
        publisher.put(queue, "refused")
    own.put(queue, "after")
    own.assert_count(queue, 1)


def test_a_token_that_bears_a_stored_users_name_has_none_of_its_rights(broker, issuer):
    token = issuer.sign(sub="guest", scope="rabbitmq.read:*/logs rabbitmq.tag:management")
    channel = broker.connect("guest", token).channel()
    with channel.fails(403):
        channel.queue()
    assert bearing(broker, token, "users").status == 401


def test_http_takes_a_token_as_bearer_or_as_password(broker, issuer, caplog):
    token = issuer.sign(scope=ADMINISTRATOR)
    expected = {"name": "alice", "tags": ["administrator"], "is_internal_user": False}
    assert bearing(broker, token).body == expected
    assert Management(broker.management_port, f":{token}").get("whoami") == expected
    assert bearing(broker, issuer.sign()).status == 401
    expired = issuer.sign(scope=ADMINISTRATOR, exp=1)
    refusal = bearing(broker, expired)
    assert refusal.status == 401
    assert "a token was refused: it expired" in caplog.text
    assert expired.rpartition(".")[2] not in caplog.text + json.dumps(refusal.body)


def test_a_token_may_be_as_long_as_a_large_companys(broker, issuer):
    token = issuer.sign(scope=ADMINISTRATOR, groups=[f"group-{n:030}" for n in range(400)])
    assert len(token) > 20_000
    assert with_pika(broker, token).channel().queue_declare("q")
    assert bearing(broker, token).status == 200


def test_tokens_that_wait_for_a_hanging_provider_delay_no_other(
    issuer, key_file, start, monkeypatch
):
    monkeypatch.setattr(provider, "_TIMEOUT", aiohttp.ClientTimeout(total=100))
    answer = threading.Event()
    issuer.pages[KEYS] = lambda _: answer.wait(100) and {"keys": [public_jwk("two")]}
    settings = {"oauth_issuer": issuer.url, "oauth_signing_keys": {"one": key_file}}
    broker = start(auth_backends="internal,oauth", oauth_resource_server_id="rabbitmq", **settings)
    api, waiting = Management(broker.management_port), 'in_flight{backend="oauth"} 70'
    with ThreadPoolExecutor(70) as threads:
        logins = threads.map(broker.connect, [""] * 70, [issuer.sign(kid="two")] * 70)
        try:
            eventually(lambda: waiting in api.get("/metrics"), "the logins")
            assert broker.connect("", issuer.sign()).is_open
        finally:
            answer.set()
        assert all(each.is_open for each in logins)


def test_many_clients_get_in_across_a_rotation_on_one_reading_of_the_keys(broker, issuer):
    broker.connect("", issuer.sign())
    issuer.publish("two")
    token = issuer.sign(kid="two", scope=ADMINISTRATOR)
    with ThreadPoolExecutor(50) as threads:
        assert all(each.is_open for each in threads.map(broker.connect, [""] * 200, [token] * 200))
    assert issuer.count(KEYS) == 2
    assert bearing(broker, issuer.sign(scope=ADMINISTRATOR)).status == 401
