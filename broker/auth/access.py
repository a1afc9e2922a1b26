"""Permission checks, for one user in one virtual host."""

from functools import partial
from typing import Final, final

from leveret.broker.auth.principal import CONFIGURE, READ, WRITE, Principal
from leveret.broker.auth.questions import allowed
from leveret.protocol.content.errors import ChannelError, precondition_failed

_DEFAULT_EXCHANGE: Final = "amq.default"
"""What patterns call the exchange that has no name."""
_MOST_ASKED_KEYS: Final = 1000


@final
class Access:
    def __init__(self, user: Principal, vhost: str) -> None:
        self.user = user
        self.vhost = vhost
        self.client_id = ""

    def check(self, right: str, kind: str, name: str) -> None:
        """Require the right to configure, write to or read from a "queue" or an "exchange"."""
        if kind == "exchange" and not name:
            name = _DEFAULT_EXCHANGE
        if not self.has(right, kind, name):
            raise self._refusal(right, f"{kind} '{name}'")

    def check_any(self, kind: str, name: str) -> None:
        if not any(self.has(right, kind, name) for right in (CONFIGURE, WRITE, READ)):
            raise self._refusal("configure, write or read", f"{kind} '{name}'")

    def check_publish(self, exchange: str) -> None:
        self.check(WRITE, "exchange", exchange)

    def check_topic(self, right: str, exchange: str, routing_key: str) -> None:
        if not self._may_use_topic(right, exchange, routing_key):
            raise self._refusal(right, f"topic '{routing_key}' in exchange '{exchange}'")

    def check_topics(self, right: str, exchange: str, routing_keys: list[str]) -> None:
        """A backend is asked about them all at once."""
        if self.user.is_asked:
            if len(routing_keys) > _MOST_ASKED_KEYS:
                problem = f"a backend is asked about at most {_MOST_ASKED_KEYS} keys of a message"
                raise precondition_failed(problem)
            allowed(routing_keys, partial(self._may_use_topic, right, exchange))
        for key in routing_keys:
            self.check_topic(right, exchange, key)

    def check_user_id(self, user_id: str) -> None:
        name = self.user.name
        if user_id != name and "impersonator" not in self.user.tags:
            raise precondition_failed(
                f"user_id property set to '{user_id}' but authenticated user was '{name}'"
            )

    def has(self, right: str, kind: str, name: str) -> bool:
        return self.user.may(self.vhost, right, kind, name)

    def _may_use_topic(self, right: str, exchange: str, routing_key: str) -> bool:
        return self.user.may_use_topic(self.vhost, right, exchange, routing_key, self.client_id)

    def _refusal(self, right: str, subject: str) -> ChannelError:
        return self.user.authority().refusal(f"{right} access to {subject} in vhost '{self.vhost}'")
