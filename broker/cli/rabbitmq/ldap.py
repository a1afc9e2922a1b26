"""The keys of RabbitMQ's LDAP plugin, with that plugin's defaults where ours are stricter."""

from collections.abc import Collection
from typing import Any

from leveret.broker.cli.rabbitmq.entries import (
    Entries,
    Keys,
    alias,
    boolean,
    one_of,
    take,
    take_settings,
    verifies_peer,
)
from leveret.broker.server.backend_settings.ldap import AS_USER

_PREFIX = "auth_ldap."
_PORT = 389
"""Even with `use_ssl`."""

_optional = alias({"none": None})
_server_name = alias({"none": None, "disable": None})
_is_modern = one_of({"tlsv1.3": True, "tlsv1.2": False, "tlsv1.1": False, "tlsv1": False})

_KEYS: Keys = {
    "connection_pool_size": ("connections", str),
    "timeout": ("timeout", alias({"infinity": 60_000})),
    "idle_timeout": ("idle_timeout", alias({"infinity": 2**31})),
    "use_starttls": ("starttls", boolean),
    "ssl_options.cacertfile": ("tls_ca", str),
    "ssl_options.certfile": ("tls_cert", str),
    "ssl_options.keyfile": ("tls_key", str),
    "ssl_options.password": ("tls_key_password", str),
    "ssl_options.verify": ("tls_verify", verifies_peer),
    "ssl_options.sni": ("tls_name", _server_name),
    "ssl_options.server_name_indication": ("tls_name", _server_name),
    "user_dn_pattern": ("user_dn", str),
    "user_bind_pattern": ("user_bind", _optional),
    "dn_lookup_attribute": ("lookup_attribute", _optional),
    "dn_lookup_base": ("lookup_base", _optional),
    "dn_lookup_bind": ("lookup_bind", str),
    "dn_lookup_bind.user_dn": ("lookup_bind", str),
    "dn_lookup_bind.password": ("lookup_password", str),
    "other_bind": ("other_bind", str),
    "other_bind.user_dn": ("other_bind", str),
    "other_bind.password": ("other_password", str),
    "group_lookup_base": ("group_base", _optional),
    "queries.vhost_access": ("vhost_query", str),
    "queries.resource_access": ("resource_query", str),
    "queries.topic_access": ("topic_query", str),
    "queries.tags": ("tag_queries", str),
}


def take_ldap(entries: Entries, own: Collection[str]) -> dict[str, Any]:
    """`own` names the settings that were given in Leveret's own ways."""
    values: dict[str, Any] = {}
    if servers := _take_servers(entries):
        values = {"ldap_servers": servers, "ldap_starttls": False, "ldap_other_bind": AS_USER}
        if "ldap_groups" not in own:
            values["ldap_vhost_query"] = "{constant, true}"
    if versions := take(entries, _PREFIX + "ssl_options.versions."):
        values["ldap_tls_require_1_3"] = {each.read(_is_modern) for each in versions} == {True}
    keys = {_PREFIX + key: ("ldap_" + name, convert) for key, (name, convert) in _KEYS.items()}
    return values | take_settings(entries, keys)


def _take_servers(entries: Entries) -> str:
    given_port, use_ssl = (entries.pop(_PREFIX + key, None) for key in ("port", "use_ssl"))
    port = given_port.read(int) if given_port else _PORT
    scheme = "ldaps" if use_ssl and use_ssl.read(boolean) else "ldap"
    hosts = [each.read(str) for each in take(entries, _PREFIX + "servers.")]
    return ",".join(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}" for host in hosts)
