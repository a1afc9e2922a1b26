"""The keys that say where the broker listens, and with what TLS."""

import logging
import re
from typing import Any

from leveret.broker.cli.rabbitmq.entries import (
    Entries,
    Keys,
    boolean,
    one_of,
    take,
    take_settings,
    verifies_peer,
)
from leveret.broker.cli.rabbitmq.unsupported import unsupported
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import check_setting
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.server")

EVERYWHERE = "*"
_VERSIONS = one_of({"tlsv1.3": "1.3", "tlsv1.2": "1.2", "tlsv1.1": "", "tlsv1": "", "sslv3": ""})


def _addresses(host: str) -> str:
    return EVERYWHERE if host in ("", "::") else host


def all_or(host: str) -> str:
    return EVERYWHERE if host == "0.0.0.0" else _addresses(host)


_KEYS: Keys = {
    "management.tcp.port": ("management_port", str),
    "management.tcp.ip": ("management_bind", all_or),
    "management.ssl.port": ("management_tls_port", str),
    "management.ssl.ip": ("management_tls_bind", all_or),
    "management.path_prefix": ("management_path_prefix", str),
    "prometheus.tcp.port": ("metrics_port", str),
    "prometheus.tcp.listener": ("metrics_port", one_of({"none": None})),
    "prometheus.ssl.port": ("metrics_tls_port", str),
}
_TLS_KEYS: Keys = {
    "certfile": ("cert", str),
    "keyfile": ("key", str),
    "password": ("key_password", str),
    "cacertfile": ("ca", str),
    "verify": ("verify", verifies_peer),
    "fail_if_no_peer_cert": ("require_cert", str),
}


def take_ports(entries: Entries) -> dict[str, Any]:
    _rename_older_listener(entries)
    has_plain_http = any(key.startswith("management.tcp.") for key in entries)
    values = _amqp_listeners(entries) | _tls(entries, "ssl_options.", "tls_")
    values |= take_settings(entries, _KEYS)
    for needed_by, setting in (("listeners.ssl", "tls_port"), ("listeners.tcp = none", "plain")):
        if setting in values and "tls_cert" not in values:
            raise SettingsError(f"{needed_by} needs ssl_options.certfile")
    https = _http_tls(entries, "management.ssl.", "management_tls_port" in values)
    if https:
        values |= https | {"management_plain": has_plain_http}
        values.setdefault("management_tls_bind", EVERYWHERE)
    if scraped := _http_tls(entries, "prometheus.ssl.", "metrics_tls_port" in values):
        if https and https != scraped:
            raise unsupported("prometheus.ssl.* other than management.ssl.*", "make them the same")
        values = {"metrics_tls_port": 15691, "management_plain": True} | values | scraped
    return values | _metrics_addresses(entries)


def _rename_older_listener(entries: Entries) -> None:
    """`management.listener` is one or the other of the two listeners that replaced it."""
    flag = entries.pop("management.listener.ssl", None)
    is_tls = flag is not None and flag.read(boolean)
    for entry in take(entries, "management.listener."):
        option = re.sub(r"^management\.listener\.((server|ssl_opts)\.)?", "", entry.key)
        if is_tls or ".ssl_opts" not in entry.key:
            key = f"management.{'ssl' if is_tls else 'tcp'}.{option}"
            entries[key] = entry._replace(key=key)
    if flag and is_tls:
        entries.setdefault("management.ssl.port", flag._replace(value="15672"))


def take_listener(entries: Entries, prefix: str, setting: str) -> tuple[int | None, str]:
    """Its port, if any, and its addresses. RabbitMQ has any number of ports, and Leveret one."""
    ports, hosts = set(), set()
    for _, value, origin in take(entries, prefix):
        host, _, number = value.rpartition(":")
        ports.add(check_setting(setting, number, origin))
        hosts.add(_addresses(host))
        if len(ports) > 1:
            raise SettingsError(f"{origin} is a second port, and Leveret listens on one")
    return next(iter(ports), None), ",".join(sorted(hosts))


def _amqp_listeners(entries: Entries) -> dict[str, Any]:
    port, plain = take_listener(entries, "listeners.tcp.", "port")
    tls_port, secured = take_listener(entries, "listeners.ssl.", "tls_port")
    ports = {"port": port, "tls_port": tls_port}
    values: dict[str, Any] = {name: each for name, each in ports.items() if each is not None}
    if entry := entries.pop("listeners.tcp", None):  # The key is about AMQP alone.
        values |= {"plain": entry.read(one_of({"none": False})), "management_plain": True}
    if secured or plain:
        values["bind"] = secured or plain
    if secured and secured != plain and values.get("plain", True):
        values["plain_bind"] = plain or secured
    return values


def _metrics_addresses(entries: Entries) -> dict[str, Any]:
    given = [entries.pop(f"prometheus.{kind}.ip", None) for kind in ("tcp", "ssl")]
    hosts = {entry.read(all_or) for entry in given if entry}
    if len(hosts) > 1:
        raise unsupported("prometheus.ssl.ip other than prometheus.tcp.ip", "make them the same")
    return {"metrics_bind": hosts.pop()} if hosts else {}


def _http_tls(entries: Entries, group: str, has_port: bool) -> dict[str, Any]:
    values = _tls(entries, group, "management_tls_")
    if (values or has_port) and "management_tls_cert" not in values:
        raise SettingsError(f"{group}* needs {group}certfile")
    return values


def _tls(entries: Entries, group: str, prefix: str) -> dict[str, Any]:
    keys = {group + key: (prefix + name, convert) for key, (name, convert) in _TLS_KEYS.items()}
    values = take_settings(entries, keys)
    if prefix + "ca" in values:
        values.setdefault(prefix + "verify", False)
    if ciphers := take(entries, group + "ciphers."):
        ciphers.sort(key=lambda entry: (len(entry.key), entry.key))  # By their numbers.
        values[prefix + "ciphers"] = ",".join(entry.value for entry in ciphers)
    if listed := take(entries, group + "versions."):
        versions = {entry.read(_VERSIONS) for entry in listed} - {""}
        if not versions:
            raise unsupported(f"{listed[0].origin} without tlsv1.2 or tlsv1.3", "add one of them")
        for entry in listed:
            if not entry.read(_VERSIONS):
                log.warning("ignoring %s: Leveret has no TLS before 1.2", printable(entry.origin))
        values[prefix + "versions"] = ",".join(sorted(versions))
    return values
