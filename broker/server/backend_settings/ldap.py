"""The settings whose names begin with `ldap_`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec

from leveret.broker.auth.patterns import check_pattern
from leveret.broker.server.setting_types import SettingsError, about, split_list
from leveret.protocol.content.errors import ChannelError

if TYPE_CHECKING:
    from leveret.broker.server.backend_settings.ldap_queries import Query

AS_USER = "as_user"
ANON = "anon"

_URL = r"(?ai)ldap(s?)://(?:\[([\da-f:.]+)\]|((?:[\w-]{1,63}\.?)++))(?::(\d{1,5}))?/?"


class LdapServer(NamedTuple):
    url: str
    host: str
    port: int
    is_ldaps: bool


class TopicRights(msgspec.Struct, forbid_unknown_fields=True):
    write: str = ""
    read: str = ""


class Group(msgspec.Struct, forbid_unknown_fields=True):
    """What its members are given."""

    dn: str
    tags: list[str] = []
    vhosts: list[str] = []
    """Their names, or "*" for all."""
    configure: str = ""
    write: str = ""
    read: str = ""
    topics: dict[str, TopicRights] = {}
    """By exchange."""


class Groups(tuple[Group, ...]):
    __slots__ = ()

    @classmethod
    def parse(cls, value: object) -> "Groups":
        """A flag or a variable gives them in JSON. Raises ValueError."""
        given = msgspec.json.decode(value) if isinstance(value, str) else value
        return cls(msgspec.convert(given, list[Group]))


class Queries(NamedTuple):
    rights: "dict[str, Query]"
    """By the kind of thing that is asked about."""
    tags: "list[tuple[str, Query]]"


class LdapSettings(msgspec.Struct, frozen=True, kw_only=True):
    servers: Annotated[str, about("ldaps:// or ldap:// URLs, separated by commas.")] = ""
    starttls: Annotated[bool, about("Use StartTLS with ldap:// servers.")] = True
    tls_ca: Annotated[Path | None, about("Their authorities. Unset, the system's.")] = None
    tls_verify: Annotated[bool, about("Check their certificates.")] = True
    tls_name: Annotated[str | None, about("The name in those, if not the URL's.")] = None
    tls_require_1_3: Annotated[bool, about("Refuse servers that have only TLS 1.2.")] = False
    tls_cert: Annotated[Path | None, about("A client certificate to show to them.")] = None
    tls_key: Annotated[Path | None, about("Its private key, unless in the same file.")] = None
    tls_key_password: Annotated[str | None, about("That key's password.", secret=True)] = None
    timeout: Annotated[int, about("Milliseconds until the next server is tried.", ge=1)] = 4000
    connections: Annotated[int, about("The most connections to the servers.", ge=1)] = 16
    idle_timeout: Annotated[int, about("Milliseconds to keep an unused one.", ge=0)] = 300_000

    user_dn: Annotated[str, about("A user's DN, or the value to look up.")] = "${username}"
    user_bind: Annotated[str | None, about("The name that a user binds by, if not that.")] = None
    lookup_attribute: Annotated[str | None, about("Look each user up by this attribute.")] = None
    lookup_base: Annotated[str | None, about("The DN under which users are.")] = None
    lookup_bind: Annotated[str, about("Who looks users up: as_user, anon or a DN.")] = AS_USER
    lookup_password: Annotated[str | None, about("That DN's password.", secret=True)] = None
    other_bind: Annotated[str | None, about("Who reads groups. Unset, who looks users up.")] = None
    other_password: Annotated[str | None, about("That DN's password.", secret=True)] = None

    group_base: Annotated[str | None, about("The DN under which groups are.")] = None
    group_attribute: Annotated[str, about("The attribute that lists their members.")] = "member"
    groups: Annotated[Groups | None, about("Each group's tags and permissions, in JSON.")] = None
    vhost_query: Annotated[str | None, about("As RabbitMQ's vhost_access_query.")] = None
    resource_query: Annotated[str | None, about("As RabbitMQ's resource_access_query.")] = None
    topic_query: Annotated[str | None, about("As RabbitMQ's topic_access_query.")] = None
    tag_queries: Annotated[str | None, about("As RabbitMQ's tag_queries.")] = None

    def __post_init__(self) -> None:
        if self.server_list():
            self._check_tls()
            self._check_users()
            self._check_groups()
            self.queries()

    def server_list(self) -> list[LdapServer]:
        servers = []
        for url in split_list(self.servers):
            parts = re.fullmatch(_URL, url)
            if parts is None or int(parts[4] or 0) > 65535:
                raise SettingsError("ldap_servers takes URLs such as ldaps://HOST:636, and no more")
            port = int(parts[4] or (636 if parts[1] else 389))
            servers.append(LdapServer(url, parts[2] or parts[3], port, bool(parts[1])))
        return servers

    def base_of_groups(self) -> str:
        return self.group_base or self.lookup_base or ""

    def has_queries(self) -> bool:
        return any((self.vhost_query, self.resource_query, self.topic_query, self.tag_queries))

    def queries(self) -> Queries:
        """Without one for virtual hosts, none is open. The other two allow all unless given."""
        from leveret.broker.server.backend_settings import ldap_queries as grammar

        can_nest = bool(self.base_of_groups())

        def read(name: str, variables: tuple[str, ...], *, usual: bool) -> "Query":
            if not (text := getattr(self, name)):
                return grammar.Constant(usual)
            with _naming(name):
                return grammar.read_query(text, variables, can_nest=can_nest)

        resource = read("resource_query", grammar.RESOURCE_VARIABLES, usual=True)
        rights = {
            "vhost": read("vhost_query", grammar.VHOST_VARIABLES, usual=False),
            "queue": resource,
            "exchange": resource,
            "topic": read("topic_query", grammar.TOPIC_VARIABLES, usual=True),
        }
        with _naming("tag_queries"):
            tags = grammar.read_tag_queries(self.tag_queries or "[]", can_nest=can_nest)
        return Queries(rights, tags)

    def _check_tls(self) -> None:
        if self.tls_cert is None and (self.tls_key or self.tls_key_password):
            raise SettingsError("ldap_tls_key and ldap_tls_key_password need ldap_tls_cert")

    def _check_users(self) -> None:
        from leveret.broker.server.backend_settings.ldap_names import check_template
        from leveret.broker.server.backend_settings.ldap_queries import NAME_VARIABLES

        for name, template in (("user_dn", self.user_dn), ("user_bind", self.user_bind)):
            if template is not None:
                with _naming(name):
                    if not re.search(r"\$\{(username|ad_user)\}", template):
                        raise ValueError("it must have ${username} or ${ad_user}")
                    check_template(template, NAME_VARIABLES)
        if self.lookup_attribute and not self.lookup_base:
            raise SettingsError("ldap_lookup_attribute needs ldap_lookup_base")
        for name in ("lookup", "other"):
            bind, password = getattr(self, f"{name}_bind"), getattr(self, f"{name}_password")
            if (bind in (None, AS_USER, ANON)) == bool(password):
                raise SettingsError(
                    f"a DN in ldap_{name}_bind and ldap_{name}_password need each other"
                )

    def _check_groups(self) -> None:
        from leveret.broker.server.backend_settings.ldap_names import is_dn

        if self.groups and self.has_queries():
            raise SettingsError("ldap_groups and the LDAP queries exclude each other")
        if self.groups and not self.base_of_groups():
            raise SettingsError("ldap_groups needs ldap_group_base or ldap_lookup_base")
        for group in self.groups or ():
            patterns = [group.configure, group.write, group.read]
            patterns += [p for each in group.topics.values() for p in (each.write, each.read)]
            with _naming(f"groups, for {group.dn!r}"):
                if not is_dn(group.dn):
                    raise ValueError("expected a DN, such as cn=ops,ou=groups,dc=example,dc=com")
                if any(patterns) and not group.vhosts:
                    raise ValueError("its permissions need vhosts")
                for pattern in patterns:
                    check_pattern(pattern)

    def __repr__(self) -> str:
        return "LdapSettings(...)"  # They may hold a secret.


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingsError(f"invalid value for ldap_{setting}: {error}") from None
    except ChannelError as error:
        raise SettingsError(f"invalid value for ldap_{setting}: {error.reason}") from None
