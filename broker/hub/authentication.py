"""Whom a connection acts as: its login, the expiry of its rights, and their renewal.

A step that needs a backend gives no result at first. The connection then `is_authenticating`, and
handles no input. When that ends, its protocol takes the same step again, and gets the result.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.login import CredentialExpired, Login, LoginRefused
from leveret.broker.auth.principal import Principal
from leveret.broker.engine.core.timers import Timer
from leveret.broker.hub.client_events import login_event
from leveret.protocol.content.errors import ConnectionFault, Reply

if TYPE_CHECKING:
    from leveret.broker.hub.connection import ClientConnection

log: Final = logging.getLogger("leveret.connection")


@final
class Authentication:
    def __init__(self, connection: ClientConnection) -> None:
        self.principal: Principal | None = None
        self._connection = connection
        self._hub = connection.hub
        self._login: Login | None = None
        self._expiry: Timer | None = None

    def log_in(self, login: Login, protocol: str) -> Principal | None:
        """Raises LoginRefused. `protocol` is the name under which attempts are counted."""
        connection, attempts = self._connection, self._hub.login_attempts
        host = connection.peer.host()
        try:
            principal = connection.peer.user or self._outcome(login)
        except LoginRefused as refusal:
            attempts.count(protocol, host, refusal.user, succeeded=False)
            login_event(connection, refusal.user, refusal.reason)
            raise
        if principal is not None:
            self._adopt(principal)
            if not connection.peer.is_greeted():
                attempts.count(protocol, host, principal.name, succeeded=True)
                login_event(connection, principal.name)
        return principal

    def renew(self, secret: str) -> bool:
        """Take a new token for the same subject, on an open connection. Raises ConnectionFault.

        As in RabbitMQ, a password never expires, so there is nothing to check or to change.
        """
        connection, current = self._connection, self.principal
        assert current is not None
        assert connection.session is not None
        if not self._hub.authenticator.can_renew(current):
            return True
        login = Login(connection.peer, "update-secret", current.name, secret)
        login.renews = current
        try:
            principal = self._outcome(login)
        except LoginRefused:
            problem = "New secret was refused by one of the backends"
            raise ConnectionFault(Reply.NOT_ALLOWED, problem) from None
        if principal is None:
            return False
        log.info("%s: user %r updated its secret", connection.peer.name, principal.name)
        self._adopt(principal)
        connection.session.act_as(principal)
        self._hub.node.clients.renew(connection, principal)
        return True

    def stop(self) -> None:
        if self._login is not None:
            self._login.abandon()
            self._login = None
        if self._expiry is not None:
            self._expiry.cancel()

    def _outcome(self, fresh: Login) -> Principal | None:
        login, self._login = self._login, None
        if login is None:
            login = fresh
            self._hub.authenticator.begin(login)
        if login.is_done():
            return login.result()
        self._login, login.on_done = login, self._connection.end_authenticating
        self._connection.start_authenticating()
        return None

    def _adopt(self, principal: Principal) -> None:
        self.stop()
        self.principal = principal
        if principal.expires_ms:
            self._expiry = Timer(self._connection.scheduler.timers, self._expire)
            self._expiry.fire_by(principal.expires_ms)

    def _expire(self) -> None:
        self._connection.evict(CredentialExpired())
