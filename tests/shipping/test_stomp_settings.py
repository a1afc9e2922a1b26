"""RabbitMQ's STOMP plugins and their keys."""

import subprocess
from pathlib import Path

import pytest

from leveret.broker.server.setting_types import SettingsError

BOTH = {"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_stomp,rabbitmq_web_stomp"}
TLS = "ssl_options.certfile = /c.pem\n"


def ports(settings):
    return settings.stomp.port, settings.web_stomp.port


@pytest.mark.parametrize(
    ("plugins", "expected"),
    [("", (None, None)), ("rabbitmq_stomp", (1, None)), ("rabbitmq_web_stomp", (1, 2))],
)
def test_a_port_opens_only_with_its_plugin(read, plugins, expected):
    text = "stomp.listeners.tcp.1 = 1\nweb_stomp.tcp.port = 2"
    assert ports(read(text, RABBITMQ_ENABLED_PLUGINS=plugins)) == expected


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("", "stomp_default_user", None),
        ("stomp.default_user = app", "stomp_default_user", "app"),
        ("stomp.listeners.tcp = none", "stomp_port", None),
        ("stomp.listeners.tcp.a = 127.0.0.1:9", "stomp_bind", "127.0.0.1"),
        (TLS + "stomp.listeners.ssl.1 = 61614", "stomp_tls_port", 61614),
        (TLS + "web_stomp.ssl.port = 9\nweb_stomp.ssl.certfile = /c.pem", "web_stomp_tls_port", 9),
        ("stomp.default_topic_exchange = t", "stomp_topic_exchange", "t"),
        ("web_stomp.ws_frame = binary\nstomp.num_acceptors.tcp = 5", "web_stomp_frames", "binary"),
    ],
)
def test_keys(read, text, name, value):
    assert read(text, **BOTH).value(name) == value


@pytest.mark.parametrize(
    "text",
    [
        "web_stomp.use_http_auth = true",
        "web_stomp.allow_origins.1 = https://a.example",
        "stomp.proxy_protocol = true",
        "web_stomp.tcp.max_connections = 5",
        "web_stomp.ws_opts.max_frame_size = 4096",
        TLS + "web_stomp.ssl.port = 9\nssl_options.fail_if_no_peer_cert = true",
        TLS + "web_stomp.ssl.certfile = /other.pem",
    ],
)
def test_keys_that_cannot_be_honoured_stop_the_start(read, text):
    with pytest.raises(SettingsError, match=r"does not support .*stomp"):
        read(text, **BOTH)


def test_a_limit_on_who_may_name_users_is_not_lifted(read):
    assert not read("stomp.ssl_cert_login = false\nssl_options.depth = 1", **BOTH).stomp.cert_login
    with pytest.raises(SettingsError, match=r"ssl_options\.depth"):
        read("stomp.ssl_cert_login = true\nssl_options.depth = 1", **BOTH)


def test_the_images_command_enables_them_beside_the_usual_plugins(read, tmp_path):
    command = Path(__file__).parents[2] / "docker/bin/rabbitmq-plugins"
    for plugin in ("rabbitmq_stomp", "rabbitmq_web_stomp", "rabbitmq_mqtt", "rabbitmq_web_mqtt"):
        env = {"LEVERET_RABBITMQ_DIR": str(tmp_path), "PATH": "/usr/bin:/bin"}
        subprocess.run([command, "enable", "--offline", plugin], env=env, check=True)
    settings = read()
    assert (ports(settings), settings.management) == ((61613, 15674), True)
    assert (settings.mqtt.port, settings.web_mqtt.port) == (1883, 15675)
