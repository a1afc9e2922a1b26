"""Every setting, once. The command's flags, variables and file keys are all derived from here."""

import re
import socket
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import FieldInfo

from leveret.broker.auth.login import ANONYMOUS, EXTERNAL, MECHANISMS, LoginRules
from leveret.broker.auth.passwords import ALGORITHMS
from leveret.broker.hub.limits import Limits
from leveret.broker.server.backend_settings.chain import ChainSettings
from leveret.broker.server.backend_settings.http import HttpBackendSettings
from leveret.broker.server.backend_settings.ldap import LdapSettings
from leveret.broker.server.backend_settings.oauth import OAUTH, OAuthSettings
from leveret.broker.server.mqtt_settings import MqttSettings
from leveret.broker.server.port_settings import WebPorts
from leveret.broker.server.proxies import Proxies
from leveret.broker.server.setting_types import (
    Addresses,
    Name,
    Port,
    SettingsError,
    Size,
    about,
    convert_value,
    read_secret,
    split_list,
)
from leveret.broker.server.stomp_settings import StompSettings, WebStompSettings
from leveret.broker.server.vhost_defaults import VhostDefaults
from leveret.broker.server.x509 import LoginName
from leveret.storage.sizes import MIB

GUEST = "guest"
"""The built-in user's name, and its password."""

MAX_SHARDS = 64

_LIMITS = Limits()
_SECURITY_HEADER = re.compile(r"(?ai)Strict-Transport-Security|X-[a-z-]+|[a-z-]+-Policy")

TLS_VERSIONS = ("1.2", "1.3")
_TLS_VERSIONS = ",".join(TLS_VERSIONS)
_AlternativeName = Literal["san_dns", "san_email", "san_ip", "san_uri", "san_other_name"]


