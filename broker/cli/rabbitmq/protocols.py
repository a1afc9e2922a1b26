"""The keys of RabbitMQ's STOMP and Web STOMP plugins, which count only where those are enabled."""

from collections.abc import Collection
from typing import Any

from leveret.broker.cli.rabbitmq.entries import Entries, Keys, boolean, one_of, take, take_settings
from leveret.broker.cli.rabbitmq.ports import all_or, take_listener
from leveret.broker.cli.rabbitmq.unsupported import unsupported

STOMP = "rabbitmq_stomp"
WEB_STOMP = "rabbitmq_web_stomp"

_OFF = one_of({"none": None})
_KEYS: Keys = {
    "stomp.listeners.tcp": ("stomp_port", _OFF),
    "stomp.listeners.ssl": ("stomp_tls_port", _OFF),
    "stomp.default_vhost": ("stomp_default_vhost", str),
    "stomp.default_user": ("stomp_default_user", str),
    "stomp.default_pass": ("stomp_default_pass", str),
    "stomp.ssl_cert_login": ("stomp_cert_login", str),
    "stomp.implicit_connect": ("stomp_implicit_connect", str),
    "stomp.default_topic_exchange": ("stomp_topic_exchange", str),
    "stomp.default_nack_requeue": ("stomp_nack_requeue", str),
    "stomp.hide_server_info": ("stomp_hide_server_info", str),
}
_WEB_KEYS: Keys = {
    "web_stomp.port": ("web_stomp_port", str),
    "web_stomp.tcp.port": ("web_stomp_port", str),
    "web_stomp.tcp.listener": ("web_stomp_port", _OFF),
    "web_stomp.tcp.ip": ("web_stomp_bind", all_or),
    "web_stomp.ssl.port": ("web_stomp_tls_port", str),
    "web_stomp.ssl.listener": ("web_stomp_tls_port", _OFF),
    "web_stomp.ssl.ip": ("web_stomp_tls_bind", all_or),
    "web_stomp.ws_path": ("web_stomp_path", str),
    "web_stomp.ws_frame": ("web_stomp_frames", str),
}
_TLS_FILES = ("certfile", "keyfile", "cacertfile", "password")


def take_stomp(entries: Entries, plugins: Collection[str]) -> dict[str, Any]:
    """Call it while the keys of `ssl_options` are still among the entries."""
    values: dict[str, Any] = {"stomp_port": 61613}
    for kind, prefix in (("tcp", "stomp_"), ("ssl", "stomp_tls_")):
        port, hosts = take_listener(entries, f"stomp.listeners.{kind}.", f"{prefix}port")
        if port is not None:
            values |= {f"{prefix}port": port, f"{prefix}bind": hosts}
    values |= take_settings(entries, _KEYS)
    if WEB_STOMP in plugins:  # It depends on the other, which is then on too.
        _take_same_certificate(entries)
        values |= {"web_stomp_port": 15674} | take_settings(entries, _WEB_KEYS)
        if values.get("web_stomp_tls_port") is not None:
            _refuse_required_certificates(entries)
        return values
    take(entries, "web_stomp.")
    return values if STOMP in plugins else {}


def _refuse_required_certificates(entries: Entries) -> None:
    """RabbitMQ asks browsers for none, whatever it asks of other clients."""
    entry = entries.get("ssl_options.fail_if_no_peer_cert")
    if entry is not None and entry.read(boolean):
        advice = "set web_stomp_tls_port in its place if browsers too must show a certificate"
        raise unsupported(f"web_stomp.ssl.port with {entry.origin}", advice)


def _take_same_certificate(entries: Entries) -> None:
    for name in _TLS_FILES:
        if own := entries.pop(f"web_stomp.ssl.{name}", None):
            usual = entries.get(f"ssl_options.{name}")
            if usual is None or usual.value != own.value:
                raise unsupported(
                    f"{own.origin} other than ssl_options.{name}", "make them the same"
                )
