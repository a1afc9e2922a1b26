"""Whom a client acts as, whichever backend vouched for it."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import mypyc_attr

from leveret.protocol.content.errors import ChannelError, Reply

CONFIGURE: Final = "configure"
WRITE: Final = "write"
READ: Final = "read"

INTERNAL: Final = "internal"
"""The backend of the users that the broker stores itself."""
ANY_KEY: Final[tuple[str, ...]] = ("",)
"""The `topic_prefixes` of one who may publish with every routing key."""


class Forbidden(ChannelError):
    """The user lacks a permission."""

    def __init__(self, reason: str) -> None:
        super().__init__(Reply.ACCESS_REFUSED, reason)


@mypyc_attr(allow_interpreted_subclasses=True)
class Principal:
    """A stored one is changed in place. Any other is made anew at each login.

    Where it `is_asked` of a backend, each of its `may` methods can raise `Unanswered`.
    """

    def __init__(self, name: str, backend: str) -> None:
        self.name = name
        self.backend = backend
        self.subject = name
        """What its backend knows it by, even if two have the same name."""
        self.tags: list[str] = []
        self.limits: dict[str, int] = {}
        self.loopback_only = False
        self.is_deleted = False
        self.is_asked = False
        self.expires_ms = 0
        """When its rights end, by the wall clock. 0 for never."""
        self.version = 0
        """Raised whenever it may have lost a right."""

    def may_enter(self, vhost: str) -> bool:
        raise NotImplementedError

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        """Whether it may configure, write to or read from a "queue" or an "exchange"."""
        raise NotImplementedError

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        raise NotImplementedError

    def topic_prefixes(self, vhost: str, exchange: str, client_id: str = "") -> tuple[str, ...]:
        """It may publish with any key that begins with one, so those need no check of their own."""
        return ()

    def stored(self) -> Principal | None:
        """The stored user that it is. Having the same name as one counts for nothing."""
        return None

    def authority(self) -> Principal:
        """The one whose permissions it has."""
        return self

    def refresh(self) -> None:
        """Catch up with a change to its stored user."""

    def refusal(self, what: str) -> ChannelError:
        return Forbidden(f"{what} refused for user '{self.name}'")

    def identity(self) -> object:
        """Equal for all logins of the same person or program."""
        stored = self.stored()
        return (self.backend, self.subject) if stored is None else stored

    def is_same(self, other: Principal) -> bool:
        return self.identity() == other.identity()

    def has_expired(self, now_ms: int) -> bool:
        return 0 < self.expires_ms <= now_ms

    def check_expiry(self, now_ms: int) -> None:
        if self.has_expired(now_ms):
            problem = f"the credentials of user '{self.name}' have expired"
            raise ChannelError(Reply.ACCESS_REFUSED, problem)

    def check_entry(self, vhost: str) -> None:
        if not self.may_enter(vhost):
            raise self.authority().refusal(f"access to vhost '{vhost}'")


@final
class Combined(Principal):
    """One backend has checked its password, and another gives its permissions."""

    def __init__(self, proof: Principal, rights: Principal) -> None:
        super().__init__(proof.name, f"{proof.backend}+{rights.backend}")
        self.subject = proof.subject
        self.loopback_only = proof.loopback_only or rights.loopback_only
        self.is_asked = rights.is_asked
        ends = [each.expires_ms for each in (proof, rights) if each.expires_ms]
        self.expires_ms = min(ends) if ends else 0
        self._proof = proof
        self._rights = rights
        self.refresh()

    def may_enter(self, vhost: str) -> bool:
        return not self._proof.is_deleted and self._rights.may_enter(vhost)

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        return not self._proof.is_deleted and self._rights.may(vhost, right, kind, name)

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        return self._rights.may_use_topic(vhost, right, exchange, routing_key, client_id)

    def topic_prefixes(self, vhost: str, exchange: str, client_id: str = "") -> tuple[str, ...]:
        return self._rights.topic_prefixes(vhost, exchange, client_id)

    def stored(self) -> Principal | None:
        stored = self._rights.stored()
        return self._proof.stored() if stored is None else stored

    def authority(self) -> Principal:
        return self._rights

    def refresh(self) -> None:
        self.tags = list(dict.fromkeys(self._proof.tags + self._rights.tags))
