"""The keys `auth_oauth2.*` and `management.oauth_*`.

RabbitMQ names its providers, and resource servers refer to them. Here each has a copy of its own.
"""

import logging
import re
from collections.abc import Mapping
from typing import Any

from leveret.broker.cli.rabbitmq.entries import (
    Entries,
    Keys,
    boolean,
    take,
    take_settings,
    verifies_peer,
)
from leveret.broker.cli.rabbitmq.unsupported import unsupported
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import check_setting

log = logging.getLogger("leveret.server")

Fields = dict[str, Any]
"""Settings, by their names after `oauth_`."""

_ROOT = "auth_oauth2."
_UI = "management."
_SEGMENT = re.compile(r"(?:\\\.|[^.])+")

_PROVIDER: Keys = {
    **{key: (key, str) for key in ("issuer", "default_key", "authorization_endpoint")},
    **{key: (key, str) for key in ("token_endpoint", "end_session_endpoint")},
    "jwks_url": ("jwks_uri", str),
    "jwks_uri": ("jwks_uri", str),
    "discovery_endpoint_path": ("discovery_path", str),
    "https.cacertfile": ("tls_ca", str),
    "https.peer_verification": ("tls_verify", verifies_peer),
    "https.verify": ("tls_verify", verifies_peer),
}
_RESOURCE: Keys = {
    **{key: (key, str) for key in ("scope_prefix", "additional_scopes_key")},
    **{key: (key, boolean) for key in ("verify_aud", "require_exp")},
    "resource_server_type": ("resource_server_type", str),
}
_LOGIN: Keys = {
    **{f"oauth_{key}": (f"ui_{key}", str) for key in ("client_id", "client_secret", "scopes")},
    "oauth_provider_url": ("ui_issuer", str),
    "oauth_metadata_url": ("ui_discovery_url", str),
}
_BASIC_AUTH: Keys = {
    "management.disable_basic_auth": ("management_basic_auth", lambda value: not boolean(value))
}


def take_oauth(entries: Entries) -> dict[str, Any]:
    """Keys that are left are judged in `unsupported.py`."""
    providers = {
        name: _take_provider(entries, prefix)
        for name, prefix in _groups(entries, f"{_ROOT}oauth_providers.").items()
    }
    root = _take_provider(entries, _ROOT)
    if chosen := _take_reference(entries, f"{_ROOT}default_oauth_provider", providers):
        if root:
            log.warning("auth_oauth2.default_oauth_provider replaces the provider beside it")
        root = chosen
    root |= _take_resource(entries, _ROOT)
    root |= _take_fields(entries, _ROOT, {"resource_server_id": ("resource_server_id", str)})

    servers: dict[str, Fields] = {}
    for name, prefix in _groups(entries, f"{_ROOT}resource_servers.").items():
        provider = _take_reference(entries, f"{prefix}oauth_provider_id", providers)
        servers[_take_id(entries, prefix, name)] = _take_resource(entries, prefix) | provider
    _take_logins(entries, root, servers)
    if servers:
        root["resource_servers"] = servers
    return take_settings(entries, _BASIC_AUTH) | {
        f"oauth_{name}": check_setting(f"oauth_{name}", value, f"RabbitMQ's keys for oauth_{name}")
        for name, value in root.items()
    }


def _take_provider(entries: Entries, prefix: str) -> Fields:
    lists = {
        "signing_keys": _take_table(entries, f"{prefix}signing_keys."),
        "discovery_params": _take_table(entries, f"{prefix}discovery_endpoint_params."),
        "algorithms": _take_list(entries, f"{prefix}algorithms."),
    }
    return _take_fields(entries, prefix, _PROVIDER) | _given(lists)


def _take_resource(entries: Entries, prefix: str) -> Fields:
    lists = {
        "scope_aliases": _take_aliases(entries, f"{prefix}scope_aliases."),
        "preferred_username_claims": _take_list(entries, f"{prefix}preferred_username_claims."),
    }
    return _take_fields(entries, prefix, _RESOURCE) | _given(lists)


