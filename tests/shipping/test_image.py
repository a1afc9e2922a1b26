"""The Docker image, really built and run."""

import os
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from support.amqp_client import Connection
from support.cluster import patiently
from support.containers import ENGINE, ROOT, Container, engine
from support.daemon import READY
from support.etcd import Etcd
from support.ports import free_ports
from support.rabbitmq import rabbitmqadmin

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]


@pytest.fixture
def create(image):
    """Makes containers that end with the test. They have no network unless given one."""
    with ExitStack() as containers:

        def make(*options, network="none", command=()):
            container = Container(image, "--network", network, *options, command=command)
            return containers.enter_context(container)

        yield make


@pytest.fixture
def reachable(create):
    """A running container, set up by RabbitMQ's variables, and its URL. HTTP is a port up."""
    port = free_ports(2)
    container = create(
        "--env=LEVERET_BIND=localhost",
        f"--env=LEVERET_MANAGEMENT_PORT={port + 1}",
        "--env=LEVERET_METRICS_PORT=0",
        "--env=RABBITMQ_DEFAULT_USER=leyou",
        "--env=RABBITMQ_DEFAULT_PASS=leyou",
        "--env=RABBITMQ_DEFAULT_VHOST=/leyou",
        f"--env=RABBITMQ_NODE_PORT={port}",
        network="host",
    )
    return container.start(), f"amqp://leyou:leyou@127.0.0.1:{port}/%2Fleyou"


@pytest.fixture
def volume():
    """Name it before `create`, so that it outlasts the containers."""
    name = engine("volume", "create").stdout.split()[-1]
    yield name
    engine("volume", "rm", name)


def user_id_of_broker(container):
    return container.exec("grep", "^Uid:", "/proc/1/status").stdout.split()[1]


def test_it_is_compiled_and_not_root_and_listens_everywhere(create):
    container = create().start()
    assert user_id_of_broker(container) == "999"
    patiently(lambda: READY in container.log, "its listeners to be logged")
    assert "(compiled)" in container.log
    for port in (5672, 15672, 15692):
        assert f"listener on 0.0.0.0:{port}" in container.log.partition(READY)[0]
    fetch = "import urllib.request as web; web.urlopen('http://127.0.0.1:15672/')"
    assert container.exec("python3", "-c", fetch).returncode == 0, "the web UI is not packaged"


def test_it_has_the_libraries_of_every_backend_and_hash(create):
    settings = {
        "AUTH_BACKENDS": "internal,oauth,ldap+internal,http+internal",
        "PASSWORD_HASHING": "argon2id",
        "OAUTH_RESOURCE_SERVER_ID": "rabbitmq",
        "OAUTH_ISSUER": "http://127.0.0.1:1",
        "LDAP_SERVERS": "ldap://127.0.0.1:1",
        "AUTH_HTTP_USER_PATH": "http://127.0.0.1:1",
    }
    container = create(*(f"--env=LEVERET_{key}={value}" for key, value in settings.items())).start()
    assert "Success" in container.exec("rabbitmqctl", "authenticate_user", "guest", "guest").stdout
    imports = "import bcrypt, jwt; assert jwt.algorithms.has_crypto"
    assert container.exec("/opt/leveret/bin/python", "-c", imports).returncode == 0


def test_a_hangup_reaches_the_broker(create):
    container = create().start()
    engine("kill", "--signal=HUP", container.id)
    patiently(lambda: "after SIGHUP" in container.log, "the broker's answer")


def test_the_python_and_java_examples_pass(reachable):
    _, url = reachable
    command = [sys.executable, "-m", "pytest", "-m", "", "tests/examples/test_examples.py"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "AMQP_URL": url}, check=True)


def test_rabbitmqadmin_works_from_outside_and_its_stand_in_inside(reachable, tmp_path):
    container, url = reachable

    def admin(*words):
        login = ["--username=leyou", "--password=leyou", "--vhost=/leyou", "--format=tsv"]
        command = [*rabbitmqadmin(), "--host=127.0.0.1", f"--port={urlsplit(url).port + 1}"]
        return subprocess.check_output([*command, *login, *words], text=True)

    inside = container.exec("rabbitmqadmin", "declare", "exchange", "name=x", "type=fanout")
    assert inside.returncode == 0, inside.stdout
    admin("declare", "queue", "name=q")
    admin("declare", "binding", "source=x", "destination=q")
    admin("publish", "exchange=x", "routing_key=", "payload=hello")
    admin("export", tmp_path / "definitions.json")
    assert "hello" in admin("get", "queue=q")
    admin("delete", "queue", "name=q")
    admin("import", tmp_path / "definitions.json")
    assert admin("list", "queues", "name", "messages").split() == ["name", "messages", "q", "0"]


def test_the_healthcheck_passes_on_a_leader_and_on_a_follower(create, tmp_path):
    with Etcd(tmp_path) as etcd:
        settings = {"ETCD": etcd.start().url, "CLUSTER_SECRET": "shared", "BIND": "localhost"}
        settings |= {"CLUSTER_PORT": 0, "MANAGEMENT_PORT": 0, "METRICS_PORT": 0}

        def start_node(name, news):
            own = settings | {"NODE_NAME": name, "PORT": free_ports()}
            options = [f"--env=LEVERET_{key}={value}" for key, value in own.items()]
            node = create(*options, network="host").start()
            patiently(lambda: news in node.log, news)
            return node

        for node in (start_node("a", "with its data in"), start_node("b", "following a")):
            _, *healthcheck = node.inspect()["Config"]["Healthcheck"]["Test"]
            assert node.exec(*healthcheck).returncode == 0


