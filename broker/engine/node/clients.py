"""Who is connected: counted against limits, and held to their rights as those change."""

from typing import final

from leveret.broker.auth.principal import Principal
from leveret.broker.auth.users import User
from leveret.broker.engine.arguments.rules import UNSET
from leveret.broker.engine.vhosts.quotas import MAX_CHANNELS, MAX_CONNECTIONS
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import AmqpError, ConnectionFault, Reply


class Client:
    """A connection of any protocol, as the engine sees it."""

    def evict(self, error: AmqpError) -> None:
        """Close it, and count no failure against the messages that it holds."""
        raise NotImplementedError

    def review(self) -> None:
        """End, in the same way, whatever it is doing that its user may no longer do."""
        raise NotImplementedError

    def count_channels(self) -> int:
        raise NotImplementedError


@final
class Clients:
    def __init__(self) -> None:
        self._owners: dict[Client, tuple[User, VirtualHost]] = {}
        self._groups: dict[object, dict[Client, None]] = {}
        """Each client is here twice: under its user, and under its virtual host."""

    def add(self, client: Client, user: User, vhost: VirtualHost) -> None:
        """Raises ConnectionFault if either has all the connections that it may."""
        self._check_new_connection(vhost, user)
        self._owners[client] = user, vhost
        for owner in (user, vhost):
            self._groups.setdefault(owner, {})[client] = None

    def remove(self, client: Client) -> None:
        for owner in self._owners.pop(client, ()):
            del self._groups[owner][client]
            if not self._groups[owner]:
                del self._groups[owner]

    def of(self, owner: Principal | VirtualHost) -> dict[Client, None]:
        return self._groups.get(owner, {})

    def check_new_channel(self, user: Principal) -> None:
        limit = user.limits.get(MAX_CHANNELS, UNSET)
        if limit >= 0 and limit <= sum([each.count_channels() for each in self.of(user)]):
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"number of channels opened for user '{user.name}' has reached "
                f"the maximum allowed user limit of ({limit})",
            )

    def evict(self, owner: User | VirtualHost, reason: str) -> None:
        for client in list(self.of(owner)):
            client.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def review(self, user: User, vhost: str | None = None) -> None:
        """Follow a change to a user's rights in one virtual host, or in all."""
        for client in list(self.of(user)):
            name = self._owners[client][1].name
            if vhost is not None and name != vhost:
                continue
            if user.may_enter(name):
                client.review()
            else:
                reason = f"access to vhost '{name}' is revoked for user '{user.name}'"
                client.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def _check_new_connection(self, vhost: VirtualHost, user: User) -> None:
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
