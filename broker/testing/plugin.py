"""The pytest plugin. It imports the broker only when a test first asks for one."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from leveret.broker.testing.embedded import Broker

_BROKER: pytest.StashKey[Broker] = pytest.StashKey()
_PORTS = {
    "mqtt_address": "mqtt_port",
    "web_mqtt_url": "web_mqtt_port",
    "stomp_address": "stomp_port",
    "web_stomp_url": "web_stomp_port",
}
"""A test that asks for one of these fixtures gets a broker with that listener on."""


@pytest.fixture
def amqp_broker_settings() -> dict[str, Any]:
    """The arguments of `amqp_broker`'s Broker. Override this fixture to set any."""
    return {}


@pytest.fixture
def amqp_broker(
    request: pytest.FixtureRequest, amqp_broker_settings: dict[str, Any]
) -> Iterator[Broker]:
    """A running, empty AMQP broker that this test has to itself."""
    from leveret.broker.testing.embedded import Broker

    asked = _PORTS.keys() & request.fixturenames
    ports: dict[str, Any] = {_PORTS[fixture]: 0 for fixture in asked}
    with Broker(**(ports | amqp_broker_settings)) as broker:
        request.node.stash[_BROKER] = broker
        yield broker
        del request.node.stash[_BROKER]


@pytest.fixture
def amqp_url(amqp_broker: Broker) -> str:
    """The URL of `amqp_broker`."""
    return amqp_broker.url


@pytest.fixture
def mqtt_address(amqp_broker: Broker) -> tuple[str, int]:
    """The host and the port at which `amqp_broker` speaks MQTT."""
    return amqp_broker.mqtt_address


@pytest.fixture
def web_mqtt_url(amqp_broker: Broker) -> str:
    """The WebSocket at which `amqp_broker` speaks MQTT."""
    return amqp_broker.web_mqtt_url


@pytest.fixture
def stomp_address(amqp_broker: Broker) -> tuple[str, int]:
    """The host and the port at which `amqp_broker` speaks STOMP."""
    return amqp_broker.stomp_address


@pytest.fixture
def web_stomp_url(amqp_broker: Broker) -> str:
    """The WebSocket at which `amqp_broker` speaks STOMP."""
    return amqp_broker.web_stomp_url


# An old-style wrapper, as this is loaded by whichever pytest a project has.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and _BROKER in item.stash:
        report.sections.append(("AMQP broker", item.stash[_BROKER].report()))
