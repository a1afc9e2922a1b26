"""RabbitMQ's keys, variables and plugins that Leveret has no setting for.

One is passed over only if it is known to do no harm: to lose no data, let nobody in, lift no limit,
and change nothing that clients rely on. Any other stops the start.
"""

import logging
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from leveret.broker.cli.rabbitmq.entries import Entry
from leveret.broker.server.plugins import BUILT_IN_PLUGINS
from leveret.broker.server.setting_types import SettingsError
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.server")

# Keys, and the values with which they ask for what Leveret does anyway.
_ALREADY_SO = {
    "*.auth_backends.*": "internal|rabbit_auth_backend_internal",
    "auth_cache.cache_module": r"rabbit_auth_cache_\w+",
    "auth_http.authorization_failure_disclosure": "false",
    "auth_http.ssl_options": "none",
    "auth_http.ssl_options.fail_if_no_peer_cert": ".*",
    "auth_http.ssl_options.hostname_verification": "wildcard|none",
    "*ssl*.client_renegotiation": "false",
    "*ssl*.crl_check": "false",
    "*ssl*.honor_*_order": "true",
    "*ssl*.secure_renegotiate": "true",
    "auth_ldap.servers": "none",
    "auth_ldap.ssl_options": "none",
    "auth_oauth2.*https.crl_check": "false",
    "auth_oauth2.*https.hostname_verification": "wildcard",
    "auth_oauth2.*scope_pattern_syntax": "wildcard",
    "channel_max_per_node": "infinity",
    "cluster_exchange_limit": "infinity",
    "cluster_formation.*retr*": ".*",
    "cluster_formation.classic_config.nodes": "none",
    "cluster_formation.node_cleanup.*": ".*",
    "cluster_formation.node_type": "dis[ck]",
    "cluster_formation.peer_discovery_backend": "(rabbit_peer_discovery_)?classic_config",
    "cluster_formation.target_cluster_size_hint": "1",
    "cluster_queue_limit": "infinity",
    "consumer_max_per_channel": "infinity",
    "credential_validator.validation_backend": "rabbit_credential_validator_accept_everything",
    "definitions.import_backend": "local_filesystem",
    "deprecated_features.permit.*": "true",
    "event_exchange.protocol": "amqp_0_9_1",
    "listeners.ssl": "none",
    "log.console": "true",
    "log.file": "false",
    "management.headers.content_type_options": "nosniff",
    "management.restrictions.*.disabled": "false",
    "*mqtt.max_connections": "infinity",
    "mqtt.durable_queue_type": "classic",
    "mqtt.max_packet_size_unauthenticated": "65536",
    "mqtt.message_interceptors.*": "false",
    "mqtt.retained_message_store": "rabbit_mqtt_retained_msg_store_d?ets",
    "mqtt.retained_message_store.max_*": "infinity",
    "mqtt.sparkplug": "false",
    "prevent_startup_if_node_was_reset": "false",
    "prometheus.authentication.enabled": "false",
    "prometheus.path": "/metrics",
    "*proxy_protocol": "false",
    "queue_types.*.enabled": "true",
    "quorum_queue.property_equivalence.*": "false",
    "shovel.topology.predeclared": "false",
    "ssl_allow_poodle_attack": "false",
    "ssl_options": "none",
    "*stomp.max_connections": "infinity",
    "vhost_max": "infinity",
    "web_stomp.use_http_auth": "false",
    "RABBITMQ_*CONFIG_FILE*": ".*",
    "RABBITMQ_CONF_ENV_FILE": ".*",
    "RABBITMQ_ENABLED_PLUGINS*": ".*",
    "RABBITMQ_NODE_IP_ADDRESS": r"0\.0\.0\.0|::",
}

