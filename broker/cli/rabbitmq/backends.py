"""RabbitMQ's keys for the chain of backends, for its cache, and for the HTTP backend."""

import logging
import re
from collections.abc import Collection
from typing import Any

from leveret.broker.auth.principal import INTERNAL
from leveret.broker.cli.rabbitmq.entries import (
    Entries,
    Entry,
    Keys,
    alias,
    one_of,
    take,
    take_settings,
    verifies_peer,
)
from leveret.broker.cli.rabbitmq.unsupported import unsupported
from leveret.broker.server.backend_settings.chain import BACKENDS, Step
from leveret.broker.server.backend_settings.http import PATHS
from leveret.broker.server.setting_types import SettingsError

log = logging.getLogger("leveret.server")

_CACHE = "cache"
_STEP_KEY = re.compile(r"auth_backends\.(\d+)(\.auth[nz])?")
_SERVER_NAME = "auth_http_tls_server_name", alias({"none": None, "disable": None})
_KEYS: Keys = {
    "auth_cache.cache_ttl": ("auth_cache_ttl", str),
    "auth_cache.cache_refusals": ("auth_cache_refusals", str),
    **{f"auth_http.{path}": (f"auth_http_{path}", str) for path in PATHS},
    "auth_http.http_method": ("auth_http_method", str),
    "auth_http.request_timeout": ("auth_http_request_timeout", str),
    "auth_http.connection_timeout": ("auth_http_connection_timeout", str),
    "auth_http.ssl_options.cacertfile": ("auth_http_tls_ca", str),
    "auth_http.ssl_options.certfile": ("auth_http_tls_cert", str),
    "auth_http.ssl_options.keyfile": ("auth_http_tls_key", str),
    "auth_http.ssl_options.password": ("auth_http_tls_key_password", str),
    "auth_http.ssl_options.verify": ("auth_http_tls_verify", verifies_peer),
    "auth_http.ssl_options.sni": _SERVER_NAME,
    "auth_http.ssl_options.server_name_indication": _SERVER_NAME,
}
_HTTP_DEFAULTS = {"auth_http_method": "get"} | {
    f"auth_http_{path}": f"http://localhost:8000/auth/{path.removesuffix('_path')}"
    for path in PATHS
}


def take_backends(
    entries: Entries, plugins: Collection[str] | None, own: Collection[str]
) -> dict[str, Any]:
    """`plugins` are the enabled ones, if they are listed. `own` are Leveret's own settings."""
    values = take_settings(entries, _KEYS)
    if versions := take(entries, "auth_http.ssl_options.versions."):
        known = one_of({"tlsv1.2": "1.2", "tlsv1.3": "1.3"})
        values["auth_http_tls_versions"] = ",".join(each.read(known) for each in versions)
    behind_cache = _step(entries, "auth_cache.cached_backend") or Step(INTERNAL, INTERNAL)
    if _CACHE in behind_cache:
        raise SettingsError("auth_cache.cached_backend cannot be the cache itself")
    numbers = {int(match[1]) for key in entries if (match := _STEP_KEY.fullmatch(key))}
    steps, cached = [], set()
    for named in filter(None, [_step(entries, f"auth_backends.{n}") for n in sorted(numbers)]):
        pairs = list(zip(named, behind_cache, strict=True))
        step = Step(*(behind if name == _CACHE else name for name, behind in pairs))
        if _is_enabled({*named, *step}, plugins):
            steps.append(step)
            cached |= {behind for name, behind in pairs if name == _CACHE} - {INTERNAL}
    if numbers and not steps:
        raise SettingsError("none of auth_backends has its plugin among the enabled plugins")
    if steps and "auth_backends" not in own:
        values["auth_backends"] = ",".join(map(str, steps))
        values["auth_cache"] = ",".join(sorted(cached))
    return (_HTTP_DEFAULTS if any("http" in step for step in steps) else {}) | values


def _step(entries: Entries, key: str) -> Step | None:
    """As in RabbitMQ, a half that is given alone stands for both."""
    both, first, second = (entries.pop(key + end, None) for end in ("", ".authn", ".authz"))
    half = first or second
    if both and half:
        raise SettingsError(f"{both.origin} and {half.origin} exclude each other")
    given = both or half
    return given and Step(_backend(first or given), _backend(second or given))


def _backend(entry: Entry) -> str:
    names = {kind.rabbitmq_name: name for name, kind in BACKENDS.items()}
    names |= {name: name for name in (INTERNAL, _CACHE, *BACKENDS)}
    name = entry.read(str).removeprefix("rabbit_auth_backend_")
    if name not in names:
        raise unsupported(entry.origin, f"name one of {', '.join(sorted(names))}")
    return names[name]


def _is_enabled(names: set[str], plugins: Collection[str] | None) -> bool:
    """As in RabbitMQ, a backend whose plugin is off lets nobody in."""
    for name in sorted(names - {INTERNAL}) if plugins is not None else ():
        plugin = f"rabbitmq_auth_backend_{BACKENDS[name].rabbitmq_name if name != _CACHE else name}"
        if plugin not in (plugins or ()):
            log.warning("leaving out the %s backend, as the plugin %s is not enabled", name, plugin)
            return False
    return True
