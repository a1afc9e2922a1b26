"""The HTTP backend's side of RabbitMQ's protocol, and RabbitMQ's keys for it."""

import ssl
from contextlib import suppress
from itertools import count

import pytest
import trustme

from leveret.broker.cli.configuration import gather
from leveret.broker.server.setting_types import SettingsError
from support.amqp_client import ClosedError, Connection, ConnectionClosedError
from support.auth_service import KINDS, AuthService, usual
from support.management import Management
from support.rabbitmq import RabbitMQ

NUMBERS = count()
ODD = "ü &+=%/?#"


@pytest.fixture
def read(tmp_path):
    def read(text, file="rabbitmq.conf", **variables):
        (tmp_path / file).write_text(text)
        return gather({}, {"LEVERET_RABBITMQ_DIR": str(tmp_path), **variables}, None)

    return read


@pytest.mark.parametrize("method", ["get", "post"])
def test_what_is_asked(start, service, method):
    broker = start(**service.settings(auth_http_method=method))
    ch = broker.connect(ODD, f"{ODD}:One two").channel(confirm=True)
    ch.publish("amq.topic", ODD)
    who = {"username": ODD, "vhost": "/", "tags": "one two"}
    writing = who | {"name": "amq.topic", "permission": "write"}
    variables = {"variable_map.username": ODD, "variable_map.vhost": "/"}
    assert [(each.kind, each.fields) for each in service.asked] == [
        ("user", {"username": ODD, "password": f"{ODD}:One two"}),
        ("vhost", who | {"ip": "127.0.0.1"}),
        ("resource", writing | {"resource": "exchange"}),
        ("topic", writing | variables | {"resource": "topic", "routing_key": ODD}),
    ]
    assert {each.method for each in service.asked} == {method.upper()}


def test_the_reason_for_a_denial_is_for_the_log_alone(start, service, caplog):
    caplog.set_level("INFO", "leveret.auth")
    service.decide = lambda *_: "deny account\nlocked"
    with pytest.raises(ConnectionClosedError, match="invalid credentials") as refusal:
        start(**service.settings()).connect("app", "app")
    assert "denied user 'app': 'account locked'" in caplog.text
    assert "locked" not in refusal.value.text


@pytest.mark.parametrize(
    ("left_out", "others", "is_admitted"),
    [
        ("", {}, True),
        ("ca", {}, False),
        ("cert", {}, False),
        ("server_name", {}, False),
        ("ca server_name", {"auth_http_tls_verify": False}, True),
        ("", {"auth_http_tls_versions": "1.2"}, False),
    ],
)
def test_tls(start, tmp_path, left_out, others, is_admitted):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("auth.example").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, context.minimum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_3
    files = {"ca": tmp_path / "ca.pem", "cert": tmp_path / "own.pem"}
    authority.cert_pem.write_to_path(files["ca"])
    authority.issue_cert("broker").private_key_and_cert_chain_pem.write_to_path(files["cert"])
    given = files | {"server_name": "auth.example"}
    tls = {f"auth_http_tls_{k}": v for k, v in given.items() if k not in left_out.split()}
    with AuthService(context) as service:
        api = Management(start(**service.settings(**tls, **others)).management_port)
        outcome = api.post("auth/check", {"username": "app", "password": "app"})
    assert outcome["accepted"] == is_admitted


@pytest.mark.parametrize(
    ("text", "backends", "cached"),
    [
        ("auth_backends.10 = internal\nauth_backends.2 = http", "http,internal", ""),
        ("auth_backends.1 = rabbit_auth_backend_http", "http", ""),
        ("auth_backends.1.authn = http\nauth_backends.1.authz = internal", "http+internal", ""),
        ("auth_backends.1.authn = http", "http", ""),
        ("auth_backends.1 = cache", "internal", ""),
        ("auth_backends.1 = cache\nauth_cache.cached_backend = http", "http", "http"),
        (
            (
                "auth_backends.1 = cache\nauth_cache.cached_backend.authn = internal\n"
                "auth_cache.cached_backend.authz = http\n"
                "auth_cache.cache_module = rabbit_auth_cache_ets"
            ),
            "internal+http",
            "http",
        ),
        (
            (
                "[{rabbit, [{auth_backends,"
                " [{rabbit_auth_backend_cache, rabbit_auth_backend_internal},"
                " rabbit_auth_backend_internal]}]},"
                " {rabbitmq_auth_backend_cache, [{cached_backend, rabbit_auth_backend_http}]}]."
            ),
            "http+internal,internal",
            "http",
        ),
    ],
)
def test_rabbitmqs_keys_for_the_chain(read, text, backends, cached):
    chain = read(text).auth
    assert (chain.backends, chain.cache) == (backends, cached)


def test_rabbitmqs_keys_for_the_backend(read):
    settings = read(
        "auth_backends.1 = http\nauth_http.user_path = https://a/u\nauth_http.request_timeout = 5\n"
        "auth_http.ssl_options.cacertfile = /ca.pem\nauth_http.ssl_options.verify = verify_none\n"
        "auth_http.ssl_options.versions.1 = tlsv1.3\nauth_http.ssl_options.sni = b\n"
        "auth_cache.cache_ttl = 7\nauth_cache.cache_refusals = true"
    )
    own = settings.auth_http
    assert (own.user_path, own.vhost_path) == ("https://a/u", "http://localhost:8000/auth/vhost")
    assert (own.method, own.request_timeout, str(own.tls_ca)) == ("get", 5, "/ca.pem")
    assert (own.tls_verify, own.tls_versions, own.tls_server_name) == (False, "1.3", "b")
    assert (settings.auth.cache_ttl, settings.auth.cache_refusals) == (7, True)