def test_sigterm_stops_it_cleanly_and_messages_are_kept(reachable):
    container, url = reachable
    connection = Connection(url).handshake()
    channel = connection.channel(confirm=True)
    assert channel.put(channel.queue(name="kept", durable=True), "hi", delivery_mode=2) == [True]
    connection.drop()
    assert container.stop() == 0
    assert container.log.rstrip().endswith("Stopped")
    container.start()
    connection = Connection(url).handshake()
    assert connection.channel().drain("kept") == ["hi"]
    connection.drop()


def test_a_backup_from_one_container_fills_a_new_volume(volume, create, reachable, tmp_path):
    original, url = reachable
    connection, backup = Connection(url).handshake(), tmp_path / "monday.backup"
    channel = connection.channel(confirm=True)
    assert channel.put(channel.queue(name="kept", durable=True), "hi", delivery_mode=2) == [True]
    connection.drop()
    with backup.open("wb") as output:
        command = [*ENGINE, "exec", original.id, "leveret", "backup", "--local", "-"]
        subprocess.run(command, stdout=output, check=True)

    mount = f"--volume={volume}:/var/lib/rabbitmq"
    restoring = create("--interactive", mount, command=["leveret", "data", "restore", "-"])
    with backup.open("rb") as source:
        command = [*ENGINE, "start", "--attach", "--interactive", restoring.id]
        subprocess.run(command, stdin=source, check=True)
    listed = create(mount).start().exec("rabbitmqctl", "-s", "list_queues", "-p", "/leyou")
    assert listed.stdout == "kept\t1\n"


def test_the_healthcheck_follows_the_broker(create):
    container = create(command=["sleep", "infinity"])
    engine("start", container.id)
    kind, *healthcheck = container.inspect()["Config"]["Healthcheck"]["Test"]
    assert kind == "CMD"
    assert container.exec(*healthcheck).returncode == 1
    assert container.exec("rabbitmq-diagnostics", "-q", "ping").returncode == 69
    engine("exec", "--detach", container.id, "rabbitmq-server")
    container.start()
    assert container.exec(*healthcheck).returncode == 0
    assert container.exec("rabbitmq-diagnostics", "-q", "ping").returncode == 0
    engine("kill", container.id)


@pytest.mark.parametrize("user", ["999", "0", "4321"])
def test_a_start_up_script_sets_the_broker_up_and_starts_it_again(create, user):
    script = """
        rabbitmq-server -detached
        rabbitmqctl await_startup
        rabbitmqctl add_user ann secret
        rabbitmqctl delete_user guest
        rabbitmqctl stop
        exec rabbitmq-server
    """
    container = create(f"--user={user}", command=["sh", "-ec", script])
    engine("start", container.id)
    patiently(lambda: container.log.count(READY) == 2, "the second start", 120)
    assert container.exec("rabbitmqctl", "-s", "list_users").stdout == "ann\t[]\n"
    stranger = engine("exec", "--user=1234", container.id, "rabbitmqctl", "list_users", check=False)
    assert stranger.returncode == 69
    assert "only the broker's own user" in stranger.stdout


def test_a_mounted_rabbitmq_conf_is_read(create, tmp_path):
    conf = tmp_path / "rabbitmq.conf"
    conf.write_text("listeners.tcp.default = 5999\ncollect_statistics = fine\n")
    script = "rabbitmq-plugins enable --offline rabbitmq_management && rabbitmq-server"
    mount = f"--volume={conf}:/etc/rabbitmq/rabbitmq.conf:ro"
    container = create(mount, command=["sh", "-c", script]).start()
    assert "listener on 0.0.0.0:5999" in container.log
    assert "ignoring collect_statistics in /etc/rabbitmq/rabbitmq.conf:2" in container.log
    engine("kill", container.id)


def test_started_as_root_it_prepares_the_folder_that_a_variable_names(create, tmp_path):
    tmp_path.chmod(0o755)
    options = f"--volume={tmp_path}:/data", "--env=RABBITMQ_MNESIA_BASE=/data/mnesia"
    assert create("--user=0", *options).start().stop() == 0
    assert (tmp_path / "mnesia/leveret/checkpoint").exists()


@pytest.mark.parametrize("target", ["/var/lib/rabbitmq", "/var/lib/rabbitmq/mnesia"])
def test_started_as_root_it_leaves_rabbitmqs_data_alone(create, tmp_path, target):
    tmp_path.chmod(0o755)
    node = tmp_path / ("." if target.endswith("mnesia") else "mnesia") / "rabbit@old"
    node.mkdir(parents=True)
    (node / "schema.DAT").write_text("theirs")

    def changes():
        return {path: path.stat().st_ctime_ns for path in (node, *node.iterdir())}

    before = changes()
    container = create("--user=0", f"--volume={tmp_path}:{target}").start()
    assert user_id_of_broker(container) == "999"
    assert container.stop() == 0
    assert changes() == before
    assert (tmp_path / "leveret").is_dir()
    assert "rabbit@old/ is left as it is" in container.log
