"""Settings in Erlang's terms, as the keys of rabbitmq.conf that stand for them.

They come from advanced.config, from the older rabbitmq.config and from the server's arguments.
Mostly a key is the path to a value: `{ssl_options, [{verify, V}]}` is `ssl_options.verify`.
"""

import re
from collections.abc import Iterator

from leveret.broker.cli.rabbitmq.entries import Entries, Entry, take
from leveret.broker.server import erlang
from leveret.broker.server.erlang import Term, TermError
from leveret.broker.server.setting_types import SettingsError

_APPLICATIONS = {
    "rabbit": "",
    "kernel": "erlang.",
    "lager": "log.lager.",
    "ra": "raft.",
    "rabbitmq_auth_backend_cache": "auth_cache.",
    "rabbitmq_auth_backend_http": "auth_http.",
    "rabbitmq_auth_backend_ldap": "auth_ldap.",
}
_RENAMED = {
    "auth_http.ssl_hostname_verification": "auth_http.ssl_options.hostname_verification",
    "auth_ldap.pool_size": "auth_ldap.connection_pool_size",
    "auth_ldap.resource_access_query": "auth_ldap.queries.resource_access",
    "auth_ldap.tag_queries": "auth_ldap.queries.tags",
    "auth_ldap.topic_access_query": "auth_ldap.queries.topic_access",
    "auth_ldap.vhost_access_query": "auth_ldap.queries.vhost_access",
    "cluster_nodes": "cluster_formation.classic_config.nodes",
    "log_levels": "log.levels",
    "management.content_security_policy": "management.csp.policy",
    "management.cors_allow_origins": "management.cors.allow_origins",
    "management.cors_max_age": "management.cors.max_age",
    "management.strict_transport_security": "management.hsts.policy",
    "management.ssl_config": "management.ssl",
    "management.tcp_config": "management.tcp",
    "num_ssl_acceptors": "num_acceptors.ssl",
    "num_tcp_acceptors": "num_acceptors.tcp",
    "prometheus.ssl_config": "prometheus.ssl",
    "prometheus.tcp_config": "prometheus.tcp",
    "ssl_listeners": "listeners.ssl",
    "tcp_listeners": "listeners.tcp",
}
_WRAPPERS = ("cowboy_opts", "ssl_opts")
"""In terms, these hold some of a listener's options."""
_RABBITS_ARGUMENTS = re.compile(r"(?<!\S)-(rabbit\w*)\s(.*?)(?=\s[-+][A-Za-z]|\Z)", re.DOTALL)


def add_file(entries: Entries, text: str, file: str) -> None:
    try:
        applications = [] if erlang.is_blank(text) else erlang.read_file(text)
    except TermError as error:
        raise SettingsError(f"{file}:{error.line} is not valid Erlang: {error}") from None
    for application, settings in _pairs(applications, file):
        for name, value in _pairs(settings, f"{application} in {file}"):
            _add(entries, application, name, value, file)


def add_arguments(entries: Entries, arguments: str, variable: str) -> str:
    """Add those like `-rabbit heartbeat 30`, and return the others."""
    for application, text in _RABBITS_ARGUMENTS.findall(arguments):
        place = f"-{application} in {variable}"
        try:
            terms = list(erlang.read_sequence(text))
        except TermError as error:
            raise SettingsError(f"{place} is not valid Erlang: {error}") from None
        pairs: list[Term] = [tuple(terms[at : at + 2]) for at in range(0, len(terms), 2)]
        for name, value in _pairs(pairs, place):
            _add(entries, application, name, value, variable)
    return _RABBITS_ARGUMENTS.sub("", arguments).strip()


def _pairs(term: Term, place: str) -> Iterator[tuple[str, Term]]:
    for item in term if isinstance(term, list) else [None]:
        match item:
            case tuple((str(name), value)):
                yield name, value
            case _:
                raise SettingsError(f"{place} must be a list of names, each with a value")


def _add(entries: Entries, application: str, name: str, value: Term, place: str) -> None:
    """As in RabbitMQ, it replaces all that weaker sources say of that setting."""
    setting = _APPLICATIONS.get(application, application.removeprefix("rabbitmq_") + ".") + name
    setting = _RENAMED.get(setting, setting)
    entries.pop(setting, None)
    take(entries, setting + ".")
    for key, text in _flatten(setting, _reshaped(setting, value)):
        entries[key] = Entry(key, text, f"{key} in {place}")


def _reshaped(setting: str, value: Term) -> Term:
    """Those values whose keys are not simply their paths."""
    match setting, value:
        case "loopback_users" | "default_user_tags", list(names):
            return [(name, "true") for name in names]
        case "auth_backends", list(steps):
            return [
                (str(n), _reshaped("auth_cache.cached_backend", s)) for n, s in enumerate(steps, 1)
            ]
        case "auth_cache.cached_backend", tuple((first, [second] | second)):
            return [("authn", first), ("authz", second)]
        case "default_permissions", [configure, write, read]:
            return [("configure", configure), ("write", write), ("read", read)]
        case "listeners.tcp" | "listeners.ssl", list(addresses):
            return [
                ":".join(map(str, each)) if isinstance(each, tuple) else each for each in addresses
            ]
        case "vm_memory_high_watermark", tuple():
            return [value]
        case ("vm_memory_high_watermark", share) | ("disk_free_limit", ("mem_relative", share)):
            return [("relative", share)]
        case "disk_free_limit", _:
            return [("absolute", value)]
        case "cluster_formation.classic_config.nodes", (nodes, _):
            return nodes
        case "prometheus.tcp", []:
            return [("listener", "none")]
        case "auth_ldap.dn_lookup_bind" | "auth_ldap.other_bind", (dn, password):
            return [("user_dn", dn), ("password", password)]
        case _ if setting.startswith("auth_ldap.queries."):
            return erlang.write(value)
    return value


def _flatten(key: str, term: Term) -> Iterator[tuple[str, str]]:
    if isinstance(term, str):
        yield key, term
    elif not term:
        yield key, "none"
    for number, item in enumerate([] if isinstance(term, str) else term, 1):
        match item:
            case tuple((str(name), value)) if name in _WRAPPERS and "listener" not in key:
                yield from _flatten(key, value) if value else ()
            case tuple((str(name), value)):
                yield from _flatten(f"{key}.{name}", value)
            case _:
                yield from _flatten(f"{key}.{number}", item)