class Tls(NamedTuple):
    """One group of TLS settings, whose names are these fields' after `prefix`."""

    prefix: str
    cert: Path | None
    key: Path | None
    key_password: str | None
    ca: Path | None
    verify: bool
    require_cert: bool
    versions: str
    ciphers: str

    def check(self) -> None:
        name = self.prefix
        if self.cert is None and (self.key or self.ca or self.key_password or self.ciphers):
            raise SettingsError(f"the other {name} settings need {name}cert")
        if self.require_cert and not (self.ca and self.verify):
            raise SettingsError(f"{name}require_cert needs {name}ca, and {name}verify on")
        if not set(split_list(self.versions) or [""]) <= set(TLS_VERSIONS):
            raise SettingsError(f"{name}versions takes one or both of {', '.join(TLS_VERSIONS)}")

    def __repr__(self) -> str:
        return "Tls(...)"  # It holds a password.


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    bind: Annotated[str, about("Addresses to listen on, separated by commas.")] = "localhost"
    port: Annotated[int, about("The AMQP port; 0 picks a free one.", ge=0, le=65535)] = 5672
    data_dir: Annotated[Path | None, about("The folder that holds the broker's data.")] = None
    in_memory: Annotated[bool, about("Keep nothing on disk.")] = False
    control_socket: Annotated[
        Path | None, about("The socket for rabbitmqctl. Unset, it is in the data folder.")
    ] = None
    proxy_from: Annotated[
        str, about("Addresses or networks that must send a PROXY header, separated by commas.")
    ] = ""

    plain: Annotated[bool, about("Listen without TLS, on the AMQP port.")] = True
    plain_bind: Annotated[Addresses | None, about("Its addresses, if not those of bind.")] = None
    tls_port: Annotated[int, about("The TLS port; 0 picks a free one.", ge=0, le=65535)] = 5671
    tls_cert: Annotated[Path | None, about("The certificate chain, in PEM. Turns TLS on.")] = None
    tls_key: Annotated[Path | None, about("Its private key, unless in the same file.")] = None
    tls_key_password: Annotated[str | None, about("That key's password.", secret=True)] = None
    tls_ca: Annotated[Path | None, about("The authorities that sign client certificates.")] = None
    tls_verify: Annotated[bool, about("Ask clients for a certificate, given a CA.")] = True
    tls_require_cert: Annotated[bool, about("Refuse clients without a certificate.")] = False
    tls_versions: Annotated[str, about("The versions to accept.")] = _TLS_VERSIONS
    tls_ciphers: Annotated[str, about("The only cipher suites to accept, by OpenSSL's names.")] = ""
    tls_login_from: Annotated[
        Literal["distinguished_name", "common_name"] | _AlternativeName,
        about("The name that EXTERNAL logs in by, such as common_name or san_dns."),
    ] = "distinguished_name"
    tls_login_index: Annotated[int, about("Which such alternative name, from 0.", ge=0)] = 0
    tls_refresh_interval: Annotated[
        int, about("Milliseconds between looks for changed certificates.", ge=10, le=86_400_000)
    ] = 5000
    auth_mechanisms: Annotated[
        str, about("The ways that AMQP clients may log in, separated by commas.")
    ] = ",".join(MECHANISMS)
    anonymous_user: Annotated[Name | None, about("Whom ANONYMOUS logs in as, if anyone.")] = None
    anonymous_pass: Annotated[str | None, about("Its password. Unset, guest.", secret=True)] = None
    password_hashing: Annotated[
        Literal["sha256", "sha512", "argon2id"],
        about("The hash for passwords: sha256, sha512 or the stronger argon2id."),
    ] = "sha256"
    loopback_users: Annotated[
        str, about("Users who may connect only over loopback, separated by commas.")
    ] = ""
    auth: ChainSettings = ChainSettings()
    oauth: OAuthSettings = OAuthSettings()
    auth_http: HttpBackendSettings = HttpBackendSettings()
    ldap: LdapSettings = LdapSettings()
    mqtt: MqttSettings = MqttSettings()
    web_mqtt: WebPorts = WebPorts()
    stomp: StompSettings = StompSettings()
    web_stomp: WebStompSettings = WebStompSettings()

    management: Annotated[bool, about("Serve the HTTP API and the web UI.")] = True
    management_port: Annotated[Port, about("Their port; 0 picks a free one.")] = 15672
    management_tls_port: Annotated[Port, about("Their port under TLS.")] = 15671
    management_plain: Annotated[bool, about("Keep plain HTTP where TLS would end it.")] = False
    management_bind: Annotated[Addresses | None, about("Their addresses, if not bind's.")] = None
    management_tls_bind: Annotated[Addresses | None, about("Their addresses under TLS.")] = None
    management_path_prefix: Annotated[str, about("A path to serve them under, like /mq.")] = ""
    management_session_timeout: Annotated[
        int, about("Minutes until the web UI logs a user out; 0 for never.", ge=0)
    ] = 0
    management_basic_auth: Annotated[bool, about("Let HTTP clients log in by password.")] = True
    management_hosts: Annotated[
        str, about("The DNS names that browsers reach them by, separated by commas.")
    ] = ""
    management_origins: Annotated[
        str, about("Other origins whose pages may call the API, separated by commas, or *.")
    ] = ""
    management_preflight_age: Annotated[
        int, about("Seconds for which a browser may remember that they may.", ge=0)
    ] = 1800
    management_headers: Annotated[
        str, about("Security headers to add to every reply, one a line, as Name: value.")
    ] = ""
    metrics_port: Annotated[Port | None, about("A port for /metrics, with no login.")] = None
    metrics_tls_port: Annotated[Port | None, about("The same under management's TLS.")] = None
    metrics_bind: Annotated[Addresses | None, about("Their addresses, if not bind's.")] = None
    metrics_per_object: Annotated[bool, about("There, /metrics is /metrics/per-object.")] = False

    management_tls_cert: Annotated[
        Path | None, about("A certificate for HTTP, which then takes none of the tls settings.")
    ] = None
    management_tls_key: Annotated[Path | None, about("As --tls-key, for HTTP.")] = None
    management_tls_key_password: Annotated[str | None, about("Its password.", secret=True)] = None
    management_tls_ca: Annotated[Path | None, about("As --tls-ca, for HTTP.")] = None
    management_tls_verify: Annotated[bool, about("As --tls-verify, for HTTP.")] = True
    management_tls_require_cert: Annotated[bool, about("As --tls-require-cert, for HTTP.")] = False
    management_tls_versions: Annotated[str, about("As --tls-versions, for HTTP.")] = _TLS_VERSIONS
    management_tls_ciphers: Annotated[str, about("As --tls-ciphers, for HTTP.")] = ""

    definitions: Annotated[
        Path | None, about("A RabbitMQ definitions.json, or a folder of them, to load at start.")
    ] = None
    skip_unchanged_definitions: Annotated[
        bool, about("Load them only if they differ from those loaded last.")
    ] = False
    cluster_name: Annotated[Name | None, about("The name that clients and links see.")] = None
    default_queue_type: Annotated[
        Literal["classic", "quorum", "stream"],
        about("That of new virtual hosts: classic, quorum or stream."),
    ] = "classic"
    vhost_defaults: Annotated[
        VhostDefaults | None,
        about("New virtual hosts' limits, policies and users, in JSON.", secret=True),
    ] = None
    event_exchange: Annotated[
        Name | None, about("The virtual host in which amq.rabbitmq.event tells of all changes.")
    ] = None
    default_user: Annotated[Name, about("The administrator made on first start.")] = "guest"
    default_pass: Annotated[
        str | None,
        about("Its password. Unset, it is guest, and works only over loopback.", secret=True),
    ] = None
    default_vhost: Annotated[Name, about("Made on first start, and AMQP 1.0's default.")] = "/"
    default_tags: Annotated[str, about("That user's tags.")] = "administrator"
    default_configure: Annotated[str, about("The names that it may configure there.")] = ".*"
    default_write: Annotated[str, about("The names that it may write to.")] = ".*"
    default_read: Annotated[str, about("The names that it may read from.")] = ".*"
    local_guest: Annotated[bool, about("Hold guest to loopback, whatever its password.")] = False

    etcd: Annotated[str | None, about("etcd's URLs, separated by commas. Makes a cluster.")] = None
    etcd_prefix: Annotated[Name, about("The cluster's keys in etcd start with this.")] = "/leveret"
    etcd_lease: Annotated[int, about("Seconds until a silent leader is replaced.", ge=2)] = 2
    etcd_user: Annotated[str | None, about("The user to log in to etcd as.")] = None
    etcd_password: Annotated[str | None, about("Its password.", secret=True)] = None
    etcd_ca: Annotated[Path | None, about("The authorities that sign etcd's certificate.")] = None
    etcd_cert: Annotated[Path | None, about("A client certificate to show to etcd.")] = None
    etcd_key: Annotated[Path | None, about("Its private key, unless in the same file.")] = None
    etcd_key_password: Annotated[str | None, about("That key's password.", secret=True)] = None
    node_name: Annotated[Name | None, about("This node's name. Unset, the host's.")] = None
    advertise: Annotated[Name | None, about("The host that other nodes reach this one by.")] = None
    cluster_bind: Annotated[str | None, about("Addresses to listen for other nodes on.")] = None
    cluster_port: Annotated[Port, about("The port for that; 0 picks a free one.")] = 25672
    cluster_secret: Annotated[str | None, about("Shared by all nodes.", secret=True)] = None
    cluster_tls_cert: Annotated[Path | None, about("This node's certificate for others.")] = None
    cluster_tls_key: Annotated[Path | None, about("Its key, unless in the same file.")] = None
    cluster_tls_key_password: Annotated[str | None, about("Its password.", secret=True)] = None
    cluster_tls_ca: Annotated[Path | None, about("The authorities that sign the nodes'.")] = None
    cluster_plaintext: Annotated[bool, about("Let nodes talk without TLS off loopback.")] = False
    min_in_sync: Annotated[int, about("The fewest nodes that a confirm needs.", ge=1)] = 2
    shards: Annotated[
        int, about("The processes that virtual hosts are divided among.", ge=1, le=MAX_SHARDS)
    ] = 1
    replicas: Annotated[
        Annotated[int, msgspec.Meta(ge=1)] | None,
        about("How many nodes hold each of several shards. Unset, all do."),
    ] = None

    memory_limit: Annotated[
        Size | None, about("Block publishers above this. Unset, 40% of RAM or the cgroup limit.")
    ] = None
    disk_free_limit: Annotated[Size, about("Block publishers below this much free disk.")] = Size(
        _LIMITS.disk_free_bytes
    )
    audit_log_size: Annotated[Size, about("The most that the audit log keeps.")] = Size(
        _LIMITS.audit_bytes
    )
    max_message_size: Annotated[Size, about("The largest message body, up to 512MiB.")] = Size(
        _LIMITS.max_message_bytes
    )
    max_transaction_size: Annotated[Size, about("The most an open transaction may hold.")] = Size(
        _LIMITS.max_transaction_bytes
    )
    max_transaction_operations: Annotated[
        int, about("The most publishes and acknowledgements in a transaction.", ge=1)
    ] = _LIMITS.max_transaction_operations
    max_connections: Annotated[
        int, about("The most clients at once, if there are file descriptors for them.", ge=1)
    ] = _LIMITS.max_connections
    channel_max: Annotated[int, about("The most channels on a connection.", ge=1, le=65535)] = (
        _LIMITS.channel_max
    )
    heartbeat: Annotated[
        int, about("The heartbeat timeout offered to clients, in seconds.", ge=0, le=65535)
    ] = _LIMITS.heartbeat_s
    handshake_timeout: Annotated[int, about("Milliseconds to open a connection in.", ge=1)] = (
        _LIMITS.handshake_timeout_ms
    )
    body_timeout: Annotated[
        int, about("Milliseconds that a half-sent message body may pause for.", ge=1)
    ] = _LIMITS.body_timeout_ms
    consumer_timeout: Annotated[
        int, about("Milliseconds to acknowledge a delivery in; 0 for no limit.", ge=0)
    ] = _LIMITS.consumer_timeout_ms

    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], about("The least important thing to log.")
    ] = "info"
    log_format: Annotated[Literal["text", "json"], about("Log as text or as json.")] = "text"

    secret_files: tuple[tuple[str, Path], ...] = ()
    """No setting itself: those that can be read again from their files, and the files."""

    def __post_init__(self) -> None:
        if self.in_memory and self.data_dir is not None:
            raise SettingsError("data_dir and in_memory exclude each other")
        if self.etcd is not None:
            self._check_cluster()
        if self.default_pass == "":
            raise SettingsError("default_pass must not be empty")
        self._check_shards()
        self._check_tls()
        self._check_http()
        self._check_mechanisms()
        if not 1 <= self.max_message_size <= 512 * MIB:
            raise SettingsError("max_message_size must be from 1 byte to 512MiB")
        if self.audit_log_size < MIB:
            raise SettingsError("audit_log_size must be at least 1MiB")
        try:
            Proxies(self.proxy_from)
        except ValueError as error:
            raise SettingsError(f"proxy_from takes addresses and networks: {error}") from None

    def logins(self) -> LoginRules:
        return LoginRules(
            tuple(name.strip().upper() for name in self.auth_mechanisms.split(",")),
            (*split_list(self.loopback_users), *([GUEST] if self.local_guest else [])),
            self.anonymous_user,
            self.anonymous_pass or GUEST,
        )

    def login_name(self) -> LoginName:
        return LoginName(self.tls_login_from, self.tls_login_index)

    def hashing_algorithm(self) -> str:
        return ALGORITHMS[self.password_hashing]

    def value(self, name: str) -> Any:
        """By the name that users write, even if it is in a group."""
        if name in _GROUPED:
            group, field = _GROUPED[name]
            return getattr(getattr(self, group), field.name)
        return getattr(self, name)

    def with_value(self, name: str, value: object) -> "Settings":
        if name in _GROUPED:
            name, field = _GROUPED[name]
            value = msgspec.structs.replace(getattr(self, name), **{field.name: value})
        return msgspec.structs.replace(self, **{name: value})

    def tls(self, prefix: str = "tls_") -> Tls:
        return Tls(prefix, *(getattr(self, prefix + name) for name in Tls._fields[1:]))

    def http_tls(self) -> Tls:
        return self.tls("management_tls_" if self.management_tls_cert else "tls_")

    def path_prefix(self) -> str:
        """Empty, or with a slash at its start and none at its end."""
        return f"/{self.management_path_prefix.strip('/')}".rstrip("/")

    def origins(self) -> list[str]:
        return [origin.lower().rstrip("/") for origin in split_list(self.management_origins)]

    def http_headers(self) -> list[tuple[str, str]]:
        lines = (line.partition(":") for line in self.management_headers.splitlines() if line)
        return [(name.strip(), value.strip()) for name, _, value in lines]

    def name_of_node(self) -> str:
        host = socket.gethostname()
        return self.node_name or (host if self.etcd else f"leveret@{host}")

    def etcd_urls(self) -> list[str]:
        return [url.strip().rstrip("/") for url in (self.etcd or "").split(",")]

    def _check_http(self) -> None:
        if self.management and not (self.management_basic_auth or OAUTH in self.auth.names()):
            raise SettingsError("turning management_basic_auth off needs oauth in auth_backends")
        if not re.fullmatch(r"/?((?!\.)[\w.~-]+(/|$))*", self.management_path_prefix, re.ASCII):
            raise SettingsError("management_path_prefix must be a plain path, such as /rabbitmq")
        for origin in self.origins():
            if not re.fullmatch(r"\*|[a-z][a-z+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
                raise SettingsError(
                    f"management_origins takes * or the likes of https://ops.example: {origin!r}"
                )
        for name, value in self.http_headers():
            if not (_SECURITY_HEADER.fullmatch(name) and re.fullmatch("[ -~]+", value)):
                raise SettingsError(
                    "management_headers takes lines in ASCII, each with a value for "
                    f"Strict-Transport-Security, X-* or *-Policy, and not this one for {name!r}"
                )

    def _check_mechanisms(self) -> None:
        chosen = set(self.logins().mechanisms)
        if not chosen <= set(MECHANISMS):
            raise SettingsError(f"auth_mechanisms takes one or more of {', '.join(MECHANISMS)}")
        if self.anonymous_user is None:
            chosen.discard(ANONYMOUS)
        if not chosen:
            raise SettingsError("auth_mechanisms of ANONYMOUS alone needs anonymous_user")
        if chosen == {EXTERNAL} and not (self.tls_ca and self.tls_verify):
            raise SettingsError("auth_mechanisms of EXTERNAL alone needs tls_ca, and tls_verify on")

    def _check_tls(self) -> None:
        self.tls().check()
        own = self.tls("management_tls_")
        own.check()
        if own.cert is None and own.versions != _TLS_VERSIONS:
            raise SettingsError("management_tls_versions needs management_tls_cert")
        if self.tls_login_index and self.tls_login_from not in get_args(_AlternativeName):
            raise SettingsError("tls_login_index needs a tls_login_from such as san_dns")
        if not self.plain and self.tls_cert is None:
            raise SettingsError("turning plain off needs tls_cert")
        for name in ("mqtt_tls_port", "web_mqtt_tls_port", "stomp_tls_port", "web_stomp_tls_port"):
            if self.value(name) is not None and self.tls_cert is None:
                raise SettingsError(f"{name} needs tls_cert")
        if self.metrics_tls_port is not None and self.http_tls().cert is None:
            raise SettingsError("metrics_tls_port needs tls_cert or management_tls_cert")

    def check_enough_shards(self, in_use: int) -> None:
        if in_use > self.shards:
            raise SettingsError(
                f"virtual hosts are on {in_use} shards, and shards is {self.shards}; "
                "first move them with `leveret vhosts move`"
            )

    def _check_shards(self) -> None:
        if self.replicas is not None and (self.etcd is None or self.shards == 1):
            raise SettingsError("replicas needs a cluster with several shards")
        if self.replicas is not None and self.replicas < self.min_in_sync:
            raise SettingsError(f"replicas must be at least min_in_sync, {self.min_in_sync}")
        if self.in_memory and self.shards > 1:
            raise SettingsError("several shards need a data folder, so they cannot be in_memory")
        if self.memory_limit is not None and self.memory_limit < self.shards * MIB:
            raise SettingsError(f"memory_limit must be at least {self.shards}MiB")
        if self.etcd is not None and self.cluster_port + self.shards > 1 << 16:
            raise SettingsError("each shard takes a port from cluster_port on, so lower that")

    def _check_cluster(self) -> None:
        if not self.cluster_secret:
            raise SettingsError("a cluster needs a shared secret: set LEVERET_CLUSTER_SECRET")
        if self.data_dir is None:
            raise SettingsError("a cluster node needs a data folder, so it cannot be in_memory")
        if not all(re.fullmatch(r"https?://[^/@\s]+", url) for url in self.etcd_urls()):
            raise SettingsError("etcd must be URLs such as http://HOST:2379, without credentials")
        if bool(self.etcd_user) != bool(self.etcd_password):
            raise SettingsError("etcd_user and etcd_password need each other")
        has_key = self.cluster_tls_key or self.cluster_tls_key_password
        if self.cluster_tls_cert is None and (has_key or self.cluster_tls_ca):
            raise SettingsError("the other cluster_tls_ settings need cluster_tls_cert")
        if self.etcd_cert is None and (self.etcd_key or self.etcd_key_password):
            raise SettingsError("etcd_key and etcd_key_password need etcd_cert")

    def __repr__(self) -> str:
        return "Settings(...)"  # They hold a password.


_OWN = {field.name: field for field in msgspec.structs.fields(Settings)}
_GROUPS = {
    name: each.type for name, each in _OWN.items() if isinstance(each.default, msgspec.Struct)
}
_GROUPED = {
    f"{group}_{field.name}": (group, field)
    for group, kind in _GROUPS.items()
    for field in msgspec.structs.fields(kind)
}
_DECLARED = {name: field for name, field in _OWN.items() if name not in (*_GROUPS, "secret_files")}
_DECLARED |= {name: field for name, (_, field) in _GROUPED.items()}

SECRET_FILES = {
    name: f"{name}_file"
    for name, field in _DECLARED.items()
    if get_args(field.type)[-1].extra["secret"]
}
"""Each secret setting, and its twin."""
_TWIN: Any = Annotated[Path | None, about("A file that holds it instead.")]


def _with_twins() -> Iterator[tuple[str, FieldInfo]]:
    for name, field in _DECLARED.items():
        yield name, field
        if twin := SECRET_FILES.get(name):
            yield twin, FieldInfo(twin, twin, _TWIN, default=None)


FIELDS = dict(_with_twins())
"""By the names that users write. `Settings.ldap.port` is `ldap_port`."""


def check_setting(name: str, value: object, origin: str) -> Any:
    """Convert one setting's value, which may be text. `origin` says where the user wrote it."""
    if name not in FIELDS:
        close = get_close_matches(name.lower().replace("-", "_"), FIELDS, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise SettingsError(f"unknown setting {origin}{hint}")
    try:
        return msgspec.convert(value, FIELDS[name].type, strict=False, dec_hook=convert_value)
    except msgspec.DecodeError as error:
        raise SettingsError(f"invalid value for {origin}: {error}") from None


def make_settings(values: Mapping[str, object]) -> Settings:
    return assemble({name: check_setting(name, value, name) for name, value in values.items()})


def assemble(checked: Mapping[str, Any]) -> Settings:
    """From values that `check_setting` has returned. It reads the files that hold secrets."""
    checked, files = _read_secrets(checked)
    values = {name: value for name, value in checked.items() if name not in _GROUPED}
    for group, kind in _GROUPS.items():
        fields = {name: field for name, (owner, field) in _GROUPED.items() if owner == group}
        values[group] = kind(**{fields[n].name: checked[n] for n in fields.keys() & checked})
    lasting = tuple((name, file) for name, file in files.items() if file.is_file())  # No pipes.
    return Settings(**values, secret_files=lasting)


def _read_secrets(checked: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Path]]:
    values = dict(checked)
    files = {name: file for name, twin in SECRET_FILES.items() if (file := values.pop(twin, None))}
    for name, file in files.items():
        twin = SECRET_FILES[name]
        if values.get(name) is not None:
            raise SettingsError(f"{name} and {twin} exclude each other")
        values[name] = check_setting(name, read_secret(file, twin), twin)
    return values, files
