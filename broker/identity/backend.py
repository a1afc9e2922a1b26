"""What a source of users must do to be part of the chain."""

from typing import NamedTuple

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import Principal


class BackendError(Exception):
    """It is down, or talking nonsense. The message is logged, so it never holds a secret."""


class Question(NamedTuple):
    """One right, which only a principal's backend can say that it has."""

    vhost: str
    kind: str = "vhost"
    """Or "queue", "exchange" or "topic"."""
    name: str = ""
    """The queue's, or the exchange's."""
    right: str = ""
    routing_key: str = ""


class Backend:
    """The chain limits how long each call may take, and how many are in flight."""

    name: str

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        """None if it does not accept them. With no password, a certificate has proved the name."""
        raise NotImplementedError

    async def answer(self, principal: Principal, question: Question, peer: Peer) -> bool:
        """Only for a backend whose principals do not carry their rights with them."""
        raise NotImplementedError

    async def close(self) -> None:
        """The broker is stopping."""
