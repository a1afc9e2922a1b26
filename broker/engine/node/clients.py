"""Who is connected: counted against limits, and held to their rights as those change."""

from functools import partial
from typing import Final, NamedTuple, final

from leveret.broker.auth.principal import Principal
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.arguments.rules import UNSET
from leveret.broker.engine.vhosts.quotas import MAX_CHANNELS, MAX_CONNECTIONS
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import AmqpError, ConnectionFault, Reply

_MOST_RETRIES: Final = 1000
"""Of a review that waits for a backend. It may need more answers than can be kept."""


class Usage(NamedTuple):
    connections: int = 0
    channels: int = 0


class Client:
    """A connection of any protocol, as the engine sees it."""

    def evict(self, error: AmqpError) -> None:
        """Close it, and count no failure against the messages that it holds."""
        raise NotImplementedError

    def review(self) -> None:
        """End, in the same way, whatever it is doing that its user may no longer do.

        Raises Unanswered.
        """
        raise NotImplementedError

    def count_channels(self) -> int:
        raise NotImplementedError


@final
class Clients:
    def __init__(self) -> None:
        self._owners: dict[Client, tuple[Principal, VirtualHost]] = {}
        self._groups: dict[object, dict[Client, None]] = {}
        """Each client is here twice: under its user's identity, and under its virtual host."""
        self.elsewhere: dict[str, Usage] = {}
        """What other shards last said of the stored users that have limits, by name."""

    def add(self, client: Client, user: Principal, vhost: VirtualHost) -> None:
        """Raises ConnectionFault if either has all the connections that it may."""
        self._check_new_connection(vhost, user)
        self._enter(client, user, vhost)

    def remove(self, client: Client) -> None:
        if client not in self._owners:
            return
        user, vhost = self._owners.pop(client)
        for owner in (user.identity(), vhost):
            del self._groups[owner][client]
            if not self._groups[owner]:
                del self._groups[owner]

    def of(self, owner: Principal | VirtualHost) -> dict[Client, None]:
        return self._groups.get(owner.identity() if isinstance(owner, Principal) else owner, {})

    def users(self) -> list[Principal]:
        """The stored users that have clients."""
        owners = [self._owners[next(iter(group))][0].stored() for group in self._groups.values()]
        return [user for user in dict.fromkeys(owners) if user is not None]

    def usage(self, user: Principal) -> Usage:
        """On this shard."""
        clients = self.of(user)
        return Usage(len(clients), sum([each.count_channels() for each in clients]))

    def check_new_channel(self, user: Principal) -> None:
        limit = _limit(user, MAX_CHANNELS)
        if limit >= 0 and limit <= self.usage(user).channels + self._elsewhere(user).channels:
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"number of channels opened for user '{user.name}' has reached "
                f"the maximum allowed user limit of ({limit})",
            )

    def evict(self, owner: Principal | VirtualHost, reason: str) -> None:
        for client in list(self.of(owner)):
            client.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def review(self, user: Principal, vhost: str | None = None) -> None:
        """Follow a change to a user's rights in one virtual host, or in all."""
        for client in list(self.of(user)):
            if vhost is None or vhost == self._owners[client][1].name:
                self._review(client, 0)

    def renew(self, client: Client, user: Principal) -> None:
        """Hold a client to the rights of a new login of the same user."""
        vhost = self._owners[client][1]
        self.remove(client)
        self._enter(client, user, vhost)
        self._review(client, 0)

    def _elsewhere(self, user: Principal) -> Usage:
        return Usage() if user.stored() is None else self.elsewhere.get(user.name, Usage())

    def _enter(self, client: Client, user: Principal, vhost: VirtualHost) -> None:
        self._owners[client] = user, vhost
        for owner in (user.identity(), vhost):
            self._groups.setdefault(owner, {})[client] = None

    def _review(self, client: Client, retries: int) -> None:
        if client not in self._owners:
            return
        user, vhost = self._owners[client]
        user.refresh()
        try:
            if user.may_enter(vhost.name):
                client.review()
                return
        except Unanswered as unanswered:
            if retries < _MOST_RETRIES:
                unanswered.then(partial(self._review, client, retries + 1))
                return
        reason = f"access to vhost '{vhost.name}' is revoked for user '{user.name}'"
        client.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def _check_new_connection(self, vhost: VirtualHost, user: Principal) -> None:
        if 0 <= vhost.max_connections <= len(self.of(vhost)):
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"access to vhost '{vhost.name}' refused for user '{user.name}': "
                f"connection limit ({vhost.max_connections}) is reached",
            )
        limit = _limit(user, MAX_CONNECTIONS)
        if 0 <= limit <= len(self.of(user)) + self._elsewhere(user).connections:
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"connection refused for user '{user.name}': "
                f"user connection limit ({limit}) is reached",
            )


def _limit(user: Principal, name: str) -> int:
    stored = user.stored()
    return (user if stored is None else stored).limits.get(name, UNSET)
