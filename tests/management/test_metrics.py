"""Scrapes, as Prometheus's own Python client reads them."""

from prometheus_client.parser import text_string_to_metric_families

from support.management import Management

# What RabbitMQ's Grafana overview asks for.
DASHBOARD = """
    identity_info build_info erlang_uptime_seconds process_resident_memory_bytes
    resident_memory_limit_bytes disk_space_available_bytes disk_space_available_limit_bytes
    process_open_fds process_max_fds connections channels queues connections_opened_total
    connections_closed_total channels_opened_total channels_closed_total queues_declared_total
    queues_created_total queues_deleted_total queue_messages_ready queue_messages_unacked
    global_publishers global_consumers message_size_bytes_count message_size_bytes_sum
"""
# What the alert rules of RabbitMQ's cluster operator ask for, but for links between Erlang nodes.
ALERTS = """
    identity_info build_info alarms_memory_used_watermark alarms_free_disk_space_watermark
    alarms_file_descriptor_limit process_open_fds process_max_fds connections
    connections_opened_total connections_closed_total disk_space_available_bytes
    disk_space_available_limit_bytes channel_messages_unroutable_dropped_total
    channel_messages_unroutable_returned_total
"""


def scrape(api, path="/metrics"):
    """Values by name, or by name and queue, or by name and bucket."""
    found = {}
    for family in text_string_to_metric_families(api.get(path)):
        for name, labels, value, *_ in family.samples:
            label = labels.get("queue") or labels.get("le")
            key = name.removeprefix("rabbitmq_")
            found[(key, label) if label else key] = value
    return found


def test_the_figures_are_real(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    queue = 'a "b" \\n\n队'  # Only an import keeps a line break.
    api.post("definitions", {"queues": [{"vhost": "/", "name": queue}]})
    channel.put(queue, "x" * 100, "x" * 101, "x")
    channel.ack(channel.fetch(queue))
    channel.fetch(queue)
    channel.get(channel.queue())
    found = scrape(api)
    assert set(DASHBOARD.split()) <= found.keys()
    assert found.items() >= {
        ("connections", 1),
        ("queues_created_total", 2),
        ("queue_messages_ready", 1),
        ("queue_messages_unacked", 1),
        ("global_messages_received_confirm_total", 3),
        ("global_messages_confirmed_total", 3),
        ("global_messages_delivered_get_manual_ack_total", 2),
        ("global_messages_acknowledged_total", 1),
        ("global_messages_get_empty_total", 1),
        (("message_size_bytes_bucket", "100"), 2),
        (("message_size_bytes_bucket", "1000"), 3),
        ("message_size_bytes_sum", 202),
    }
    assert scrape(api, "/metrics/per-object")["queue_messages", queue] == 2
    assert scrape(api, "/metrics/detailed?vhost=%2F")["detailed_queue_messages", queue] == 2


def test_counters_outlast_their_virtual_host(api):
    api.put("vhosts/v")
    api.post("exchanges/v/amq.direct/publish", {"routing_key": "", "payload": ""})
    api.delete("vhosts/v")
    assert scrape(api)["global_messages_received_total"] == 1


def test_the_metrics_port_needs_no_login_and_serves_nothing_else(make_daemon):
    scraper = Management(make_daemon("--metrics-port", 0).start().metrics_port, login="")
    assert scrape(scraper)["queues"] == 0
    assert scraper.as_user("guest:guest").request("GET", "overview").status == 404
    assert scraper.request("GET", "/metrics", headers={"Host": "rebound.example"}).status == 403


def test_the_cluster_operators_alerts_have_their_series(make_daemon):
    daemon = make_daemon("--in-memory", "--max-connections", 1, management=True).start()
    api = Management(daemon.management_port)
    assert scrape(api)["alarms_file_descriptor_limit"] == 0
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), "waiting")
    channel.publish("amq.direct", "nowhere")
    for _ in range(2):
        channel.publish("amq.direct", "nowhere", mandatory=True)
    channel.close()
    found = scrape(api)
    assert set(ALERTS.split()) <= found.keys()
    assert found.items() >= {
        ("alarms_file_descriptor_limit", 1),
        ("channel_messages_unroutable_dropped_total", 1),
        ("channel_messages_unroutable_returned_total", 2),
    }
    detailed = scrape(api, "/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics")
    assert detailed.items() >= {
        ("identity_info", 1),
        (("detailed_queue_messages", "q"), 1),
        (("detailed_queue_consumers", "q"), 0),
    }


def test_families_choose_the_detailed_series_and_repeat_none(embedded, api):
    embedded.connect().channel().queue(name="q")
    assert scrape(api, "/metrics/detailed?family=queue_consumer_count&family=vhost_status") == {
        "identity_info": 1,
        ("detailed_queue_consumers", "q"): 0,
        ("detailed_queue_info", "q"): 1,
        "cluster_vhost_status": 1,
    }
    for path in ("/metrics", "/metrics/per-object", "/metrics/detailed"):
        series = [line.rpartition(" ")[0] for line in api.get(path).splitlines()]
        assert len(series) == len(set(series))


def test_what_a_queue_discards_is_counted_by_its_cause(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.queue(name="dead")
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    channel.queue(to_dead | {"x-max-length": 2}, "q")
    channel.put("q", *"abcde")
    channel.reject(channel.fetch("q"), requeue=False)
    channel.fetch("q", no_ack=True)
    channel.put("q", "f", "g", expiration="60000")
    embedded.advance(61)
    channel.put(channel.queue({"x-max-length": 1, "x-overflow": "reject-publish"}, "full"), *"ab")
    channel.assert_count("dead", 6)

    expected = {"expired": 2, "dropped": 3, "rejected": 1, "dead_lettered": 6, "refused": 0}
    assert expected.items() <= api.get("queues/%2F/q")["message_stats"].items()
    found = scrape(api, "/metrics/per-object")
    assert {name: found[f"queue_messages_{name}_total", "q"] for name in expected} == expected
    assert found["queue_messages_refused_total", "full"] == 1
    api.delete("queues/%2F/q")
    for whole in ("overview", "vhosts/%2F"):
        assert (expected | {"refused": 1}).items() <= api.get(whole)["message_stats"].items()
    causes = "expired", "maxlen", "rejected"
    found = scrape(api)
    assert [found[f"global_messages_dead_lettered_{each}_total"] for each in causes] == [2, 3, 1]
