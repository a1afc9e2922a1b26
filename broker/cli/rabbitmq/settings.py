"""RabbitMQ's keys and variables that Leveret has settings for."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from leveret.broker.auth.login import ANONYMOUS, EXTERNAL, MECHANISMS
from leveret.broker.cli.rabbitmq import terms
from leveret.broker.cli.rabbitmq.backends import take_backends
from leveret.broker.cli.rabbitmq.entries import (
    Entries,
    Entry,
    Keys,
    alias,
    one_of,
    take,
    take_flagged,
    take_settings,
)
from leveret.broker.cli.rabbitmq.files import read_entries, read_plugins, read_variables
from leveret.broker.cli.rabbitmq.ldap import take_ldap
from leveret.broker.cli.rabbitmq.oauth import take_oauth
from leveret.broker.cli.rabbitmq.ports import EVERYWHERE, take_ports
from leveret.broker.cli.rabbitmq.protocols import take_protocols
from leveret.broker.cli.rabbitmq.unsupported import pass_over, pass_over_plugin, unsupported
from leveret.broker.cli.rabbitmq.vhosts import take_vhost_defaults
from leveret.broker.definitions.schema import type_name
from leveret.broker.server.machine import MEMORY_SHARE, available_memory_bytes
from leveret.broker.server.setting_types import SettingsError, Size, read_secret
from leveret.broker.server.settings import GUEST, check_setting


def _own_folder(value: str) -> Path:
    """RabbitMQ's files may be in the one that is named."""
    return Path(value, "leveret")


def _hash(module: str) -> str:
    return module.removeprefix("rabbit_password_hashing_")


_infinity = alias({"infinity": 2**31})
_channels = alias({"0": 65535})
_log_level = alias(
    {"notice": "info"} | dict.fromkeys(("critical", "alert", "emergency", "none"), "error")
)

# Where RabbitMQ's image differs from Leveret.
_DEFAULTS: dict[str, Any] = {"bind": EVERYWHERE, "metrics_port": 15692}

