"""What a token's scopes allow, as in `write:VHOST/NAME/ROUTING_KEY` and `tag:monitoring`."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote_plus

from leveret.broker.auth.principal import CONFIGURE, READ, WRITE, Principal
from leveret.broker.server.backend_settings.oauth import OAUTH

_MAX_NAME = 255
_VARIABLE = re.compile(r"\{([^{}.*]+)\}")
_MALFORMED = re.compile(r"\{|%(?![0-9A-Fa-f]{2})")


class Wildcard:
    """A name in which `*` stands for anything, and `{claim}` or `{vhost}` for that value.

    A value is taken as it is, so no user gains rights by having a `*` or a `/` in its name.
    """

    def __init__(self, source: str, claims: Mapping[str, object]) -> None:
        """Raises ValueError if no name could match."""
        self._pieces: list[list[str]] = []
        """What is between the stars, each cut where the virtual host goes."""
        room = _MAX_NAME
        for piece in re.split(r"\*+", source):
            runs = [""]
            for index, part in enumerate(_VARIABLE.split(piece)):
                if index % 2 and part == "vhost":
                    runs.append("")
                    room -= 1
                else:
                    text = _claim(claims, part) if index % 2 else _decoded(part)
                    runs[-1] += text
                    room -= len(text)
                if room < 0:
                    raise ValueError("it is longer than any name")
            self._pieces.append(runs)

    def matches(self, name: str, vhost: str = "") -> bool:
        """It never goes back: the earliest place for each piece leaves the most for the rest."""
        first, *others = [vhost.join(runs) for runs in self._pieces]
        if not others:
            return name == first
        last = others.pop()
        start, end = len(first), len(name) - len(last)
        if start > end or not (name.startswith(first) and name.endswith(last)):
            return False
        for piece in others:
            start = name.find(piece, start, end)
            if start < 0:
                return False
            start += len(piece)
        return True

    def prefixes(self, vhost: str) -> tuple[str, ...]:
        """Every name that begins with one matches."""
        return (vhost.join(self._pieces[0]),) if self._pieces[1:] == [[""]] else ()


def _claim(claims: Mapping[str, object], name: str) -> str:
    """As in RabbitMQ, a variable that has no text stands for its own name."""
    value = claims.get(name)
    return value if isinstance(value, str) else name


def _decoded(text: str) -> str:
    if _MALFORMED.search(text):
        raise ValueError("it has a stray { or %")
    return unquote_plus(text, errors="surrogateescape")


class Grant(NamedTuple):
    vhost: Wildcard
    name: Wildcard
    routing_key: Wildcard | None = None

    def covers(self, vhost: str, name: str) -> bool:
        return self.vhost.matches(vhost, vhost) and self.name.matches(name, vhost)


class TokenUser(Principal):
    def __init__(self, name: str, scopes: Iterable[str], claims: Mapping[str, object]) -> None:
        """The scopes have lost their prefix. Those that mean nothing here are passed over."""
        super().__init__(name, OAUTH)
        self._grants: dict[str, list[Grant]] = {CONFIGURE: [], WRITE: [], READ: []}
        for scope in sorted(scopes):
            kind, _, subject = scope.partition(":")
            if kind == "tag" and subject:
                self.tags.append(subject)
            elif kind in self._grants and subject.count("/") in (1, 2):
                try:
                    grant = Grant(*(Wildcard(part, claims) for part in subject.split("/")))
                except ValueError:
                    continue
                self._grants[kind].append(grant)

    def may_enter(self, vhost: str) -> bool:
        grants = (grant for each in self._grants.values() for grant in each)
        return any(grant.vhost.matches(vhost, vhost) for grant in grants)

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        return any(grant.covers(vhost, name) for grant in self._grants[right])

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        """As in RabbitMQ, a scope with no routing key allows none."""
        return any(
            grant.routing_key is not None
            and grant.covers(vhost, exchange)
            and grant.routing_key.matches(routing_key, vhost)
            for grant in self._grants[right]
        )

    def topic_prefixes(self, vhost: str, exchange: str, client_id: str = "") -> tuple[str, ...]:
        return tuple(
            prefix
            for grant in self._grants[WRITE]
            if grant.routing_key is not None and grant.covers(vhost, exchange)
            for prefix in grant.routing_key.prefixes(vhost)
        )
