"""The keys of RabbitMQ's MQTT and STOMP plugins, which count only where those are enabled."""

from collections.abc import Collection
from typing import Any, NamedTuple

from leveret.broker.cli.rabbitmq.entries import (
    Entries,
    Keys,
    alias,
    boolean,
    one_of,
    take,
    take_settings,
)
from leveret.broker.cli.rabbitmq.ports import all_or, take_listener
from leveret.broker.cli.rabbitmq.unsupported import unsupported
from leveret.broker.server.settings import GUEST

_OFF = one_of({"none": None})
_TLS_FILES = ("certfile", "keyfile", "cacertfile", "password")

# Each key follows its plugin's name and a dot, and each setting that name and an underscore.
_KEYS: Keys = {
    "listeners.tcp": ("port", _OFF),
    "listeners.ssl": ("tls_port", _OFF),
    "default_user": ("default_user", str),
    "default_pass": ("default_pass", str),
    "ssl_cert_login": ("cert_login", str),
}
_WEB_KEYS: Keys = {
    "port": ("port", str),
    "tcp.port": ("port", str),
    "tcp.listener": ("port", _OFF),
    "tcp.ip": ("bind", all_or),
    "ssl.port": ("tls_port", str),
    "ssl.listener": ("tls_port", _OFF),
    "ssl.ip": ("tls_bind", all_or),
    "ws_path": ("path", str),
}


class _Protocol(NamedTuple):
    name: str
    port: int
    web_port: int
    own_keys: Keys
    own_web_keys: Keys


_MQTT = _Protocol(
    "mqtt",
    port=1883,
    web_port=15675,
    own_keys={
        "vhost": ("default_vhost", str),
        "exchange": ("exchange", str),
        "prefetch": ("prefetch", str),
        "topic_alias_maximum": ("topic_alias_maximum", str),
        "max_packet_size_authenticated": ("max_packet_size", str),
        "max_session_expiry_interval_seconds": ("max_session_expiry", alias({"infinity": None})),
    },
    own_web_keys={},
)
_STOMP = _Protocol(
    "stomp",
    port=61613,
    web_port=15674,
    own_keys={
        "default_vhost": ("default_vhost", str),
        "implicit_connect": ("implicit_connect", str),
        "default_topic_exchange": ("topic_exchange", str),
        "default_nack_requeue": ("nack_requeue", str),
        "hide_server_info": ("hide_server_info", str),
    },
    own_web_keys={"ws_frame": ("frames", str)},
)


def take_protocols(entries: Entries, plugins: Collection[str]) -> dict[str, Any]:
    """Call it while the keys of `ssl_options` and `anonymous_login` are still among the entries."""
    _choose_anonymous_mqtt_user(entries)
    return _take(_MQTT, entries, plugins) | _take(_STOMP, entries, plugins)


def _take(protocol: _Protocol, entries: Entries, plugins: Collection[str]) -> dict[str, Any]:
    name, web = protocol.name, f"web_{protocol.name}"
    values: dict[str, Any] = {f"{name}_port": protocol.port}
    for kind, prefix in (("tcp", f"{name}_"), ("ssl", f"{name}_tls_")):
        port, hosts = take_listener(entries, f"{name}.listeners.{kind}.", f"{prefix}port")
        if port is not None:
            values |= {f"{prefix}port": port, f"{prefix}bind": hosts}
    values |= _take_group(entries, name, {**_KEYS, **protocol.own_keys})
    if f"rabbitmq_{web}" in plugins:  # It depends on the other, which is then on too.
        _take_same_certificate(entries, web)
        values[f"{web}_port"] = protocol.web_port
        values |= _take_group(entries, web, {**_WEB_KEYS, **protocol.own_web_keys})
        if values.get(f"{web}_tls_port") is not None:
            _refuse_required_certificates(entries, web)
        return values
    take(entries, f"{web}.")
    return values if f"rabbitmq_{name}" in plugins else {}


def _take_group(entries: Entries, group: str, keys: Keys) -> dict[str, Any]:
    named = {f"{group}.{key}": (f"{group}_{name}", read) for key, (name, read) in keys.items()}
    return take_settings(entries, named)


def _choose_anonymous_mqtt_user(entries: Entries) -> None:
    """RabbitMQ has one by default. Here a key must name that user, or expressly allow one."""
    for part in ("user", "pass"):
        if general := entries.get(f"anonymous_login_{part}"):
            entries.setdefault(f"mqtt.default_{part}", general)
    flag = entries.pop("mqtt.allow_anonymous", None)
    if flag is not None:
        entries.setdefault("mqtt.default_user", flag._replace(value=GUEST))
    user = entries.get("mqtt.default_user")
    if user is not None and (user.value == "none" or not (flag is None or flag.read(boolean))):
        take(entries, "mqtt.default_")


def _refuse_required_certificates(entries: Entries, web: str) -> None:
    """RabbitMQ asks browsers for none, whatever it asks of other clients."""
    entry = entries.get("ssl_options.fail_if_no_peer_cert")
    if entry is not None and entry.read(boolean):
        advice = f"set {web}_tls_port in its place if browsers too must show a certificate"
        raise unsupported(f"{web}.ssl.port with {entry.origin}", advice)


def _take_same_certificate(entries: Entries, web: str) -> None:
    for name in _TLS_FILES:
        if own := entries.pop(f"{web}.ssl.{name}", None):
            usual = entries.get(f"ssl_options.{name}")
            if usual is None or usual.value != own.value:
                raise unsupported(
                    f"{own.origin} other than ssl_options.{name}", "make them the same"
                )
