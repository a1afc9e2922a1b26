"""RabbitMQ's configuration keys and variables, as Leveret's settings.

What has no counterpart goes to `rabbitmq_unsupported`.
"""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from leveret.broker.cli.rabbitmq_conf import ConfEntry, read_entries, read_plugins, read_variables
from leveret.broker.cli.rabbitmq_unsupported import pass_over, pass_over_plugin, unsupported
from leveret.broker.server.machine import MEMORY_SHARE, available_memory_bytes
from leveret.broker.server.settings import SettingsError, Size, check_setting

T = TypeVar("T")
Entries = dict[str, ConfEntry]
"""By key. Each function below takes out those that it deals with."""


def _one_of(**meanings: object) -> Callable[[str], object]:
    def convert(value: str) -> object:
        if value not in meanings:
            raise ValueError(f"Expected {' or '.join(meanings)}, got {value!r}")
        return meanings[value]

    return convert


def _alias(**meanings: object) -> Callable[[str], object]:
    return lambda value: meanings.get(value, value)


def _own_folder(value: str) -> Path:
    """RabbitMQ's files may be in the one that is named."""
    return Path(value, "leveret")


_queue_type = _alias(
    rabbit_classic_queue="classic", rabbit_quorum_queue="quorum", rabbit_stream_queue="stream"
)
_infinity = _alias(infinity=2**31)
_channels = _alias(**{"0": 65535})
_log_level = _alias(notice="info", critical="error", none="error")

# Where RabbitMQ's image differs from Leveret.
_DEFAULTS: dict[str, Any] = {"bind": "*", "metrics_port": 15692}

# Of two keys for one setting, the later here wins.
_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "default_user": ("default_user", str),
    "default_pass": ("default_pass", str),
    "default_vhost": ("default_vhost", str),
    "default_queue_type": ("default_queue_type", _queue_type),
    "cluster_name": ("cluster_name", str),
    "loopback_users.guest": ("local_guest", str),
    "loopback_users": ("local_guest", _one_of(none=False)),
    "management.tcp.port": ("management_port", str),
    "management.listener.port": ("management_port", str),
    "prometheus.tcp.port": ("metrics_port", str),
    "prometheus.tcp.listener": ("metrics_port", _one_of(none=None)),
    "prometheus.return_per_object_metrics": ("metrics_per_object", str),
    "load_definitions": ("definitions", str),
    "management.load_definitions": ("definitions", str),
    "definitions.local.path": ("definitions", str),
    "definitions.skip_if_unchanged": ("skip_unchanged_definitions", str),
    "ssl_options.certfile": ("tls_cert", str),
    "ssl_options.keyfile": ("tls_key", str),
    "ssl_options.cacertfile": ("tls_ca", str),
    "ssl_options.verify": ("tls_verify", _one_of(verify_peer=True, verify_none=False)),
    "ssl_options.fail_if_no_peer_cert": ("tls_require_cert", str),
    "ssl_cert_login_from": ("tls_login_from", str),
    "vm_memory_high_watermark.absolute": ("memory_limit", str),
    "disk_free_limit.absolute": ("disk_free_limit", str),
    "max_message_size": ("max_message_size", str),
    "connection_max": ("max_connections", _infinity),
    "max_connections": ("max_connections", _infinity),
    "channel_max": ("channel_max", _channels),
    "max_channels_per_connection": ("channel_max", _channels),
    "heartbeat": ("heartbeat", str),
    "handshake_timeout": ("handshake_timeout", str),
    "consumer_timeout": ("consumer_timeout", str),
    "log.default.level": ("log_level", _log_level),
    "log.console.level": ("log_level", _log_level),
    "log.console.formatter": ("log_format", _one_of(plaintext="text", json="json")),
    "RABBITMQ_MNESIA_BASE": ("data_dir", _own_folder),
    "RABBITMQ_MNESIA_DIR": ("data_dir", _own_folder),
}

