"""One rabbitmq.conf and one table of tokens, on Leveret and on RabbitMQ."""

from contextlib import closing, suppress

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from support.amqp_client import ClosedError, Connection
from support.management import Management
from support.oauth import ADMINISTRATOR, Issuer, private_key, public_pem
from support.rabbitmq import RabbitMQ

pytestmark = pytest.mark.rabbitmq

CONF = """
auth_backends.1 = rabbit_auth_backend_oauth2
auth_backends.2 = internal
auth_oauth2.resource_server_id = rabbitmq
auth_oauth2.resource_server_type = mq
auth_oauth2.issuer = {issuer.url}
auth_oauth2.https.cacertfile = {issuer.ca_file}
auth_oauth2.additional_scopes_key = roles realm_access.roles permissions
auth_oauth2.preferred_username_claims.1 = user_name
auth_oauth2.preferred_username_claims.2 = email
auth_oauth2.preferred_username_claims.3 = sub
auth_oauth2.scope_aliases.ops = rabbitmq.tag:monitoring rabbitmq.read:*/*
auth_oauth2.scope_aliases.1.alias = api://mq/Write.All
auth_oauth2.scope_aliases.1.scope = rabbitmq.write:*/*/*
auth_oauth2.oauth_providers.files.signing_keys.curve = {key_file}
auth_oauth2.oauth_providers.files.default_key = curve
auth_oauth2.oauth_providers.files.algorithms.1 = ES256
auth_oauth2.resource_servers.1.id = dev
auth_oauth2.resource_servers.1.oauth_provider_id = files
auth_oauth2.resource_servers.1.scope_prefix = api://
auth_oauth2.resource_servers.1.preferred_username_claims.1 = nickname
"""
CURVE = ec.generate_private_key(ec.SECP256R1())
VHOSTS = ("/", "prod")
QUEUES = ("orders", "q-alice", "q-prod", "a b", "a*b", "x.log.log")
RICH = {"type": "mq", "actions": ["read", "write", "policymaker", "delete"]}


def scoped(*scopes):
    return {"scope": [f"rabbitmq.{each}" for each in (*scopes, "tag:management")]}


def for_dev(**more):
    scope = "api://read:*/orders api://tag:management dev.write:*/*"
    return {"aud": "dev", "kid": "curve", "key": CURVE, "algorithm": "ES256", "scope": scope} | more


TOKENS = {
    "everything": {"scope": ADMINISTRATOR},
    "no scopes": {"scope": None},
    "another prefix": {"scope": "other.read:*/* read:*/*"},
    "one virtual host": scoped("read:%2F/*", "configure:prod/q-*"),
    "wildcards": scoped("read:p*d/*r*s", "configure:*/*-*"),
    "encoded": scoped("read:*/a%2Ab", "configure:*/a+b", "write:*/amq%2Etopic/*"),
    "malformed": scoped("read:*", "read:*/*/*/*", "configure:*/%zz", "write:*/orders"),
    "no topic key": scoped("write:*/*", "read:*/*"),
    "topic keys": scoped("write:*/amq.topic/eu.*", "read:*/amq.topic/us.*", "write:*/orders"),
    "variables": scoped("read:prod/q-{vhost}", "configure:*/q-{sub}", "read:*/{orders}"),
    "aliases": {"scope": "ops", "roles": ["api://mq/Write.All"]},
    "keycloak": {
        "aud": ["account", "rabbitmq"],
        "scope": "profile",
        "realm_access": {"roles": ["ops"]},
        "authorization": {"permissions": [{"scopes": ["rabbitmq.configure:*/orders"]}, {}]},
    },
    "auth0": {"scope": "openid", "permissions": ["rabbitmq.read:*/orders"]},
    "scopes by server": {"scope": None, "roles": {"rabbitmq": "read:*/*", "dev": "write:*/*"}},
    "rich": {
        "scope": None,
        "authorization_details": [
            RICH | {"locations": ["cluster:rabbit*/vhost:prod/routing-key:eu.*", "cluster:dev"]},
            RICH | {"locations": "cluster:rabbitmq/queue:orders", "actions": "configure"},
            RICH | {"locations": "cluster:rabbitmq", "type": "other"},
        ],
    },
    "first name": scoped() | {"user_name": "al", "email": "a@shop.example"},
    "second name": scoped() | {"email": "a@shop.example"},
    "second server": for_dev(nickname="ally"),
    "default key": for_dev(kid=None, nickname="ally"),
    "other provider's key": {"aud": "dev", "scope": "api://read:*/*"},
    "two audiences": {"aud": ["dev", "rabbitmq"]},
    "wrong audience": {"aud": "other"},
    "no audience": {"aud": None},
    "expired": {"exp": 1},
    "unknown key": {"kid": "two"},
    "forged": {"key": private_key("two")},
}
# docs/oauth.md lists each. With it is something that only the one broker allows.
DIFFERENCES = {
    "never expires": ({"exp": None}, "RabbitMQ", "/ enter"),
    "not valid yet": ({"nbf": 4102444800}, "RabbitMQ", "/ enter"),
    "wrong issuer": ({"iss": "https://other.example"}, "RabbitMQ", "/ enter"),
    "star in a claim": (scoped("read:*/q-{sub}") | {"sub": "*"}, "RabbitMQ", "/ get q-alice"),
    "no preferred name": (for_dev(), "RabbitMQ", "http unknown ['management']"),
    "repeated ending": (scoped("read:*/*.log"), "Leveret", "/ get x.log.log"),
}