def test_a_backend_whose_plugin_is_off_is_left_out(read):
    text, on = "auth_backends.1 = http\nauth_backends.2 = internal", "rabbitmq_auth_backend_http"
    assert read(text, RABBITMQ_ENABLED_PLUGINS=on).auth.backends == "http,internal"
    assert read(text, RABBITMQ_ENABLED_PLUGINS="rabbitmq_management").auth.backends == "internal"
    with pytest.raises(SettingsError, match="none of auth_backends has its plugin"):
        read("auth_backends.1 = http", RABBITMQ_ENABLED_PLUGINS="rabbitmq_management")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("auth_backends.1 = amqp", "does not support auth_backends.1 in .*name one of"),
        ("auth_backends.1 = http\nauth_backends.1.authz = http", "exclude each other"),
        ("auth_cache.cached_backend = cache", "cannot be the cache itself"),
        ("auth_http.http_method = put", "invalid value for auth_http.http_method"),
        ("auth_http.ssl_options.crl_check = true", "does not support auth_http.ssl_options.crl"),
    ],
)
def test_keys_that_cannot_be_honoured_stop_the_start(read, text, problem):
    with pytest.raises(SettingsError, match=problem):
        read(text)


def on_channel(*steps):
    name = f"app{next(NUMBERS)}"  # RabbitMQ's cache does not know a login on another socket again.

    def play(connect):
        ch = connect(name, f"{name}:management impersonator").channel(confirm=True)
        for step in steps:
            step(ch)
        ch.connection.close()

    return play


SCENES = {
    "odd name": lambda connect: connect(ODD, ODD).close(),
    "wrong password": lambda connect: connect("app", "wrong"),
    "reason": lambda connect: connect("locked", "locked"),
    "nonsense": lambda connect: connect("odd", "odd"),
    "stored password": lambda connect: connect("guest", "guest").close(),
    "refused vhost": lambda connect: connect("app", "app", "secret"),
    "new secret": on_channel(
        lambda ch: ch.connection.control.call("connection.update-secret", new_secret="x")
    ),
    "work": on_channel(
        lambda ch: ch.queue({"x-dead-letter-exchange": "dlx"}, "q", durable=True),
        lambda ch: ch.exchange("topic", name="x"),
        lambda ch: ch.bind("q", "x", "a.#"),
        lambda ch: [ch.publish("x", f"a.{ODD}") for _ in range(3)],
        lambda ch: ch.put("q", "m", user_id="another"),
        lambda ch: ch.get("q"),
        lambda ch: ch.call("queue.delete", queue="q"),
    ),
    "refused queue": on_channel(lambda ch: ch.queue(name="secret", durable=True)),
    "refused exchange": on_channel(lambda ch: ch.publish("secret", "k")),
    "refused topic": on_channel(lambda ch: ch.publish("amq.topic", "secret")),
    "refused consumer": on_channel(lambda ch: ch.consume("secret")),
}


def decide(kind, fields):
    special = {"locked": "deny it is locked", "odd": "perhaps", "guest": "ALLOW monitoring"}
    if kind == "user" and fields["username"] in special:
        return special[fields["username"]]
    return usual(kind, fields)


def play_all(broker, service):
    """Each scene's reply code, and the requests that it caused."""

    def connect(user, password, vhost="/"):
        connection = Connection(f"amqp://127.0.0.1:{broker.port}")
        connection.user, connection.password, connection.vhost = user, password, vhost
        return connection.handshake()

    api = Management(broker.management_port, "root:root:administrator")
    with suppress(AssertionError):  # RabbitMQ makes it, and then finds no stored user to admit.
        api.put("vhosts/secret")
    seen = {"whoami": api.get("whoami")["tags"]}
    for name, scene in SCENES.items():
        service.asked.clear()
        try:
            outcome = scene(connect)
        except ClosedError as error:
            outcome = error.code
        requests = [(each.kind, each.method, sorted(each.fields.items())) for each in service.asked]
        seen[name] = outcome, [each for n, each in enumerate(requests) if each not in requests[:n]]
    return seen


@pytest.mark.rabbitmq
def test_rabbitmq_asks_and_answers_alike(service, make_daemon, tmp_path):
    service.decide = decide
    plugins = ["rabbitmq_management", "rabbitmq_auth_backend_http", "rabbitmq_auth_backend_cache"]
    lines = [f"auth_http.{kind}_path = {service.url(kind)}" for kind in KINDS]
    lines += ["auth_backends.1.authn = internal", "auth_backends.1.authz = http"]
    lines += ["auth_backends.2 = cache", "auth_cache.cached_backend = http"]
    lines += ["auth_cache.cache_ttl = 100000"]
    with RabbitMQ(tmp_path, plugins, "\n".join(lines)) as rabbitmq:
        expected = play_all(rabbitmq.start(), service)
    daemon = make_daemon("--bind", "127.0.0.1", "--metrics-port", "0", management=True)
    (daemon.home / "rabbitmq.conf").write_text("\n".join(lines))
    (daemon.home / "enabled_plugins").write_text(f"[{','.join(plugins)}].")
    daemon.env["LEVERET_RABBITMQ_DIR"] = daemon.home
    found = play_all(daemon.start(), service)
    for name in expected:
        assert found[name] == expected[name], f"{name}:\n{found[name]}\n{expected[name]}"
    assert found["refused topic"][0] == 403
    assert len(found["work"][1]) >= 8
