import pytest

from support.amqp_client import eventually
from support.daemon import Daemon
from support.management import Management


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(management=True).start()


@pytest.fixture
def api(request):
    """That of the test's `daemon`, or of `embedded` if it needs none."""
    broker = request.getfixturevalue("daemon" if "daemon" in request.fixturenames else "embedded")
    return Management(broker.management_port)


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), "--in-memory", management=True) as daemon:
        yield daemon.start()
        assert daemon.stop() == 0


@pytest.fixture(scope="module")
def shared_api(shared_daemon):
    return Management(shared_daemon.management_port)


@pytest.fixture
def reference(rabbitmq):
    api = Management(rabbitmq.management_port)

    def answers():
        try:
            return api.request("GET", "whoami").status == 200
        except ConnectionError:
            return False

    eventually(answers, "RabbitMQ's management plugin")
    return api
