"""The grammar of RabbitMQ's LDAP queries. Whatever reads one raises ValueError to refuse it."""

import re
from collections.abc import Collection
from typing import TypeAlias

from msgspec import Struct

from leveret.broker.auth.patterns import check_pattern
from leveret.broker.server import erlang
from leveret.broker.server.backend_settings.ldap_names import check_template, fill
from leveret.broker.server.erlang import Term
from leveret.protocol.content.errors import ChannelError

NAME_VARIABLES = ("username", "ad_domain", "ad_user")
VHOST_VARIABLES = (*NAME_VARIABLES, "user_dn", "vhost")
RESOURCE_VARIABLES = (*VHOST_VARIABLES, "resource", "name", "permission")
TOPIC_VARIABLES = (
    *RESOURCE_VARIABLES,
    "routing_key",
    "variable_map.username",
    "variable_map.vhost",
)

_MEMBER = "member"
_ONE_LEVEL = ("onelevel", "one_level", "singlelevel", "single_level")


class Text(Struct, frozen=True):
    template: str


class Attribute(Struct, frozen=True):
    dn: str
    name: str


class Constant(Struct, frozen=True):
    value: bool


class Exists(Struct, frozen=True):
    dn: str


class InGroup(Struct, frozen=True):
    dn: str
    attribute: str


class InNestedGroup(Struct, frozen=True):
    dn: str
    attribute: str
    is_subtree: bool


class For(Struct, frozen=True):
    branches: "list[tuple[str, str, Query]]"
    """Each has a variable, the value that chooses it, and its query."""


class Not(Struct, frozen=True):
    query: "Query"


class And(Struct, frozen=True):
    queries: "list[Query]"


class Or(Struct, frozen=True):
    queries: "list[Query]"


class Equals(Struct, frozen=True):
    left: Text | Attribute
    right: Text | Attribute


class Match(Struct, frozen=True):
    subject: Text | Attribute
    pattern: Text | Attribute


Query: TypeAlias = (
    Constant | Exists | InGroup | InNestedGroup | For | Not | And | Or | Equals | Match
)


def read_query(text: str, variables: Collection[str], *, can_nest: bool) -> Query:
    """`can_nest` says whether there is a base under which to look for groups."""
    return _Reader(variables, can_nest).query(_term(text))


def read_tag_queries(text: str, *, can_nest: bool) -> list[tuple[str, Query]]:
    term, queries = _term(text), []
    for item in term if isinstance(term, list) else [[]]:
        match item:
            case tuple((str(tag), query)):
                queries.append((tag, _Reader(VHOST_VARIABLES, can_nest).query(query)))
            case _:
                raise ValueError("expected a list such as [{management, {constant, true}}]")
    return queries


def _term(text: str) -> Term:
    try:
        return erlang.read_term(text)
    except erlang.TermError as error:
        raise ValueError(f"its line {error.line} is not valid Erlang: {error}") from None


class _Reader:
    def __init__(self, variables: Collection[str], can_nest: bool) -> None:
        self._variables = variables
        self._can_nest = can_nest

    def query(self, term: Term) -> Query:
        match term if isinstance(term, tuple) else ():
            case "constant", "true" | "false" as value:
                return Constant(value == "true")
            case "exists", str(dn):
                return Exists(self._template(dn))
            case "in_group", str(dn):
                return InGroup(self._template(dn), _MEMBER)
            case "in_group", str(dn), str(attribute):
                return InGroup(self._template(dn), attribute)
            case "in_group_nested", str(dn):
                return self._nested(dn, _MEMBER, "subtree")
            case "in_group_nested", str(dn), str(attribute):
                return self._nested(dn, attribute, "subtree")
            case "in_group_nested", str(dn), str(attribute), str(scope):
                return self._nested(dn, attribute, scope)
            case "for", list(branches):
                return For([self._branch(each) for each in branches])
            case "not", query:
                return Not(self.query(query))
            case "and", list(queries):
                return And([self.query(each) for each in queries])
            case "or", list(queries):
                return Or([self.query(each) for each in queries])
            case "equals", left, right:
                return Equals(self._values(left), self._values(right))
            case "match", subject, pattern:
                return Match(self._values(subject), self._pattern(pattern))
        raise _refusal(term, "a query that Leveret takes")

    def _nested(self, dn: str, attribute: str, scope: str) -> Query:
        if not self._can_nest:
            raise ValueError("in_group_nested needs ldap_group_base or ldap_lookup_base")
        if scope != "subtree" and scope not in _ONE_LEVEL:
            raise _refusal(scope, "subtree or one_level")
        return InNestedGroup(self._template(dn), attribute, scope == "subtree")

    def _branch(self, term: Term) -> tuple[str, str, Query]:
        match term:
            case tuple((str(variable), str(value), query)):
                self._template(f"${{{variable}}}")
                return variable, value, self.query(query)
        raise _refusal(term, "a variable, a value and a query")

    def _values(self, term: Term) -> Text | Attribute:
        match term:
            case str(template) | tuple(("string", str(template))):
                return Text(self._template(template))
            case tuple(("attribute", str(dn), str(name))):
                return Attribute(self._template(dn), name)
        raise _refusal(term, "a string or an attribute")

    def _pattern(self, term: Term) -> Text | Attribute:
        pattern = self._values(term)
        if isinstance(pattern, Text):
            sample = fill(pattern.template, dict.fromkeys(self._variables, "x"), re.escape)
            try:
                check_pattern(sample or "")
            except ChannelError as error:
                raise ValueError(error.reason) from None
        return pattern

    def _template(self, template: str) -> str:
        return check_template(template, self._variables)


def _refusal(term: Term, expected: str) -> ValueError:
    return ValueError(f"{erlang.write(term):.200} is not {expected}")