_VARIABLES = {
    "RABBITMQ_DEFAULT_USER": "default_user",
    "RABBITMQ_DEFAULT_PASS": "default_pass",
    "RABBITMQ_DEFAULT_VHOST": "default_vhost",
    "RABBITMQ_NODE_PORT": "listeners.tcp.default",
    "RABBITMQ_SSL_CERTFILE": "ssl_options.certfile",
    "RABBITMQ_SSL_KEYFILE": "ssl_options.keyfile",
    "RABBITMQ_SSL_CACERTFILE": "ssl_options.cacertfile",
    "RABBITMQ_SSL_VERIFY": "ssl_options.verify",
    "RABBITMQ_SSL_DEPTH": "ssl_options.depth",
    "RABBITMQ_SSL_FAIL_IF_NO_PEER_CERT": "ssl_options.fail_if_no_peer_cert",
}

_SHARES = {
    "vm_memory_high_watermark.relative": "memory_limit",
    "disk_free_limit.relative": "disk_free_limit",
}
_DEFAULT_CHAIN_DEPTH = 10

_ERLANG_ARGUMENTS = "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"
# The names after `-rabbit` that compose files often have, and the keys that they stand for.
_ERLANG_NUMBERS = {
    "channel_max": "channel_max",
    "consumer_timeout": "consumer_timeout",
    "disk_free_limit": "disk_free_limit.absolute",
    "heartbeat": "heartbeat",
    "max_message_size": "max_message_size",
}
_ERLANG_PAIR = re.compile(rf"\s+(?:({'|'.join(_ERLANG_NUMBERS)})\s+(\d+)|log(?:_levels)?\s+\[\S*])")
_ERLANG_GROUP = re.compile(rf"(?<!\S)-rabbit(?:{_ERLANG_PAIR.pattern})+(?=\s+[-+]|\s*$)")


def rabbitmq_settings(
    folder: Path, environment: Mapping[str, str], own: Collection[str]
) -> dict[str, Any]:
    """From the files in `folder`, and the RABBITMQ_* variables, which beat them.

    `own` names the settings that were given in Leveret's own ways, and beat both.
    """
    variables = dict(environment)
    for name, value in read_variables(folder, environment).items():
        variables[name] = environment.get(name) or value
    entries = {entry.key: entry for entry in read_entries(folder, variables)}
    if arguments := variables.get(_ERLANG_ARGUMENTS):
        variables[_ERLANG_ARGUMENTS] = _take_erlang_settings(arguments, entries)
    for name, value in sorted(variables.items()):
        if name.startswith("RABBITMQ_") and value:
            key = _VARIABLES.get(name, name)
            entries[key] = ConfEntry(key, value, name)
    values = _DEFAULTS | _listeners(entries) | _shares_of_memory(entries)
    for key, (name, convert) in _KEYS.items():
        if entry := entries.pop(key, None):
            values[name] = check_setting(name, _converted(entry, convert), entry.origin)
    values |= _logins(entries, has_authority="tls_ca" in values)
    _check_tls_versions(entries)
    for entry in entries.values():
        pass_over(entry, own)
    if plugins := read_plugins(folder, variables):
        values |= _plugins(*plugins)
    if "tls_port" in values and "tls_cert" not in values:
        raise SettingsError("listeners.ssl needs ssl_options.certfile")
    if "tls_ca" in values:
        values.setdefault("tls_verify", False)
    if values.get("local_guest") is False:
        values.setdefault("default_pass", "guest")  # Once given, a password works from anywhere.
    return values


def _converted(entry: ConfEntry, convert: Callable[[str], T]) -> T:
    if entry.value.startswith("encrypted:"):
        raise SettingsError(f"{entry.origin} is encrypted, which Leveret does not support")
    try:
        return convert(entry.value)
    except (ValueError, OverflowError) as error:
        raise SettingsError(f"invalid value for {entry.origin}: {error}") from None


def _take(entries: Entries, prefix: str) -> list[ConfEntry]:
    return [entries.pop(key) for key in list(entries) if key.startswith(prefix)]


