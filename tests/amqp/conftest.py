"""An embedded broker whose clock the test moves, and a daemon that it restarts."""

import pytest

from leveret.broker.testing.embedded import Broker
from support.amqp_client import Connection


@pytest.fixture
def broker():
    with Broker() as running:
        yield running


@pytest.fixture
def connect(broker):
    """Opens a channel on a new connection. Unless told otherwise, publishes wait for confirms."""
    connections = []

    def open_channel(confirm=True):
        connections.append(Connection(broker.url).handshake())
        return connections[-1].channel(confirm=confirm)

    yield open_channel
    for connection in connections:
        connection.drop()


@pytest.fixture
def ch(connect):
    return connect()


@pytest.fixture
def tx(connect):
    channel = connect(confirm=False)
    channel.call("tx.select")
    return channel


@pytest.fixture(params=["stop", "kill"])
def restart(request, daemon):
    """Restarts the daemon, cleanly or after SIGKILL, and returns a channel to the new one."""

    def run():
        getattr(daemon, request.param)()
        return daemon.start().connect().channel(confirm=True)

    return run
