"""RabbitMQ's MQTT plugins and their keys."""

import pytest

from leveret.broker.server.setting_types import SettingsError

BOTH = {"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_mqtt,rabbitmq_web_mqtt"}
TLS = "ssl_options.certfile = /c.pem\n"


@pytest.mark.parametrize(
    ("plugins", "expected"),
    [("", (None, None)), ("rabbitmq_mqtt", (1, None)), ("rabbitmq_web_mqtt", (1, 2))],
)
def test_a_port_opens_only_with_its_plugin(read, plugins, expected):
    text = "mqtt.listeners.tcp.default = 1\nweb_mqtt.tcp.port = 2"
    settings = read(text, RABBITMQ_ENABLED_PLUGINS=plugins)
    assert (settings.mqtt.port, settings.web_mqtt.port) == expected


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("mqtt.vhost = devices", "mqtt_default_vhost", "devices"),
        ("mqtt.exchange = t\nmqtt.durable_queue_type = quorum", "mqtt_exchange", "t"),
        ("mqtt.prefetch = 10\nmqtt.tcp_listen_options.backlog = 9", "mqtt_prefetch", 10),
        ("mqtt.max_session_expiry_interval_seconds = 60", "mqtt_max_session_expiry", 60),
        ("mqtt.max_session_expiry_interval_seconds = infinity", "mqtt_max_session_expiry", None),
        ("mqtt.max_packet_size_authenticated = 4096", "mqtt_max_packet_size", 4096),
        (TLS + "mqtt.listeners.ssl.default = 8883", "mqtt_tls_port", 8883),
        ("web_mqtt.ws_path = /mqtt", "web_mqtt_path", "/mqtt"),
    ],
)
def test_keys(read, text, name, value):
    assert read(text, **BOTH).value(name) == value


@pytest.mark.parametrize(
    ("text", "login"),
    [
        ("", (None, None)),
        ("mqtt.allow_anonymous = true", ("guest", None)),
        ("anonymous_login_user = a\nanonymous_login_pass = b", ("a", "b")),
        ("mqtt.default_user = a\nmqtt.default_pass = b", ("a", "b")),
        ("mqtt.allow_anonymous = false", (None, None)),
        ("mqtt.allow_anonymous = false\nanonymous_login_user = a", (None, None)),
        ("mqtt.allow_anonymous = true\nanonymous_login_user = none", (None, None)),
    ],
)
def test_nobody_logs_in_without_credentials_unless_that_is_asked_for(read, text, login):
    mqtt = read(text, **BOTH).mqtt
    assert (mqtt.default_user, mqtt.default_pass) == login


@pytest.mark.parametrize(
    "text",
    [
        "mqtt.max_connections = 5",
        "mqtt.proxy_protocol = true",
        "mqtt.retained_message_store = rabbit_mqtt_retained_msg_store_noop",
        "mqtt.retained_message_store.max_messages = 5",
        "mqtt.sparkplug = true",
        "mqtt.ssl_cert_client_id_from = distinguished_name",
        "web_mqtt.allow_origins.1 = https://a.example",
    ],
)
def test_keys_that_cannot_be_honoured_stop_the_start(read, text):
    with pytest.raises(SettingsError, match=r"does not support .*mqtt"):
        read(text, **BOTH)