def _take_erlang_settings(arguments: str, entries: Entries) -> str:
    """Add those that are understood to `entries`, and return the other arguments."""
    for group in _ERLANG_GROUP.finditer(arguments):
        for name, number in _ERLANG_PAIR.findall(group[0]):
            key = _ERLANG_NUMBERS.get(name, "log.levels")
            entries[key] = ConfEntry(key, number, f"{name or 'log'} in {_ERLANG_ARGUMENTS}")
    return _ERLANG_GROUP.sub("", arguments).strip()


def _check_tls_versions(entries: Entries) -> None:
    """Leveret takes 1.2 and later, which is more than was asked for only if 1.2 is left out."""
    versions = _take(entries, "ssl_options.versions.")
    if versions and "tlsv1.2" not in {entry.value for entry in versions}:
        raise unsupported(f"{versions[0].origin} without tlsv1.2", "add that version")


def _shares_of_memory(entries: Entries) -> dict[str, Any]:
    override = entries.pop("total_memory_available_override_value", None)
    total = _converted(override, Size.parse) if override else available_memory_bytes()
    values = {"memory_limit": Size(total * MEMORY_SHARE)} if override else {}
    for key, name in _SHARES.items():
        if entry := entries.pop(key, None):
            size = _converted(entry, lambda share: int(float(share) * total))
            values[name] = check_setting(name, size, entry.origin)
    return values


def _logins(entries: Entries, *, has_authority: bool) -> dict[str, Any]:
    """As in RabbitMQ, trusting an authority does not by itself let its certificates log in."""
    chosen = [
        _converted(entry, _one_of(PLAIN="PLAIN", AMQPLAIN="AMQPLAIN", EXTERNAL="EXTERNAL"))
        for entry in _take(entries, "auth_mechanisms.")
    ]
    depth = entries.pop("ssl_options.depth", None)  # Testcontainers always sets it.
    if depth and "EXTERNAL" in chosen and _converted(depth, int) < _DEFAULT_CHAIN_DEPTH:
        raise unsupported(
            f"{depth.origin} with EXTERNAL",
            "remove it if every authority under ssl_options.cacertfile may name users",
        )
    if chosen:
        return {"auth_mechanisms": ",".join(map(str, chosen))}
    return {"auth_mechanisms": "PLAIN,AMQPLAIN"} if has_authority else {}


def _plugins(names: list[str], origin: str) -> dict[str, Any]:
    """A port that RabbitMQ would not open stays shut."""
    for name in names:
        pass_over_plugin(name, origin)
    values: dict[str, Any] = {}
    if not any(name.endswith(("_management", "_top", "_tracing")) for name in names):
        values["management"] = False
    if not any(name.endswith("_prometheus") for name in names):
        values["metrics_port"] = None
    return values


def _listeners(entries: Entries) -> dict[str, Any]:
    """RabbitMQ has any number of addresses. Leveret has a port of each kind, on the same hosts."""
    values: dict[str, Any] = {}
    hosts: dict[str, set[str]] = {}
    for kind, name in (("tcp", "port"), ("ssl", "tls_port")):
        for _, value, origin in _take(entries, f"listeners.{kind}."):
            host, _, number = value.rpartition(":")
            port = check_setting(name, number, origin)
            if values.setdefault(name, port) != port:
                raise SettingsError(f"{origin} is a second port, and Leveret listens on one")
            hosts.setdefault(kind, set()).add("*" if host in ("", "::") else host)
    if entry := entries.pop("listeners.tcp", None):  # The key is about AMQP alone.
        values |= {"plain": _converted(entry, _one_of(none=False)), "management_plain": True}
    if len({frozenset(each) for each in hosts.values()}) > 1:
        raise SettingsError("listeners.tcp and listeners.ssl must be on the same addresses")
    if hosts:
        values["bind"] = ",".join(sorted(hosts.popitem()[1]))
    return values