_DEFINITIONS = ("load_definitions", "management.load_definitions", "definitions.local.path")
_KEYS: Keys = {
    "default_user": ("default_user", str),
    "default_pass": ("default_pass", str),
    "default_vhost": ("default_vhost", str),
    "default_permissions.configure": ("default_configure", str),
    "default_permissions.write": ("default_write", str),
    "default_permissions.read": ("default_read", str),
    "default_queue_type": ("default_queue_type", type_name),
    "cluster_name": ("cluster_name", str),
    "anonymous_login_user": ("anonymous_user", alias({"none": None})),
    "anonymous_login_pass": ("anonymous_pass", str),
    "password_hashing_module": ("password_hashing", _hash),
    "management.login_session_timeout": ("management_session_timeout", str),
    "management.cors.max_age": ("management_preflight_age", str),
    "event_exchange.vhost": ("event_exchange", str),
    "prometheus.return_per_object_metrics": ("metrics_per_object", str),
    **dict.fromkeys(_DEFINITIONS, ("definitions", str)),
    "definitions.skip_if_unchanged": ("skip_unchanged_definitions", str),
    "vm_memory_high_watermark.absolute": ("memory_limit", str),
    "disk_free_limit.absolute": ("disk_free_limit", str),
    "max_message_size": ("max_message_size", str),
    "ranch_connection_max": ("max_connections", _infinity),
    "connection_max": ("max_connections", _infinity),
    "max_connections": ("max_connections", _infinity),
    "channel_max": ("channel_max", _channels),
    "max_channels_per_connection": ("channel_max", _channels),
    "heartbeat": ("heartbeat", str),
    "handshake_timeout": ("handshake_timeout", str),
    "consumer_timeout": ("consumer_timeout", alias({"undefined": 0, "false": 0})),
    "log.default.level": ("log_level", _log_level),
    "log.console.level": ("log_level", _log_level),
    "log.console.formatter": ("log_format", one_of({"plaintext": "text", "json": "json"})),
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
_IN_FILES = ("RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_PASS")
"""With `_FILE` after its name, each of these names a file that holds its value."""
_ERLANG_VARIABLES = [f"RABBITMQ_SERVER_{kind}_ARGS" for kind in ("ERL", "ADDITIONAL_ERL", "START")]

_SHARES = {
    "vm_memory_high_watermark.relative": "memory_limit",
    "disk_free_limit.relative": "disk_free_limit",
}
_HEADERS = {
    "management.hsts.policy": "Strict-Transport-Security",
    "management.csp.policy": "Content-Security-Policy",
    "management.headers.frame_options": "X-Frame-Options",
    "management.headers.xss_protection": "X-XSS-Protection",
}
_DEFAULT_CHAIN_DEPTH = 10
_EVENT_PLUGIN = "rabbitmq_event_exchange"


def rabbitmq_settings(
    folder: Path, environment: Mapping[str, str], own: Collection[str]
) -> dict[str, Any]:
    """From the files in `folder`, and the RABBITMQ_* variables, which beat them.

    `own` names the settings that were given in Leveret's own ways, and beat both.
    """
    variables = dict(environment)
    for name, value in read_variables(folder, environment).items():
        variables[name] = environment.get(name) or value
    entries = read_entries(folder, variables)
    _add_variables(entries, variables)
    _refuse_second_definitions(entries)

    plugins = read_plugins(folder, variables)
    values = _DEFAULTS | take_protocols(entries, plugins[0] if plugins else ())
    values |= take_ports(entries) | _shares_of_memory(entries)
    values |= take_vhost_defaults(entries) | _browsers(entries)
    values |= take_ldap(entries, own)
    values |= take_oauth(entries)
    values |= take_settings(entries, _KEYS)
    values = _users(entries) | _logins(entries, values) | values
    values |= take_backends(entries, plugins[0] if plugins else None, own)
    for entry in entries.values():
        pass_over(entry, own)
    if plugins:
        values |= _plugins(*plugins)
        if _EVENT_PLUGIN in plugins[0]:
            values.setdefault("event_exchange", values.get("default_vhost", "/"))
    if "bind" in own:  # It is not to be widened for some of the ports.
        values = {k: v for k, v in values.items() if not (k.endswith("bind") and v == EVERYWHERE)}
    return values


def _add_variables(entries: Entries, variables: Mapping[str, str]) -> None:
    given = {name: value for name, value in variables.items() if name.startswith("RABBITMQ_")}
    for name in _ERLANG_VARIABLES:
        given[name] = terms.add_arguments(entries, given.get(name, ""), name)
    for name in _IN_FILES:
        if file := given.pop(twin := f"{name}_FILE", None):
            if given.get(name):
                raise SettingsError(f"{name} and {twin} exclude each other")
            key = _VARIABLES[name]
            entries[key] = Entry(key, read_secret(Path(file), twin), twin)
    for name, value in sorted(given.items()):
        if value:
            key = _VARIABLES.get(name, name)
            entries[key] = Entry(key, value, name)


def _refuse_second_definitions(entries: Entries) -> None:
    paths = {Path(entries[key].value): entries[key] for key in _DEFINITIONS if key in entries}
    if len(paths) > 1:
        first, second, *_ = (entry.origin for entry in paths.values())
        raise SettingsError(f"{first} and {second} name different files; put both in one folder")


def _shares_of_memory(entries: Entries) -> dict[str, Any]:
    override = entries.pop("total_memory_available_override_value", None)
    total = override.read(Size.parse) if override else available_memory_bytes()
    values = {"memory_limit": Size(total * MEMORY_SHARE)} if override else {}
    for key, name in _SHARES.items():
        if entry := entries.pop(key, None):
            size = entry.read(lambda share: int(float(share) * total))
            values[name] = check_setting(name, size, entry.origin)
    return values


def _browsers(entries: Entries) -> dict[str, Any]:
    origins = [entry.value for entry in take(entries, "management.cors.allow_origins.")]
    if entry := entries.pop("management.cors.allow_origins", None):
        origins = entry.read(one_of({"none": []}))
    given = {name: entries.pop(key).value for key, name in _HEADERS.items() if key in entries}
    headers = [f"{name}: {value}" for name, value in given.items() if value]
    return {"management_origins": ",".join(origins), "management_headers": "\n".join(headers)}


def _users(entries: Entries) -> dict[str, Any]:
    """The first user's tags, and who is held to loopback."""
    values: dict[str, Any] = {}
    if any(key.startswith("default_user_tags.") for key in entries):
        values["default_tags"] = ",".join(take_flagged(entries, "default_user_tags."))
    speaks_of_guest = f"loopback_users.{GUEST}" in entries
    if entry := entries.pop("loopback_users", None):
        speaks_of_guest = entry.read(one_of({"none": True}))
    held = take_flagged(entries, "loopback_users.")
    if speaks_of_guest and GUEST not in held:
        values["default_pass"] = GUEST  # Once given, a password works from anywhere.
    return values | {"loopback_users": ",".join(held)}


def _logins(entries: Entries, taken: Mapping[str, Any]) -> dict[str, Any]:
    """As in RabbitMQ, trusting an authority does not by itself let its certificates log in."""
    values = _certified_name(entries)
    known = one_of({name: name for name in MECHANISMS})
    chosen = [entry.read(known) for entry in take(entries, "auth_mechanisms.")]
    depth = entries.pop("ssl_options.depth", None)  # Testcontainers always sets it.
    certifies = EXTERNAL in chosen or any(v for k, v in taken.items() if k.endswith("_cert_login"))
    if depth and certifies and depth.read(int) < _DEFAULT_CHAIN_DEPTH:
        raise unsupported(
            f"{depth.origin} with EXTERNAL or ssl_cert_login",
            "remove it if every authority under ssl_options.cacertfile may name users",
        )
    if ANONYMOUS in chosen:
        values["anonymous_user"] = GUEST
    if chosen or "tls_ca" in taken:
        usual = [name for name in MECHANISMS if name != EXTERNAL]
        values["auth_mechanisms"] = ",".join(chosen or usual)
    return values


def _certified_name(entries: Entries) -> dict[str, Any]:
    source = entries.pop("ssl_cert_login_from", None)
    kind = entries.pop("ssl_cert_login_san_type", None)
    index = entries.pop("ssl_cert_login_san_index", None)
    if source is None:
        return {}
    values = {}
    if source.value in ("subject_alternative_name", "subject_alt_name"):
        source = (
            kind._replace(value=f"san_{kind.value}") if kind else source._replace(value="san_dns")
        )
        if index:
            values["tls_login_index"] = check_setting("tls_login_index", index.value, index.origin)
    return values | {"tls_login_from": check_setting("tls_login_from", source.value, source.origin)}


def _plugins(names: list[str], origin: str) -> dict[str, Any]:
    """A port that RabbitMQ would not open stays shut."""
    for name in names:
        if name != _EVENT_PLUGIN:
            pass_over_plugin(name, origin)
    values: dict[str, Any] = {}
    if not any(name.endswith(("_management", "_top", "_tracing")) for name in names):
        values["management"] = False
    if not any(name.endswith("_prometheus") for name in names):
        values["metrics_port"] = values["metrics_tls_port"] = None
    return values
