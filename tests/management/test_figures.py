"""The figures of queues, clients and the node follow what has happened."""

import ssl
from datetime import UTC, datetime, timedelta

import pika
import pytest
import trustme

from support.amqp_client import ConnectionClosedError, eventually
from support.management import Management

QUORUM = {"x-queue-type": "quorum"}


def chosen(described, *names):
    return [described[name] for name in names]


def test_the_head_timestamp_is_that_of_the_oldest_message_even_if_unacknowledged(embedded, api):
    def head():
        return api.get("queues/%2F/q")["head_message_timestamp"]

    channel = embedded.connect().channel(confirm=True)
    channel.queue({"x-max-priority": 1}, "q")
    assert head() is None
    for stamp, priority in ((100, 0), (200, 0), (300, 1)):
        channel.put("q", "m", timestamp=stamp, priority=priority)
    channel.put("q", "unstamped")
    urgent, first, second = (channel.fetch("q") for _ in range(3))
    for message, expected in ((urgent, 100), (first, 200), (second, None)):
        channel.ack(message)
        channel.sync()
        assert head() == expected


def test_a_queue_says_where_its_messages_are(embedded, api):
    places = "messages_ram", "message_bytes_ram", "messages_paged_out", "message_bytes_paged_out"
    channel = embedded.connect().channel(confirm=True)
    channel.queue(name="q", durable=True)
    channel.put("q", "x" * 1000, "y" * 1000, delivery_mode=2, timestamp=77)
    channel.put("q", "z" * 10)
    channel.fetch("q")
    shown = api.get("queues/%2F/q")
    assert chosen(shown, *places) == [3, 2010, 0, 0]
    assert chosen(shown, "messages_ready_ram", "messages_unacknowledged_ram") == [2, 1]
    assert chosen(shown, "messages_persistent", "message_bytes_persistent") == [2, 2000]


def test_the_head_timestamp_is_read_from_disk(daemon, api, spill):
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "x" * 1000, delivery_mode=2, timestamp=77)
    spill(daemon)
    scraped = 'rabbitmq_queue_head_message_timestamp{vhost="/",queue="q"} 77'
    api.port = daemon.restart().management_port
    (shown,) = api.get("queues")
    assert chosen(shown, "messages_ram", "message_bytes_paged_out") == [0, 1000]
    assert chosen(shown, "head_message_timestamp", "message_bytes_persistent") == [77, 1000]
    api.port = daemon.restart().management_port
    assert scraped in api.get("/metrics/per-object")


def test_queues_sort_by_a_costly_figure_that_is_not_shown(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    for name, size in (("a", 9000), ("b", 0), ("c", 4000)):
        channel.put(channel.queue(name=name), "x" * size)
    assert api.get("queues/detailed?sort=memory&columns=name") == [{"name": n} for n in "bca"]


def test_consumer_capacity_falls_while_messages_wait_for_room(embedded, api):
    def capacity():
        return api.get("queues/%2F/q")["consumer_capacity"]

    channel = embedded.connect().channel(confirm=True)
    channel.queue(name="q")
    assert capacity() == 0
    channel.qos(1)
    channel.consume("q")
    assert capacity() == 1
    channel.put("q", "a", "b")
    assert capacity() == 0
    channel.ack(channel.delivery())
    channel.delivery()
    assert capacity() == 1


def test_quorum_and_exclusive_queues_have_fields_of_their_own(embedded, api):
    channel = embedded.connect().channel()
    channel.queue(QUORUM | {"x-delivery-limit": 3}, "limited", durable=True)
    channel.queue(QUORUM | {"x-delivery-limit": -1}, "unlimited", durable=True)
    channel.queue(name="mine", exclusive=True)
    channel.queue(QUORUM | {"x-dead-letter-exchange": "amq.fanout"}, "with", durable=True)
    channel.queue(QUORUM, "without", durable=True)
    limited, mine, unlimited, *by_default = api.get("queues")
    assert [each["delivery_limit"] for each in by_default] == [20, "unlimited"]
    node = limited["node"]
    assert chosen(limited, "delivery_limit", "leader", "members") == [3, node, [node]]
    assert unlimited["delivery_limit"] == "unlimited"
    assert mine["owner_pid_details"]["name"] == api.get("connections")[0]["name"]
    assert mine.keys().isdisjoint({"delivery_limit", "leader"})


def test_statistics_can_be_left_out(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), "m")
    for path in ("overview", "queues/%2F/q", "vhosts/%2F", "exchanges/%2F/amq.default"):
        assert "message_stats" in api.get(path)
        assert "message_stats" not in api.get(f"{path}?disable_stats=true")
    assert [api.get(f"overview?disable_stats={on}")["disable_stats"] for on in "01"] == [0, 1]
    brief, whole = api.get("queues/%2F/q?brief=true"), api.get("queues/%2F/q")
    assert whole.keys() - brief.keys() >= {"memory", "head_message_timestamp"}
    assert brief["messages"] == 1
    assert api.get("queues?disable_stats=true")[0].keys().isdisjoint({"messages", "memory"})
    assert api.get("queues?disable_stats=true&enable_queue_totals=true")[0]["messages"] == 1