def _take_aliases(entries: Entries, prefix: str) -> dict[str, str]:
    """An alias that a key cannot spell is given as `N.alias`, beside `N.scope`."""
    aliases = {}
    for name, group in _groups(entries, prefix).items():
        alias, scope = (entries.pop(group + part, None) for part in ("alias", "scope"))
        if alias is None or scope is None:
            raise SettingsError(f"{prefix}{name} needs both .alias and .scope")
        aliases[alias.read(str)] = scope.read(str)
    return _take_table(entries, prefix) | aliases


def _take_logins(entries: Entries, root: Fields, servers: dict[str, Fields]) -> None:
    enabled = entries.pop(f"{_UI}oauth_enabled", None)
    if not (enabled and enabled.read(boolean)):
        if unused := take(entries, f"{_UI}oauth_"):
            log.warning("ignoring %s: management.oauth_enabled is not true", unused[0].origin)
        return
    root |= _take_login(entries, _UI)
    no_passwords = entries.pop(f"{_UI}oauth_disable_basic_auth", None)
    root["ui_passwords"] = no_passwords is not None and not no_passwords.read(boolean)
    for name, prefix in _groups(entries, f"{_UI}oauth_resource_servers.").items():
        server = _take_id(entries, prefix, name)
        if server not in servers and server != root.get("resource_server_id"):
            raise SettingsError(f"{prefix}* is for a resource server that auth_oauth2 lacks")
        own = _take_login(entries, prefix) | _take_fields(
            entries, prefix, {"label": ("ui_label", str)}
        )
        if (disabled := entries.pop(f"{prefix}disabled", None)) and disabled.read(boolean):
            own["ui_client_id"] = ""
        servers[server] = servers.get(server, {}) | own


def _take_login(entries: Entries, prefix: str) -> Fields:
    for key, only in (
        ("oauth_initiated_logon_type", "sp_initiated"),
        ("oauth_response_type", "code"),
    ):
        if (entry := entries.pop(prefix + key, None)) and entry.value != only:
            raise unsupported(entry.origin, f"the web UI logs in only by {only}")
    tables = {
        f"ui_{kind}_params": _take_table(entries, f"{prefix}oauth_{kind}_endpoint_params.")
        for kind in ("authorization", "token")
    }
    return _take_fields(entries, prefix, _LOGIN) | _given(tables)


def _take_reference(entries: Entries, key: str, providers: Mapping[str, Fields]) -> Fields:
    if (entry := entries.pop(key, None)) is None:
        return {}
    provider = providers.get(entry.value, {})
    if not provider.keys() & {"issuer", "jwks_uri", "signing_keys"}:
        raise SettingsError(f"{entry.origin} names no provider that has an issuer or keys")
    return dict(provider)


def _take_id(entries: Entries, prefix: str, name: str) -> str:
    entry = entries.pop(f"{prefix}id", None)
    return entry.read(str) if entry else name


def _take_fields(entries: Entries, prefix: str, keys: Keys) -> Fields:
    return {
        name: entry.read(convert)
        for key, (name, convert) in keys.items()
        if (entry := entries.pop(prefix + key, None))
    }


def _take_table(entries: Entries, prefix: str) -> dict[str, str]:
    keys = [
        key for key in entries if key.startswith(prefix) and _SEGMENT.fullmatch(key, len(prefix))
    ]
    return {_unescaped(key.removeprefix(prefix)): entries.pop(key).read(str) for key in keys}


def _take_list(entries: Entries, prefix: str) -> str:
    table = _take_table(entries, prefix)
    return ",".join(table[index] for index in sorted(table, key=lambda each: each.zfill(9)))


def _groups(entries: Entries, prefix: str) -> dict[str, str]:
    """Each name after the prefix that has keys of its own, and what those begin with."""
    paths = (_SEGMENT.findall(key, len(prefix)) for key in entries if key.startswith(prefix))
    return {_unescaped(path[0]): f"{prefix}{path[0]}." for path in paths if len(path) > 1}


def _unescaped(segment: str) -> str:
    return segment.replace("\\.", ".")


def _given(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}
