"""argon2id and bcrypt in a running broker. Tests count hashes, and hold them up, to see races."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import bcrypt
import pytest

from leveret.broker.auth import slow_hashes
from leveret.broker.auth.passwords import DEFAULT_ALGORITHM, Password, from_text, hash_password
from leveret.broker.auth.slow_hashes import ARGON2ID, BCRYPT
from leveret.broker.definitions.rehearsal import empty_node
from leveret.broker.engine.operations import admin
from leveret.broker.identity import internal
from leveret.broker.server.hasher import Hasher
from support.amqp_client import TIMEOUT, eventually
from support.logins import logs_in
from support.management import Management

EVERYTHING = dict.fromkeys(("configure", "write", "read"), ".*")
FORWARDED = {"X-Forwarded-For": "elsewhere"}


class Hashes:
    """Sees each slow hash in this process. While `gate` is clear, they wait."""

    def __init__(self):
        self.passwords, self.threads = [], set()
        self.gate = threading.Event()
        self.gate.set()

    def watch(self, function):
        def watched(password, *rest):
            self.passwords.append(password)
            self.threads.add(threading.current_thread().name.partition("_")[0])
            assert self.gate.wait(TIMEOUT)
            return function(password, *rest)

        return watched

    def cost_of(self, action):
        before = len(self.passwords)
        action()
        return len(self.passwords) - before


@pytest.fixture(autouse=True)
def hashes(monkeypatch):
    seen = Hashes()
    for name in ("make_argon2id", "matches_argon2id", "matches_bcrypt"):
        monkeypatch.setattr(slow_hashes, name, seen.watch(getattr(slow_hashes, name)))
    yield seen
    seen.gate.set()
    assert seen.threads <= {"leveret-hasher"}, "a slow hash ran on the event loop"


@pytest.fixture
def start(host):
    def start(**settings):
        usual = {"password_hashing": "argon2id", "management": True, "management_port": 0}
        broker = host(**usual | {"auth_failure_delay": 0} | settings)
        broker.port = broker.server.settings.port
        broker.api = Management(broker.server.settings.management_port)
        return broker

    return start


def add(broker, name, **fields):
    broker.api.put(f"users/{name}", {"tags": "management", **fields})
    broker.api.put(f"permissions/%2F/{name}", EVERYTHING)


def algorithm_of(api, name):
    return api.get(f"users/{name}")["hashing_algorithm"]


def bcrypt_of(password):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(4, b"2a")).decode()


def test_every_way_of_setting_a_password_uses_argon2id(start, tmp_path):
    defaults = [{"pattern": "^new$", "users": {"default": {"password": "default"}}}]
    broker = start(vhost_defaults=defaults)
    add(broker, "put", password="put")
    add(broker, "hashed", password_hash=broker.api.get("auth/hash_password/hashed")["ok"])
    broker.api.post("definitions", {"users": [{"name": "posted", "password": "posted"}]})
    broker.api.put("vhosts/new")
    users = {each["name"]: each["password_hash"] for each in broker.api.get("users")}
    assert users.keys() == {"guest", "put", "hashed", "posted", "default"}
    for name, password_hash in users.items():
        assert password_hash.startswith("$argon2id$v=19$m=19456,t=2,p=1$")
        broker.api.put(f"permissions/%2F/{name}", EVERYTHING)
        assert (logs_in(broker.port, name, name), logs_in(broker.port, name, "x")) == (True, False)

    (tmp_path / "export.json").write_text(json.dumps(broker.api.get("definitions")))
    assert logs_in(start(password_hashing="sha256", definitions=tmp_path).port, "put", "put")


def test_a_thousand_clients_at_once_cost_one_hash(start, hashes):
    broker = start()
    add(broker, "app", password="secret")
    clients = [broker.dial("app:secret") for _ in range(1000)]
    hashes.passwords.clear()
    hashes.gate.clear()
    for client in clients:
        client.greet()
        client.control.send(
            "connection.start-ok", mechanism="PLAIN", response="\0app\0secret", locale="en_US"
        )
    hashes.gate.set()
    for client in clients:
        client.control.expect("connection.tune")
    assert hashes.passwords == [b"secret"]


def test_a_login_is_remembered_until_its_password_changes_or_its_user_goes(start, hashes):
    broker = start()
    add(broker, "app", password="first")
    app = broker.api.as_user("app:first")
    assert hashes.cost_of(lambda: [app.get("whoami") for _ in range(5)]) == 1
    assert hashes.cost_of(lambda: broker.connect("app:first")) == 0
    assert not logs_in(broker.port, "app", "second")
    add(broker, "app", password="second")
    assert app.request("GET", "whoami").status == 401
    assert logs_in(broker.port, "app", "second")
    broker.api.delete("users/app")
    assert not logs_in(broker.port, "app", "second")


def test_a_login_is_not_remembered_for_long(start, hashes, monkeypatch):
    monkeypatch.setattr(internal, "_REMEMBERED_S", 0.05)
    broker = start()
    broker.connect()
    eventually(lambda: hashes.cost_of(broker.connect), "another hash")


@pytest.mark.parametrize("stored", [DEFAULT_ALGORITHM, ARGON2ID])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_change_during_the_hash_stands_and_refuses_that_login(start, hashes, stored, is_deleted):
    broker, second = start(), from_text("second")
    first = (
        {"password": "first"} if stored == ARGON2ID else {"password_hash": hash_password("first")}
    )
    add(broker, "app", **first)
    hashes.passwords.clear()
    hashes.gate.clear()
    with ThreadPoolExecutor() as background:
        login = background.submit(logs_in, broker.port, "app", "first")
        eventually(lambda: hashes.passwords, "the hash")
        assert broker.run(lambda node: node.memory.hash_bytes) == 19 << 20
        broker.connect().channel().queue()  # Meanwhile others are served.
        if is_deleted:
            broker.run(admin.delete_user, "app")
        else:
            broker.run(admin.put_user, "app", [], second)
        hashes.gate.set()
        assert not login.result()
    user = broker.run(lambda node: node.users.get("app"))
    assert user is None if is_deleted else user.password == second
    assert broker.run(lambda node: node.memory.hash_bytes) == 0


def test_an_unknown_user_costs_what_a_wrong_password_does(start, hashes):
    broker = start()
    add(broker, "strong", password="secret")
    add(broker, "weak", password_hash=hash_password("secret"))
    add(broker, "none", password_hash="")
    for name in ("strong", "weak", "none", "nobody", "nobody-else"):
        costs = [hashes.cost_of(lambda n=name: logs_in(broker.port, n, "wrong")) for _ in range(2)]
        assert costs == [1, 0], name
    assert algorithm_of(broker.api, "weak") == DEFAULT_ALGORITHM


def test_an_unknown_user_is_checked_like_the_others_but_never_let_in(start, hashes):
    broker = start(password_hashing="sha256")
    broker.api.put("users/guest", {"password_hash": bcrypt_of("secret")})
    hashes.passwords.clear()
    assert not logs_in(broker.port, "nobody", "secret")
    assert hashes.passwords == [b"secret"]


def test_a_user_of_a_later_backend_costs_no_hash(start, hashes, service):
    service.decide = lambda kind, fields: "allow" if fields["username"] == "visitor" else "deny"
    broker = start(**service.settings())
    assert hashes.cost_of(lambda: broker.connect("visitor:secret")) == 0
    assert hashes.cost_of(lambda: logs_in(broker.port, "stranger", "secret")) == 1


def test_guest_is_held_to_loopback_whatever_its_hash(start):
    broker = start()

    def status(password):
        api = broker.api.as_user(f"guest:{password}")
        return api.request("GET", "whoami", headers=FORWARDED).status

    assert status("guest") == 401
    broker.api.put("users/guest", {"password": "other"})
    assert status("other") == 200
    broker.api.as_user("guest:other").put("users/guest", {"password_hash": bcrypt_of("guest")})
    assert status("guest") == 401
    assert algorithm_of(broker.api, "guest") == ARGON2ID
    assert status("guest") == 401


def test_the_last_administrator_cannot_be_given_a_slow_hash_of_nothing(start):
    answer = start().api.request("PUT", "users/guest", {"password_hash": bcrypt_of("")})
    assert (answer.status, "no administrator" in answer.body["reason"]) == (400, True)


def test_lavinmqs_export_imports(start):
    broker = start(password_hashing="sha256")
    users = [
        {"hashing_algorithm": BCRYPT, "name": "ann", "password_hash": bcrypt_of("pässword")},
        {"hashing_algorithm": None, "name": "bob", "password_hash": ""},
    ]
    users = [each | {"tags": ["policy_maker"]} for each in users]
    broker.api.post("definitions", {"lavinmq_version": "2.6.0", "users": users})
    assert broker.api.as_user("ann:pässword").get("whoami")["tags"] == ["policymaker"]
    assert broker.api.as_user("ann:password").request("GET", "whoami").status == 401
    assert algorithm_of(broker.api, "ann") == BCRYPT


def test_an_import_with_an_absurd_cost_changes_nothing(start, hashes):
    api = start().api
    costly = {"name": "costly", "password_hash": bcrypt_of("x").replace("$04$", "$31$")}
    answer = api.request("POST", "definitions", {"users": [{"name": "fine"}, costly]})
    assert answer.status == 400
    assert "users[1] (name 'costly'): password_hash has a cost" in answer.body["reason"]
    assert [each["name"] for each in api.get("users")] == ["guest"]


@pytest.mark.parametrize("source", ["password_hash", "password", "default_pass"])
def test_an_upgrade_outlasts_a_kill_and_what_is_loaded_at_each_start(make_daemon, source):
    daemon = make_daemon("--default-pass", "secret", management=True)
    if source != "default_pass":
        value = "secret" if source == "password" else hash_password("secret")
        user = {"name": "guest", "tags": "administrator", source: value}
        (daemon.home / "users.json").write_text(json.dumps({"users": [user]}))
        daemon.options = ["--definitions", "users.json"]
    api = Management(daemon.start().management_port, "guest:secret")
    assert algorithm_of(api, "guest") == DEFAULT_ALGORITHM

    daemon.options += ["--password-hashing", "argon2id"]
    daemon.restart()
    upgraded = api.get("users/guest")
    assert upgraded["hashing_algorithm"] == ARGON2ID
    api.put("vhosts/synced")
    daemon.kill()
    daemon.start()
    assert api.get("users/guest") == upgraded
    actions = json.dumps(api.get("audit"))
    assert (actions.count("password.upgraded"), actions.count("password.changed")) == (1, 0)
    assert "not applied" not in daemon.log


async def test_hosts_take_turns_and_one_that_leaves_costs_nothing(hashes):
    node = empty_node(0)
    node.memory.set_limit(64 << 20)
    hasher, stored = Hasher(node), Password(bcrypt_of("x"), BCRYPT)
    logins = [*((f"flood {n}", "a") for n in range(5)), ("other", "b")]
    checks = [asyncio.create_task(hasher.matches(text, stored, host)) for text, host in logins]
    await asyncio.sleep(0)
    checks.pop(2).cancel()
    await asyncio.gather(*checks)
    hasher.close()
    assert hashes.passwords == [b"flood 0", b"other", b"flood 1", b"flood 3", b"flood 4"]
