"""Finding out about one user, for one login or one question.

A query comes out true, false, or undecided (None) if it needs an entry that cannot be read. Only
true grants anything, and the `not` of undecided is undecided, so a misspelt group opens nothing.
"""

import re
from collections.abc import Callable
from typing import assert_never

from sansldap import FilterEquality, FilterOr, FilterPresent, LDAPFilter, SearchScope

from leveret.broker.auth.patterns import compile_pattern
from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.ldap.connection import Entry, Search
from leveret.broker.identity.ldap.directory import Account, Directory
from leveret.broker.server.backend_settings import ldap_queries as q
from leveret.broker.server.backend_settings.ldap_names import (
    Comparable,
    Variables,
    comparable,
    fill,
    fill_dn,
)
from leveret.protocol.content.strings import to_bytes, to_text

_MAX_GROUPS = 1000
_ANY_ENTRY = FilterPresent("objectClass")


def having(attribute: str, value: str) -> LDAPFilter:
    return FilterEquality(attribute, to_bytes(value))


class Inquiry:
    def __init__(
        self, directory: Directory, reader: Account, group_base: str, variables: Variables
    ) -> None:
        self._directory = directory
        self._reader = reader
        self._group_base = group_base
        self._variables = variables
        self._groups: dict[tuple[str, bool], set[Comparable] | None] = {}

    async def groups(self, attribute: str, *, is_subtree: bool = True) -> set[Comparable] | None:
        """Those that the user is in, directly or through others. None if their base is unseen."""
        if (attribute, is_subtree) not in self._groups:
            scope = SearchScope.SUBTREE if is_subtree else SearchScope.ONE_LEVEL
            self._groups[attribute, is_subtree] = await self._climb(attribute, scope)
        return self._groups[attribute, is_subtree]

    async def decide(self, query: q.Query) -> bool | None:
        match query:
            case q.Constant(value):
                return value
            case q.Exists(dn):
                return await self._finds(dn, _ANY_ENTRY)
            case q.InGroup(dn, attribute):
                return await self._finds(dn, having(attribute, self._variables["user_dn"]))
            case q.InNestedGroup(dn, attribute, is_subtree):
                groups = await self.groups(attribute, is_subtree=is_subtree)
                wanted = fill_dn(dn, self._variables)
                return None if groups is None or not wanted else comparable(wanted) in groups
            case q.For(branches):
                chosen = (each for name, v, each in branches if self._variables.get(name) == v)
                branch = next(chosen, None)
                return None if branch is None else await self.decide(branch)
            case q.Not(inner):
                outcome = await self.decide(inner)
                return None if outcome is None else not outcome
            case q.And(queries):
                return await self._first(queries, that_is=False)
            case q.Or(queries):
                return await self._first(queries, that_is=True)
            case q.Equals(left, right):
                lefts, rights = await self._values(left), await self._values(right)
                return lefts == rights != [] or any(a == b for a, b in _pairs(lefts, rights))
            case q.Match(subject, pattern):
                pairs = _pairs(await self._values(subject), await self._values(pattern, re.escape))
                return any(compile_pattern(source).search(text) for text, source in pairs)
        assert_never(query)

    async def _first(self, queries: list[q.Query], *, that_is: bool) -> bool | None:
        otherwise: bool | None = not that_is
        for query in queries:
            outcome = await self.decide(query)
            if outcome is that_is:
                return outcome
            if outcome is None:
                otherwise = None
        return otherwise

    async def _values(
        self, source: q.Text | q.Attribute, escape: Callable[[str], str] = str
    ) -> list[str]:
        if isinstance(source, q.Text):
            text = fill(source.template, self._variables, escape)
            return [] if text is None else [text]
        entries = await self._read(source.dn, _ANY_ENTRY, source.name)
        return [to_text(value) for entry in entries or [] for value in entry.values]

    async def _finds(self, template: str, condition: LDAPFilter) -> bool | None:
        entries = await self._read(template, condition)
        return None if entries is None else bool(entries)

    async def _read(
        self, template: str, condition: LDAPFilter, attribute: str | None = None
    ) -> list[Entry] | None:
        if not (dn := fill_dn(template, self._variables)):
            return None
        search = Search(dn, SearchScope.BASE, condition, attribute)
        return await self._directory.search(self._reader, search)

    async def _climb(self, attribute: str, scope: SearchScope) -> set[Comparable] | None:
        """One search for each level. A group that is met again is not climbed again."""
        groups: set[Comparable] = set()
        members = [self._variables["user_dn"]]
        while members:
            condition = FilterOr([having(attribute, member) for member in members])
            search = Search(self._group_base, scope, condition)
            if (entries := await self._directory.search(self._reader, search)) is None:
                return None
            found = {comparable(entry.dn): entry.dn for entry in entries}
            members = [dn for group, dn in found.items() if group and group not in groups]
            groups.update(filter(None, found))
            if len(groups) > _MAX_GROUPS:
                user = self._variables["username"]
                raise BackendError(f"user {user!r} is in more than {_MAX_GROUPS} groups")
        return groups


def _pairs(lefts: list[str], rights: list[str]) -> list[tuple[str, str]]:
    """As in RabbitMQ, only one side may have several values."""
    return [] if len(lefts) > 1 < len(rights) else [(a, b) for a in lefts for b in rights]