class Subject:
    def __init__(self, broker):
        self.port, self.api = broker.port, Management(broker.management_port)
        self.api.put("vhosts/prod")
        self.api.put("permissions/prod/guest", dict.fromkeys(("configure", "write", "read"), ".*"))
        for vhost in VHOSTS:
            with closing(self.connect("guest", vhost)) as connection:
                for queue in QUEUES:
                    connection.channel().queue(name=queue, durable=True)

    def connect(self, password, vhost="/"):
        connection = Connection(f"amqp://guest:{password}@127.0.0.1:{self.port}/")
        try:
            return connection.handshake(vhost=vhost)
        except ClosedError:
            connection.drop()
            raise

    def allows(self, token):
        allowed = set()
        who = self.api.request("GET", "whoami", headers={"Authorization": f"Bearer {token}"})
        if who.status == 200:
            allowed.add(f"http {who.body['name']} {sorted(who.body['tags'])}")
        for vhost in VHOSTS:
            with suppress(ClosedError), closing(self.connect(token, vhost)) as connection:
                allowed |= {f"{vhost} {each}" for each in ("enter", *self._operate(connection))}
        return allowed

    def _operate(self, connection):
        operations = {}
        for name in QUEUES:
            operations[f"declare {name}"] = lambda c, name=name: c.queue(name=name, durable=True)
            operations[f"get {name}"] = lambda c, name=name: c.get(name)
        for key in ("eu.paid", "us.paid"):
            operations[f"publish {key}"] = lambda c, key=key: c.publish("amq.topic", key)
            operations[f"bind {key}"] = lambda c, key=key: c.bind("orders", "amq.topic", key)
        operations["publish directly"] = lambda c: c.publish("amq.direct", "nowhere")
        for name, operation in operations.items():
            with suppress(ClosedError):
                operation(channel := connection.channel())
                channel.call("basic.qos")
                yield name

    def renews(self, token, renewal):
        with suppress(ClosedError), closing(self.connect(token)) as connection:
            connection.control.call("connection.update-secret", new_secret=renewal, reason="due")
            return True
        return False


def test_both_brokers_allow_the_same(tmp_path, make_daemon):
    (key_file := tmp_path / "curve.pem").write_bytes(public_pem(CURVE))
    plugins = ["rabbitmq_management", "rabbitmq_auth_backend_oauth2"]
    with Issuer(tmp_path) as issuer:
        conf = CONF.format(issuer=issuer, key_file=key_file)
        with RabbitMQ(tmp_path, plugins, conf) as rabbitmq:
            theirs = Subject(rabbitmq.start())
            (folder := tmp_path / "etc").mkdir()
            (folder / "rabbitmq.conf").write_text(conf)
            (folder / "enabled_plugins").write_text((tmp_path / "plugins").read_text())
            daemon = make_daemon(
                "--bind=127.0.0.1", env={"LEVERET_RABBITMQ_DIR": folder}, management=True
            )
            ours = Subject(daemon.start())
            compare(issuer, ours, theirs)


def compare(issuer, ours, theirs):
    tokens = {name: issuer.sign(**claims) for name, claims in TOKENS.items()}
    allowed = {name: ours.allows(token) for name, token in tokens.items()}
    for name, token in tokens.items():
        assert allowed[name] == theirs.allows(token), name
    assert (len(allowed["everything"]), len(allowed["forged"])) == (37, 0)

    for name, (claims, lenient, operation) in DIFFERENCES.items():
        token = issuer.sign(**claims)
        outcome = operation in ours.allows(token), operation in theirs.allows(token)
        assert outcome == (lenient == "Leveret", lenient == "RabbitMQ"), name

    first = issuer.sign(user_name="al")
    for claims, is_taken in [
        ({}, True),
        ({"user_name": "eve"}, False),
        ({"key": private_key("two")}, False),
    ]:
        renewal = issuer.sign(**{"user_name": "al"} | claims)
        assert (ours.renews(first, renewal), theirs.renews(first, renewal)) == (is_taken, is_taken)
