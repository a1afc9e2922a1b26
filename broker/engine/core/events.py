"""News of what comes and goes in the broker, and of who is behind it.

There are two audiences. The event exchange hears what RabbitMQ would tell, under its names and
fields. The audit log hears of what has really changed, and also of what RabbitMQ does not tell.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, final

from leveret.broker.auth.principal import INTERNAL
from leveret.broker.engine.core.parties import NOBODY, make_party
from leveret.protocol.content.tables import Table

THE_BROKER: Final = "rmq-internal"
THE_OWNER: Final = "rmq-cli"
"""Whoever owns the data folder. Both names are RabbitMQ's."""


@final
class Actor:
    """Whoever asks for a change. `via` is the way that they came, such as "amqp" or "http"."""

    def __init__(
        self,
        user: str,
        via: str,
        address: str = "",
        backend: str = INTERNAL,
        *,
        is_client: bool = False,
    ) -> None:
        self.user = user
        self.backend = backend
        """Two backends may each have a user of one name."""
        self.via = via
        self.address = address
        self.is_operator = not is_client and via != "broker"
        """If so, even what they do to a temporary queue is audited."""


BROKER: Final = Actor(THE_BROKER, "broker")


@final
class Events:
    def __init__(self) -> None:
        self.listener: Callable[[str, Table], None] | None = None
        """It may be called in the middle of any operation, so it must change nothing at once."""
        self.exchange: Callable[[str, Table], None] | None = None
        """The listener that publishes events here, while anything is bound for them."""
        self.relay: Callable[[str, Table], None] | None = None
        """With several shards, the listener that finds the one whose `exchange` is in use."""
        self.auditor: Callable[[Actor, str, Table], None] | None = None
        self.actor: Actor = BROKER
        """Whose request is being handled just now."""
        self._is_muted = False

    def by(self, actor: Actor) -> "Acting":
        """For a `with` block that handles one request."""
        return Acting(self, actor)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For changes that are no news, as another shard has told of them."""
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def acting(self) -> bytes:
        """The actor, as a history names one."""
        return NOBODY if self.actor is BROKER else make_party(self.actor.user)

    def emit(self, name: str, fields: Table, *, audited: bool = False) -> None:
        if self.listener is not None and not self._is_muted:
            self.listener(name, {"user_who_performed_action": self.actor.user} | fields)
        if audited:
            self.audit(name, fields)

    def audit(self, action: str, fields: Table, actor: Actor | None = None) -> None:
        """Call it as the change is made, so that a crash keeps both or neither.

        The fields `vhost` and `name` say what was changed, and `messages` how many that took or
        added. A job passes the `actor` that started it.
        """
        if self.auditor is not None and not self._is_muted:
            self.auditor(actor or self.actor, action, fields)


@final
class Acting:
    def __init__(self, events: Events, actor: Actor) -> None:
        self._events = events
        self._actor = actor
        self._before = events.actor

    def __enter__(self) -> None:
        self._events.actor = self._actor

    def __exit__(self, *_: object) -> None:
        self._events.actor = self._before
