from functools import partial

import pytest

from support.mqtt import MqttClient
from support.sockless import SocklessBroker


@pytest.fixture
def broker():
    return SocklessBroker()


@pytest.fixture
def dial(broker):
    return partial(MqttClient, broker)


@pytest.fixture
def govern(broker):
    """Sets the one policy."""

    def put(pattern="^mqtt-", **keys):
        definition = {key.replace("_", "-"): value for key, value in keys.items()}
        policy = {"pattern": pattern, "definition": definition}
        broker.node.vhosts["/"].parameters.put("policy", "p", policy)
        broker.settle()

    return put


@pytest.fixture
def client(dial):
    return dial().connect("client")


@pytest.fixture
def sender(dial):
    return dial().connect("sender")
