"""Who is connected: counted against limits, and held to their rights as those change."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, final

from leveret.broker.auth.users import User
from leveret.broker.engine.arguments.rules import UNSET
from leveret.broker.engine.vhosts.quotas import MAX_CHANNELS, MAX_CONNECTIONS
from leveret.protocol.content.errors import AmqpError, ConnectionFault, Reply

if TYPE_CHECKING:
    from leveret.broker.engine.operations.session import Session
    from leveret.broker.engine.vhosts.vhost import VirtualHost


class Client(NamedTuple):
    evict: Callable[[AmqpError], None]
    """Close it, and count no failure against the messages that it holds."""
    review: Callable[[], None]
    """End, in the same way, whatever it is doing that its user may no longer do."""
    count_channels: Callable[[], int]


@final
class Clients:
    def __init__(self) -> None:
        self._groups: dict[object, dict[Session, Client]] = {}
        """Each client is here twice: under its user, and under its virtual host."""

    def add(self, session: Session, client: Client) -> None:
        for owner in _owners(session):
            self._groups.setdefault(owner, {})[session] = client

    def remove(self, session: Session) -> None:
        for owner in _owners(session):
            group = self._groups.get(owner, {})
            if group.pop(session, None) is not None and not group:
                del self._groups[owner]

    def of(self, owner: User | VirtualHost) -> dict[Session, Client]:
        return self._groups.get(owner, {})

    def check_new_connection(self, vhost: VirtualHost, user: User) -> None:
        if 0 <= vhost.max_connections <= len(self.of(vhost)):
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"access to vhost '{vhost.name}' refused for user '{user.name}': "
                f"connection limit ({vhost.max_connections}) is reached",
            )
        limit = user.limits.get(MAX_CONNECTIONS, UNSET)
        if 0 <= limit <= len(self.of(user)):
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"connection refused for user '{user.name}': "
                f"user connection limit ({limit}) is reached",
            )

    def check_new_channel(self, user: User) -> None:
        limit = user.limits.get(MAX_CHANNELS, UNSET)
        if limit >= 0 and limit <= sum([each.count_channels() for each in self.of(user).values()]):
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"number of channels opened for user '{user.name}' has reached "
                f"the maximum allowed user limit of ({limit})",
            )

    def send_away(self, owner: User | VirtualHost, reason: str) -> None:
        for client in list(self.of(owner).values()):
            client.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def review(self, user: User, vhost: str | None = None) -> None:
        """Follow a change to a user's rights in one virtual host, or in all."""
        for session, client in list(self.of(user).items()):
            name = session.vhost.name
            if vhost is not None and name != vhost:
                continue
            if name in user.permissions:
                session.drop_forbidden_bindings()
                client.review()
            else:
                reason = f"access to vhost '{name}' is revoked for user '{user.name}'"
                client.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))


def _owners(session: Session) -> list[object]:
    return [session.access.user, session.vhost]
