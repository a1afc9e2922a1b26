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
def client(dial):
    return dial().connect("client")


@pytest.fixture
def sender(dial):
    return dial().connect("sender")