def test_a_channel_shows_its_open_transaction(embedded, api):
    channel = embedded.connect().channel()
    channel.put(channel.queue(name="q"), "m")
    message = channel.fetch("q")
    channel.call("tx.select")
    channel.put("q", "a", "b")
    channel.ack(message)
    channel.sync()
    assert chosen(api.get("channels")[0], "messages_uncommitted", "acks_uncommitted") == [2, 1]
    (connection,), vhost = api.get("connections"), api.get("vhosts/%2F")
    assert chosen(vhost, "recv_oct", "send_oct") == chosen(connection, "recv_oct", "send_oct")
    assert 5 < connection["send_cnt"] < connection["send_oct"]
    assert 5 < connection["recv_cnt"] < connection["recv_oct"]


def test_the_breakdown_of_memory_adds_up(embedded, api):
    path = f"nodes/{api.get('overview')['node']}"
    before = api.get(f"{path}/memory")["memory"]
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(), "x" * 1_000_000)
    node = api.get(f"{path}?memory=true")
    after = node["memory"]
    assert after["binary"] - before["binary"] >= 1_000_000
    assert all(after[use] > before[use] for use in ("connection_other", "metadata_store"))
    sizes = [size for size in after.values() if isinstance(size, int)]
    assert (sum(sizes), after["total"]["allocated"]) == (after["total"]["rss"], node["mem_used"])
    assert 0 < api.get(f"{path}/memory/relative")["memory"]["binary"] < 100


def test_logins_are_counted(embedded, api):
    path = f"auth/attempts/{api.get('overview')['node']}"
    api.delete(path)
    embedded.connect()
    for _ in range(2):
        with pytest.raises(ConnectionClosedError):
            embedded.connect(user="eve", password="wrong")
    assert api.as_user("mal:wrong").request("GET", "whoami").status == 401
    api.put("vhosts/v")
    counts = "auth_attempts", "auth_attempts_succeeded", "auth_attempts_failed"
    by_protocol = {each["protocol"]: chosen(each, *counts) for each in api.get(path)}
    assert by_protocol == {"amqp091": [3, 1, 2], "http": [3, 2, 1]}
    (eve,) = api.get(f"{path}/source?name=eve")
    assert chosen(eve, "protocol", "remote_address", *counts) == ["amqp091", "127.0.0.1", 2, 0, 2]


def test_a_hashed_password_logs_in(embedded, api):
    hashed = api.get("auth/hash_password/p%C3%A4ss%2F")["ok"]
    api.put("users/ann", {"password_hash": hashed, "tags": "management"})
    assert api.as_user("ann:päss/").get("whoami")["name"] == "ann"


def test_deprecated_features_are_listed_once_they_are_used(embedded, api):
    def used(client=api):
        return {each["name"] for each in client.get("deprecated-features/used")}

    channel = embedded.connect().channel()
    channel.queue(exclusive=True)
    channel.queue(durable=True)
    channel.qos(1)
    assert used() == set()
    channel.queue()
    assert used() == {"transient_nonexcl_queues"}
    channel.qos(1, shared=True)
    definition = {"ha-mode": "all", "queue-master-locator": "client-local"}
    api.put("policies/%2F/p", {"pattern": "", "definition": definition})
    assert used() == {each["name"] for each in api.get("deprecated-features")}
    assert used(api.add_user("outsider", "management")) == set()


@pytest.fixture
def secured(make_daemon, tmp_path):
    """A daemon whose certificate ends in 20 days, and whose authority's ends after 2050."""
    authority = trustme.CA()
    end = datetime.now(UTC) + timedelta(days=20)
    own = authority.issue_cert("127.0.0.1", not_after=end)
    own.private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.cert_pem.write_to_path(tmp_path / "ca")
    options = "--tls-cert", tmp_path / "pem", "--tls-ca", tmp_path / "ca", "--tls-port", 0
    daemon = make_daemon(*options, management=True).start()
    return Management(daemon.management_port), authority, end


def test_the_certificate_in_use_is_checked_for_its_end(secured, tmp_path):
    api, authority, end = secured
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")

    def check(period):
        return api.request("GET", f"health/checks/certificate-expiration/{period}")

    periods = "19/days", "2/weeks", "21/days", "3/weeks", "1/months", "x/days", "1/aeons"
    assert [check(each).status for each in periods] == [200, 200, 503, 503, 503, 400, 400]
    (expiring,) = check("1/years").body["expired"]
    assert expiring["certfile_expires_on"] == [f"{end:%Y-%m-%d %H:%M:%S}"]
    assert [each["setting"] for each in check("999999/years").body["expired"]] == [
        "tls_cert",
        "tls_ca",
    ]


def test_a_connection_shows_its_tls_session(secured):
    api, authority, _ = secured
    context = ssl.create_default_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256")
    authority.configure_trust(context)
    start, end = datetime(2020, 1, 2, tzinfo=UTC), datetime(2090, 3, 4, tzinfo=UTC)
    own = authority.issue_cert("a.test", common_name="ann", not_before=start, not_after=end)
    own.configure_cert(context)
    (port,) = {e["port"] for e in api.get("overview")["listeners"] if e["protocol"] == "amqp/ssl"}
    address = pika.ConnectionParameters("127.0.0.1", port, ssl_options=pika.SSLOptions(context))
    with pika.BlockingConnection(address):
        (shown,) = eventually(lambda: api.get("connections"), "the connection")
    session = chosen(shown, "ssl_protocol", "ssl_key_exchange", "ssl_cipher", "ssl_hash")
    assert session == ["tlsv1.2", "ecdhe_ecdsa", "aes_128_gcm", "aead"]
    assert shown["peer_cert_subject"].startswith("CN=ann,")
    assert "Testing CA" in shown["peer_cert_issuer"]
    assert shown["peer_cert_validity"] == "2020-01-02T00:00:00Z - 2090-03-04T00:00:00Z"
