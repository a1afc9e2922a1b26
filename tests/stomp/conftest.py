import pytest

from support.sockless import SocklessBroker
from support.stomp import StompClient


@pytest.fixture
def broker():
    return SocklessBroker()


@pytest.fixture
def client(broker):
    return StompClient(broker).connect()


@pytest.fixture
def queues(broker):
    return broker.node.vhosts["/"].queues
