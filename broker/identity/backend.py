"""What a source of users must do to be part of the chain."""

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import Principal
from leveret.broker.auth.questions import Question

__all__ = ["Backend", "BackendError", "Question"]


class BackendError(Exception):
    """It is down, or talking nonsense. The message is logged, so it never holds a secret."""


class Backend:
    """It is made from the `Settings`, and raises SettingsError if it cannot work with them.

    Making one reaches no other machine and starts no task, since a cluster's followers make theirs
    only to check the settings. The chain limits how long each call may take, and how many are in
    flight. A call may be cancelled.
    """

    name: str
    """As in `auth_backends`, and in the `backend` of its principals."""
    takes_tokens = False
    """If so, it also gets HTTP's bearer tokens, with no name, and those of `update-secret`."""
    timeout_s: float = 15
    max_calls = 64
    """For logins, and as many again for questions."""

    def start(self) -> None:
        """The broker is about to serve clients."""

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        """None if it does not accept them. With no password, a certificate has proved the name."""
        raise NotImplementedError

    async def authorize(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        """The rights of a user whom another backend has accepted, with this password."""
        return await self.authenticate(user, password, peer)

    async def answer(self, principal: Principal, question: Question, peer: Peer) -> bool:
        """Only for a backend whose principals are `AskedPrincipal`s."""
        raise NotImplementedError

    async def close(self) -> None:
        """The broker is stopping."""
