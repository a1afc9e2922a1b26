import pytest

from support.amqp10 import SocklessClient
from support.sockless import SocklessBroker


@pytest.fixture
def broker():
    """When the test ends, its clients leave, and all that they took must be given back."""
    yield (broker := SocklessBroker())
    broker.free_disk()
    for client in broker.clients:
        client.close()
    broker.settle()
    memory = broker.node.memory
    assert not any("INTERNAL_ERROR" in error.text for error in broker.hub.errors)
    assert (memory.input_bytes, memory.output_bytes, memory.client_bytes) == (0, 0, 0)


@pytest.fixture
def client(broker):
    return SocklessClient(broker).open()


@pytest.fixture
def queues(broker):
    return broker.node.vhosts["/"].queues
