"""The embedded broker, with the ways to reach it that a `Daemon` has."""

from urllib.parse import quote, urlsplit

from leveret.broker import Broker
from support.amqp_client import Connection


class Embedded(Broker):
    """It starts in milliseconds, so it serves each test that needs no process, log or kill."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._connections = []

    def __exit__(self, *failure):
        for connection in self._connections:
            connection.drop()
        super().__exit__(*failure)

    @property
    def management_port(self):
        return urlsplit(self.management_url).port

    def connect(self, user="guest", password="guest", vhost="/"):
        user, password, vhost = (quote(part, safe="") for part in (user, password, vhost))
        url = f"amqp://{user}:{password}@{self.host}:{self.port}/{vhost}"
        self._connections.append(Connection(url))
        return self._connections[-1].handshake()
