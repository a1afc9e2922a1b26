"""Logging users in by a bind, and answering for their rights."""

import logging
import re

from sansldap import SearchScope

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import ANY_KEY, Principal
from leveret.broker.auth.questions import Question
from leveret.broker.identity.asking import AskedPrincipal
from leveret.broker.identity.backend import Backend, BackendError
from leveret.broker.identity.guesses import folded
from leveret.broker.identity.ldap.connection import Search
from leveret.broker.identity.ldap.directory import Account, BindRefused, Directory
from leveret.broker.identity.ldap.inquiry import Inquiry, having
from leveret.broker.identity.ldap.roles import GroupMember, Role
from leveret.broker.server.backend_settings.ldap import ANON, AS_USER
from leveret.broker.server.backend_settings.ldap_names import (
    Variables,
    comparable,
    fill,
    fill_dn,
    user_variables,
)
from leveret.broker.server.backend_settings.ldap_queries import Constant, Query
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.protocol.content.strings import MAX_SHORT_BYTES

log = logging.getLogger("leveret.auth")

_NAME = "ldap"
_MAX_PASSWORD_LENGTH = 1024
_ALWAYS = Constant(True)


class QueriedUser(AskedPrincipal):
    """Its rights come from queries. One that always allows is never asked."""

    def __init__(self, variables: Variables, reader: Account, queries: dict[str, Query]) -> None:
        super().__init__(variables["username"], _NAME)
        self.variables = variables
        self.reader = reader
        self._free = {kind for kind, query in queries.items() if query == _ALWAYS}

    def may_enter(self, vhost: str) -> bool:
        return "vhost" in self._free or super().may_enter(vhost)

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        return (
            self.may_enter(vhost) if kind in self._free else super().may(vhost, right, kind, name)
        )

    def topic_prefixes(self, vhost: str, exchange: str, client_id: str = "") -> tuple[str, ...]:
        return ANY_KEY if "topic" in self._free else ()

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        return "topic" in self._free or super().may_use_topic(vhost, right, exchange, routing_key)


class LdapBackend(Backend):
    name = _NAME

    def __init__(self, settings: Settings, certificates: Certificates) -> None:
        self._settings = own = settings.ldap
        if not own.server_list():
            raise SettingsError("the ldap backend needs ldap_servers")
        gives_rights = any(step.authorization == _NAME for step in settings.auth.steps())
        if gives_rights and not (own.groups or own.vhost_query or own.tag_queries):
            raise SettingsError(
                "the ldap backend would give nobody any right: set ldap_groups or "
                "ldap_vhost_query, or have auth_backends say ldap+internal"
            )
        self._directory = Directory(settings, certificates)
        self._finder = _account(own.lookup_bind, own.lookup_password)
        self._reader = (
            _account(own.other_bind, own.other_password) if own.other_bind else self._finder
        )
        self._roles = [Role(group) for group in own.groups or ()]
        self._queries = own.queries()
        self._loopback_users = set(map(folded, settings.logins().loopback_users))
        self.timeout_s = max(self.timeout_s, own.timeout / 1000 * (len(own.server_list()) + 1))

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        if not _can_be_sent(user, MAX_SHORT_BYTES) or (
            password is not None and not _can_be_sent(password, _MAX_PASSWORD_LENGTH)
        ):
            return None
        variables = user_variables(user)
        account = await (self._prove(variables, password) if password else self._trust(variables))
        if account is None:
            return None
        principal = await self._principal(variables | {"user_dn": account.name}, account)
        # A directory takes many spellings of one name, and none may slip past a rule for another.
        principal.subject = repr(comparable(account.name) or folded(account.name))
        principal.loopback_only = folded(user) in self._loopback_users
        return principal

    async def answer(self, principal: Principal, question: Question, peer: Peer) -> bool:
        assert isinstance(principal, QueriedUser)
        variables = {
            **principal.variables,
            "vhost": question.vhost,
            "resource": question.kind,
            "name": question.name,
            "permission": question.right,
            "routing_key": question.routing_key,
            "variable_map.username": principal.name,
            "variable_map.vhost": question.vhost,
        }
        inquiry, reader = self._inquiry(principal.reader, variables), principal.reader
        try:
            return await inquiry.decide(self._queries.rights[question.kind]) is True
        except BindRefused:
            if reader is self._reader:
                raise
            if reader.password:  # Trying it again would have the directory lock the user out.
                log.warning("the directory no longer accepts the password of %r", principal.name)
                reader.password = ""
            return False

    async def close(self) -> None:
        self._directory.close()

    async def _prove(self, variables: Variables, password: str) -> Account | None:
        """The user's own account, by its DN."""
        own = self._settings
        is_found_first = bool(own.lookup_attribute) and self._finder is not None
        if is_found_first:
            name = await self._find(variables, self._finder)
        else:
            name = _bind_name(own.user_bind or own.user_dn, variables)
        if not name or not await self._directory.accepts(account := Account(name, password)):
            return None
        if not is_found_first:
            account.name = await self._find(variables, account) or ""
        return account if account.name else None

    async def _trust(self, variables: Variables) -> Account | None:
        """For a user whom a certificate has vouched for."""
        if self._reader is None:
            raise BackendError("a login with no password needs ldap_other_bind to be a DN or anon")
        dn = await self._find(variables, self._finder or self._reader)
        return Account(dn) if dn else None

    async def _find(self, variables: Variables, finder: Account | None) -> str | None:
        """A user's DN."""
        own = self._settings
        if not (finder and own.lookup_attribute and own.lookup_base):
            return _bind_name(own.user_dn, variables)
        if (value := fill(own.user_dn, variables)) is None:
            return None
        search = Search(own.lookup_base, SearchScope.SUBTREE, having(own.lookup_attribute, value))
        entries = await self._directory.search(finder, search)
        if entries is None:
            raise _unseen("ldap_lookup_base")
        if len(entries) > 1:
            raise BackendError(f"{len(entries)} entries have that {own.lookup_attribute}")
        return entries[0].dn if entries else None

    async def _principal(self, variables: Variables, account: Account) -> Principal:
        reader, name = self._reader or account, variables["username"]
        inquiry = self._inquiry(reader, variables)
        if self._roles:
            groups = await inquiry.groups(self._settings.group_attribute)
            if groups is None:
                raise _unseen("the base of the groups")
            return GroupMember(name, _NAME, [role for role in self._roles if role.group in groups])
        principal = QueriedUser(variables, reader, self._queries.rights)
        tags = [tag for tag, query in self._queries.tags if await inquiry.decide(query)]
        principal.tags = list(dict.fromkeys(tags))
        return principal

    def _inquiry(self, reader: Account, variables: Variables) -> Inquiry:
        return Inquiry(self._directory, reader, self._settings.base_of_groups(), variables)


def _account(bind: str, password: str | None) -> Account | None:
    """None stands for each user's own."""
    if bind == AS_USER:
        return None
    return Account() if bind == ANON else Account(bind, password or "")


def _bind_name(template: str, variables: Variables) -> str | None:
    """Active Directory also takes names that are no DNs, such as `ann@example.com`."""
    return fill_dn(template, variables) if "=" in template else fill(template, variables)


def _can_be_sent(text: str, max_length: int) -> bool:
    """LDAP has only UTF-8, some servers stop at a NUL, and to most an empty password is right."""
    return 0 < len(text) <= max_length and not re.search("[\0\ud800-\udfff]", text)


def _unseen(what: str) -> BackendError:
    return BackendError(f"{what} is missing, hidden from whoever looks, or on another server")
