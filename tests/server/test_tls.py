import json
import re
import socket
import ssl
from contextlib import ExitStack

import pika
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from pika.credentials import ExternalCredentials, PlainCredentials

from leveret.broker.server.settings import SettingsError
from leveret.broker.server.tls import certificate_name
from support.amqp_client import TIMEOUT

GUEST = PlainCredentials("guest", "guest")


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def files(authority, tmp_path):
    server = authority.issue_cert("127.0.0.1")
    blobs = {
        "tls_cert": server.cert_chain_pems[0],
        "tls_key": server.private_key_pem,
        "tls_ca": authority.cert_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / name)
    return {name: tmp_path / name for name in blobs}


@pytest.fixture
def start(make_daemon, files):
    """Starts a daemon with TLS, and returns its TLS port."""

    def start(*options):
        env = {f"LEVERET_{name.upper()}": path for name, path in files.items()}
        daemon = make_daemon("--tls-port", 0, *options, env=env).start()
        started.append(daemon)
        return int(re.search(r"started TLS \(SSL\) listener on \S+:(\d+)", daemon.log)[1])

    started = []
    yield start
    assert [daemon.stop() for daemon in started] == [0]


def echo(port, authority, credentials=GUEST, certificate=None, body=b"hello"):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    parameters = pika.ConnectionParameters(
        "127.0.0.1", port, credentials=credentials, ssl_options=pika.SSLOptions(context)
    )
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_publish("", queue, body)
        return next(channel.consume(queue, auto_ack=True))[2] == body


def test_a_large_message_crosses_tls(start, authority):
    assert echo(start(), authority, body=bytes(range(256)) * 20_000)


@pytest.mark.parametrize(
    ("login_from", "user"),
    [("distinguished_name", r"CN=app,OU=Shop,O=Acme\, Inc"), ("common_name", "app")],
)
def test_external_logs_in_by_the_certificates_name(start, authority, tmp_path, login_from, user):
    rights = dict.fromkeys(["configure", "write", "read"], ".*")
    document = {"users": [{"name": user}], "vhosts": [{"name": "/"}]}
    document["permissions"] = [{"user": user, "vhost": "/", **rights}]
    (tmp_path / "users.json").write_text(json.dumps(document))
    port = start("--tls-login-from", login_from, "--definitions", tmp_path / "users.json")
    names = {"organization_name": "Acme, Inc", "organization_unit_name": "Shop"}
    known = authority.issue_cert("app.test", common_name="app", **names)
    assert echo(port, authority, ExternalCredentials(), known)
    unknown = authority.issue_cert("app.test", common_name="other", **names)
    forged = trustme.CA().issue_cert("app.test", common_name="app", **names)
    for certificate in (unknown, forged, None):
        with pytest.raises((pika.exceptions.AMQPConnectionError, ssl.SSLError)):
            echo(port, authority, ExternalCredentials(), certificate)


@pytest.mark.parametrize("allowed", ["PLAIN", "EXTERNAL"])
def test_only_the_allowed_mechanisms_log_in(start, authority, allowed):
    port = start("--tls-login-from", "common_name", "--auth-mechanisms", allowed)
    certificate = authority.issue_cert("app.test", common_name="guest")
    logins = {"PLAIN": GUEST, "EXTERNAL": ExternalCredentials()}
    assert echo(port, authority, logins.pop(allowed), certificate)
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        echo(port, authority, *logins.values(), certificate)


def test_a_name_cannot_pass_for_several_attributes():
    subject = ((("countryName", "NL"),), (("commonName", "#a,O=b\n "), ("userId", "7")))
    name = certificate_name({"subject": subject}, "distinguished_name")
    assert name == r"CN=\#a\,O=b\0A\ +UID=7,C=NL"


def test_a_certificate_can_be_required_and_plain_turned_off(host, files, authority):
    server = host(**files, tls_port=0, tls_require_cert=True, plain=False).server
    assert [each.listener.name for each in server.listeners] == ["amqp/ssl"]
    port = server.settings.tls_port
    assert echo(port, authority, certificate=authority.issue_cert("app.test"))
    with pytest.raises((pika.exceptions.AMQPConnectionError, ssl.SSLError)):
        echo(port, authority)


def test_a_handshake_that_never_starts_is_dropped(start):
    port = start("--handshake-timeout", 50)
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as idle:
        assert idle.recv(1) == b""


def test_idle_handshakes_give_way_to_a_real_client(start, authority):
    port = start("--max-connections", 4, "--handshake-timeout", 600_000)
    with ExitStack() as stack:
        address = ("127.0.0.1", port)
        idle = [stack.enter_context(socket.create_connection(address, TIMEOUT)) for _ in range(40)]
        assert [each.recv(1) for each in idle[:20]] == [b""] * 20
        assert echo(port, authority)


@pytest.mark.parametrize(
    ("setting", "content", "problem"),
    [
        ("tls_cert", None, "No such file"),
        ("tls_key", None, "No such file"),
        ("tls_cert", b"junk", "no certificate"),
        ("tls_key", b"junk", "no private key"),
        ("tls_ca", b"", "no certificate"),
        ("tls_key", trustme.CA().private_key_pem.bytes(), "not the key of tls_cert"),
    ],
    ids=["no cert", "no key", "bad cert", "bad key", "bad ca", "other key"],
)
def test_a_bad_file_is_named(host, files, setting, content, problem):
    files[setting].unlink()
    if content is not None:
        files[setting].write_bytes(content)
    with pytest.raises(SettingsError, match=f"^cannot use {setting} .*{problem}"):
        host(**files, tls_port=0)


def test_an_encrypted_key_is_refused_without_a_prompt(host, files):
    key = serialization.load_pem_private_key(files["tls_key"].read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"phrase")
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    files["tls_key"].write_bytes(key.private_bytes(pem, pkcs8, locked))
    with pytest.raises(SettingsError, match="it is encrypted"):
        host(**files, tls_port=0)