_HTTP_TUNING = ("backlog", "compress", "max_*", "*_timeout")
_HARMLESS = (
    # The Erlang runtime.
    *("background_gc_*", "default_worker_pool_size", "delegate_count", "erlang.*", "hipe_compile"),
    *("memory_monitor_interval", "socket_writer.*", "sysmon_handler.*", "vhost_restart_strategy"),
    *("aws.*", "credentials_obfuscation.*", "distributed_cookie", "nodename"),
    *("vm_memory_calculation_strategy", "vm_memory_high_watermark_paging_ratio"),
    # RabbitMQ's stores.
    *("classic_queue.default_version", "message_store_*", "metadata_store.*", "mnesia_table_*"),
    *("queue_index_*", "quorum_queue.*", "raft.*", "stream.read_ahead*"),
    "default_policies.operator.*.classic_queues.*",
    *("*credit*", "lazy_queue_*", "msg_store_*", "queue_explicit_gc_*", "quorum_c*"),
    # How the nodes of a RabbitMQ cluster get on, once it is formed.
    *("cluster_keepalive_interval", "cluster_partition_handling*", "consumer_disconnected_timeout"),
    *("distribution.*", "mirroring_*", "net_ticktime", "queue_*_locator", "stream.replication.*"),
    *("auth_cache.cache_module_args*", "auth_http.ssl_options.depth"),
    # Sockets and frames, and AMQP 1.0.
    *("*frame_max", "*num_acceptors.*", "reverse_dns_lookups", "ssl_handshake_timeout"),
    *("tcp_listen_options*", "link_max_per_session", "session_max_per_connection"),
    *("mqtt.tcp_listen_options*", "stomp.tcp_listen_options*", "web_*.cowboy_opts.*"),
    *("web_*.use_file_handle_cache", "web_*.ws_opts.compress", "web_*.ws_opts.idle_timeout"),
    # MQTT. Every session is mirrored, and a refusal is told wherever the client's version can.
    *("mqtt.disconnect_on_unauthorized", "mqtt.durable_queue_type", "mqtt.mailbox_soft_limit"),
    "mqtt.retained_message_store_dets_sync_interval",
    # TLS sessions. No suite that takes a dhfile is offered, and HTTP logs nobody in by certificate.
    *("*ssl*.bypass_pem_cache", "*ssl*.hibernate_after", "*ssl*.reuse_sessions", "*ssl*.dh*"),
    *("*ssl*.honor_*_order", "*ssl*.*renegotiat*", "*.ssl.depth"),
    # An LDAP server's certificate is checked as any other server's is.
    *("auth_ldap.*hostname_verification", "auth_ldap.ssl_options.depth"),
    *("auth_ldap.anon_auth", "auth_ldap.log", "auth_ldap.ssl_options.fail_if_no_peer_cert"),
    # A provider's name is always checked, and any chain to a trusted authority will do.
    *(f"auth_oauth2.*https.{key}" for key in ("depth", "hostname_*", "fail_if_no_peer_cert")),
    # Logs, which all go to standard error, labels and statistics.
    *("log.*", "management.http_log_dir", "motd_file", "product.*"),
    *("*ssl*.log_*", "tracing.*", "track_auth_attempt_source"),
    *("cluster_tags.*", "node_tags.*", "collect_statistics*"),
    *("management.db_cache_multiplier", "management.delegate_count"),
    *("management.disable_stats", "management.enable_queue_totals", "management.rates_mode"),
    *("management.sample_retention_policies.*", "management_agent.*", "prometheus.filter_*"),
    # HTTP, where Leveret has limits of its own.
    "management.http.max_body_size",
    *(f"*.{kind}.{key}" for kind in ("tcp", "ssl") for key in _HTTP_TUNING),
    # Switches for what Leveret either lacks, or is not about to lose.
    *("deprecated_features.permit.*", "exchange_types.local_random.enabled"),
    *("management.require_auth_for_api_reference", "management.restrictions.quorum_queue_*"),
    *("definitions.hashing.*", "federation.*", "shovel.local.*", "shovel.operating_mode"),
    # RabbitMQ too passes over variables that it does not know, such as an application's.
    "RABBITMQ_*",
)

