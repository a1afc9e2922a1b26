"""Where a session's user may publish, so that each place is checked only once."""

from typing import Final, final

from leveret.broker.auth.access import Access
from leveret.broker.auth.principal import WRITE
from leveret.broker.engine.core.memory import Memory
from leveret.broker.engine.routing.routes import Route
from leveret.protocol.content.errors import ChannelError, Reply

_MOST: Final = 16384
_GRANT_BYTES: Final = 100
_PREFIX_BYTES: Final = 60


@final
class Grants:
    """All of them go when the `version` of the user's rights changes."""

    def __init__(self, access: Access, memory: Memory) -> None:
        self.are_kept = False
        """Whoever sets this must call `forget` in the end."""
        self._access = access
        self._memory = memory
        self._rights = access.user.authority()
        self._version = self._rights.version
        self._exchanges: dict[str, tuple[str, ...]] = {}  # Each with its `topic_prefixes`.
        self._addresses: dict[bytes, None] = {}
        self._last: Route | None = None
        self._size_bytes = 0

    def check(self, route: Route) -> None:
        """Raise ChannelError unless the user may publish by this route."""
        if self._version != self._rights.version:
            self.forget()
        if route is self._last:
            return
        exchange = route.exchange
        prefixes = self._exchanges.get(exchange.name)
        if prefixes is None:
            prefixes = self._check_exchange(exchange.name)
        if exchange.internal:
            problem = f"cannot publish to internal {exchange.describe()}"
            raise ChannelError(Reply.ACCESS_REFUSED, problem)
        if exchange.is_topic and not (
            route.key.startswith(prefixes) or route.address in self._addresses
        ):
            self._access.check_topic(WRITE, exchange.name, route.key)
            if self._make_room(len(route.address)):
                self._addresses[route.address] = None
        self._last = route

    def forget(self) -> None:
        self._rights = self._access.user.authority()
        self._version, self._last = self._rights.version, None
        self._exchanges.clear()
        self._addresses.clear()
        self._memory.right_bytes -= self._size_bytes
        self._size_bytes = 0

    def _check_exchange(self, name: str) -> tuple[str, ...]:
        access = self._access
        access.check_publish(name)
        prefixes = access.user.topic_prefixes(access.vhost, name, access.client_id)
        prefix_bytes = sum([_PREFIX_BYTES + len(each) for each in prefixes if each])
        if self._make_room(len(name) + prefix_bytes):
            self._exchanges[name] = prefixes
        return prefixes

    def _make_room(self, name_bytes: int) -> bool:
        if not self.are_kept:
            return False
        count = len(self._exchanges) + len(self._addresses)
        if count >= _MOST or (count > 16 and not self._memory.may_keep_rights()):
            self.forget()
        self._size_bytes += _GRANT_BYTES + name_bytes
        self._memory.right_bytes += _GRANT_BYTES + name_bytes
        return True
