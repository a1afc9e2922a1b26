"""Brokers for the tests that need a real one."""

import os
import signal
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("support")

from support.amqp_client import eventually  # noqa: E402
from support.daemon import Daemon  # noqa: E402
from support.embedded import Embedded  # noqa: E402
from support.hosted import Hosted  # noqa: E402
from support.rabbitmq import RabbitMQ  # noqa: E402

# A shell's background job ignores SIGINT, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def make_daemon(tmp_path_factory):
    """Makes daemons, not yet started, that end with the test. Takes `Daemon`'s arguments."""
    with ExitStack() as daemons:

        def make(*options, **settings):
            home = tmp_path_factory.mktemp("daemon")
            return daemons.enter_context(Daemon(home, *options, **settings))

        yield make


@pytest.fixture
def daemon(make_daemon):
    """A running daemon that this test has to itself."""
    return make_daemon().start()


@pytest.fixture
def embedded(caplog):
    """A broker in this process, with the HTTP API, and a clock that the test can move on."""
    with Embedded(management=True) as running:
        yield running
    faults = [record for record in caplog.get_records("call") if record.exc_info]
    assert not faults, "the broker logged a fault of its own"


@pytest.fixture
def spill():
    """Pushes all that a daemon holds out of memory and into packs, with a checkpoint."""

    def run(daemon):
        earlier = set(daemon.data_dir.glob("*.pack"))
        channel = daemon.connect().channel(confirm=True)
        ballast = channel.queue(durable=True)
        channel.put(ballast, *[bytes(1 << 20)] * 36, delivery_mode=2)
        eventually(lambda: set(daemon.data_dir.glob("*.pack")) - earlier, "a flush")
        channel.call("queue.delete", queue=ballast)

    return run


@pytest.fixture
def host():
    """Starts in-process brokers that end with the test. Takes `Hosted`'s arguments."""
    with ExitStack() as brokers:
        yield lambda **settings: brokers.enter_context(Hosted(**settings))


@pytest.fixture
def broker(host):
    return host()


@pytest.fixture(scope="session")
def amqp_url(request, tmp_path_factory):
    """A broker shared between tests: a Leveret daemon, unless AMQP_URL or BROKER names another."""
    if url := os.environ.get("AMQP_URL"):
        yield url
        return
    if os.environ.get("BROKER") == "rabbitmq":
        yield request.getfixturevalue("rabbitmq").url
        return
    with Daemon(tmp_path_factory.mktemp("shared-daemon")) as shared:
        yield shared.start().url
        assert shared.stop() == 0


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    """A running RabbitMQ shared between tests. Those that use it stay out of `make test`."""
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as node:
        yield node.start()
