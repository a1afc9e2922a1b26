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