# These come before `_HARMLESS`. Each has what to do instead, and the setting that it is moot with.
_ONE_FOLDER = "Leveret keeps all its data in one folder, so set data_dir", "data_dir"
_ALL_PROTOCOLS = "set max_connections, which counts all protocols", ""
_HARMFUL: dict[str, tuple[str, str]] = {
    "cluster_formation.*": ("each node would run alone; set etcd to form a cluster", "etcd"),
    "*proxy_protocol": ("name the proxies in proxy_from", "proxy_from"),
    "mqtt.max_connections": _ALL_PROTOCOLS,
    "web_*.max_connections": _ALL_PROTOCOLS,
    "*.data_dir": _ONE_FOLDER,
    "RABBITMQ_QUORUM_DIR": _ONE_FOLDER,
    "RABBITMQ_STREAM_DIR": _ONE_FOLDER,
    "RABBITMQ_NODE_IP_ADDRESS": ("set bind", "bind"),
    "RABBITMQ_VM_MEMORY_HIGH_WATERMARK": ("set memory_limit", "memory_limit"),
    "RABBITMQ_*SSL_*": ("use the tls settings", ""),
    "RABBITMQ_NODE_ONLY": ("remove it", ""),
    "auth_backend_oauth2.*": ("give it as an auth_oauth2 key in rabbitmq.conf", ""),
    "channel_max_per_node": ("set channel_max, or the max-channels limit of each user", ""),
    "cluster_queue_limit": ("set the max-queues limit of each virtual host", ""),
    "definitions.https.url": ("download the file, and name it in definitions.local.path", ""),
    "quorum_queue.property_equivalence.*": ("declare each queue as the type that it has", ""),
}

# Besides those that `terms` takes, these arguments can carry any of RabbitMQ's settings.
_ERLANG_VARIABLES = "RABBITMQ_SERVER_*_ARGS"
_ERLANG_SETTING = re.compile(
    r"(^|[\s'\"])-(rabbit\w*|mnesia|ra|osiris|ssl|conf\w*|args_file|eval|run|s)\s"
)

# These only watch, or are parts of built-in plugins, or do nothing without keys judged here.
_HARMLESS_PLUGINS = re.compile(
    r"rabbitmq_(top|tracing|web_dispatch|\w+_prometheus|(exchange_|queue_)?federation(_common)?"
    r"|management_visualiser|message_deduplication|peer_discovery_\w+|auth_backend_\w+)"
)


def pass_over(entry: Entry, own: Collection[str]) -> None:
    """Or raise SettingsError. `own` names the settings that were given in Leveret's own ways."""
    key = entry.key
    for keys, values in _ALREADY_SO.items():
        if fnmatchcase(key, keys) and re.fullmatch(values, entry.value):
            return
    harm = next((each for keys, each in _HARMFUL.items() if fnmatchcase(key, keys)), None)
    if harm is not None:
        advice, replacement = harm
        if replacement not in own:
            raise unsupported(entry.origin, advice)
    elif fnmatchcase(key, _ERLANG_VARIABLES) and _ERLANG_SETTING.search(entry.value):
        raise unsupported(f"settings in {entry.origin}", "move them to rabbitmq.conf")
    elif not any(fnmatchcase(key, keys) for keys in _HARMLESS):
        raise unsupported(entry.origin, "remove it if you can do without it")
    log.warning("ignoring %s: Leveret has no such setting", printable(entry.origin))


def pass_over_plugin(name: str, origin: str) -> None:
    """Or raise SettingsError."""
    if name in BUILT_IN_PLUGINS:
        return
    if not _HARMLESS_PLUGINS.fullmatch(name):
        raise unsupported(f"the plugin {name} in {origin}", "remove it if you can do without it")
    log.warning("ignoring the plugin %s in %s", name, printable(origin))


def unsupported(what: str, advice: str) -> SettingsError:
    return SettingsError(f"Leveret does not support {what}, and will not ignore it: {advice}")
