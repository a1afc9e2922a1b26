import json
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection

import pika
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from pika.credentials import ExternalCredentials, PlainCredentials

from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.x509 import distinguished_name
from support.amqp_client import TIMEOUT

GUEST = PlainCredentials("guest", "guest")
AES_13, CHACHA_13 = "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"
CHACHA_12 = "ECDHE-ECDSA-CHACHA20-POLY1305"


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
    [
        ("distinguished_name", r"CN=app,OU=Shop,O=Acme\, Inc"),
        ("common_name", "app"),
        ("san_dns", "app.test"),
    ],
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
    unknown = authority.issue_cert("other.test", "app.test", common_name="other", **names)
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
    name = distinguished_name(subject)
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


def test_an_encrypted_key_takes_its_password_and_never_prompts(host, files, authority):
    key = serialization.load_pem_private_key(files["tls_key"].read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"phrase")
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    files["tls_key"].write_bytes(key.private_bytes(pem, pkcs8, locked))
    with pytest.raises(SettingsError, match="it is encrypted; set tls_key_password"):
        host(**files, tls_port=0)
    with pytest.raises(SettingsError, match="that tls_key_password opens"):
        host(**files, tls_port=0, tls_key_password="wrong")
    server = host(**files, tls_port=0, tls_key_password="phrase").server
    assert echo(server.settings.tls_port, authority)


def agreed(port, authority, version):
    """The version and the suite with which the broker answers, or None if it does not."""
    context = ssl.create_default_context()
    authority.configure_trust(context)
    context.minimum_version = context.maximum_version = version
    with (
        socket.create_connection(("127.0.0.1", port), TIMEOUT) as plain,
        suppress(OSError),
        context.wrap_socket(plain, server_hostname="127.0.0.1") as stream,
    ):
        stream.sendall(b"AMQP\0\0\x09\x01")
        return (stream.version(), stream.cipher()[0]) if stream.recv(1) else None
    return None


@pytest.mark.parametrize(
    ("options", "by_12", "by_13"),
    [
        (["--tls-versions", "1.3"], None, AES_13),
        (["--tls-versions", "1.2"], "ECDHE-ECDSA-AES256-GCM-SHA384", None),
        (["--tls-ciphers", f"ECDH-ECDSA-AES256-SHA384,{CHACHA_12}"], CHACHA_12, None),
        (["--tls-ciphers", AES_13], None, AES_13),
        (["--tls-ciphers", f"{AES_13},{CHACHA_12}"], CHACHA_12, AES_13),
    ],
)
def test_only_the_chosen_versions_and_suites_are_agreed(start, authority, options, by_12, by_13):
    port = start(*options)
    assert agreed(port, authority, ssl.TLSVersion.TLSv1_2) == (by_12 and ("TLSv1.2", by_12))
    assert agreed(port, authority, ssl.TLSVersion.TLSv1_3) == (by_13 and ("TLSv1.3", by_13))


@pytest.mark.parametrize(("suite", "is_served"), [(AES_13, True), (CHACHA_13, False)])
def test_a_suite_of_tls_13_that_is_left_out_is_refused(start, suite, is_served):
    port = start("--tls-ciphers", f"{AES_13},TLS_AES_128_GCM_SHA256")
    client = ["openssl", "s_client", "-quiet", "-connect", f"127.0.0.1:{port}"]
    ran = subprocess.run(
        [*client, "-ciphersuites", suite],
        input=b"not AMQP",
        capture_output=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert ran.stdout.startswith(b"AMQP") == is_served


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tls_versions": "1.1"}, "one or both of 1.2, 1.3"),
        ({"tls_ciphers": "ALL,eNULL"}, "has no suite that works"),
        ({"tls_ciphers": CHACHA_12, "tls_versions": "1.3"}, "has no suite that works"),
        ({"tls_ciphers": CHACHA_13}, f"must have {AES_13}"),
        ({"management_tls_ciphers": AES_13}, "need management_tls_cert"),
    ],
)
def test_choices_that_cannot_be_met_are_refused(host, files, settings, problem):
    with pytest.raises(SettingsError, match=problem):
        host(**files, tls_port=0, **settings)


def test_http_can_have_tls_of_its_own(host, files, authority, tmp_path):
    other, pem = trustme.CA(), tmp_path / "http.pem"
    other.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    http = {"management": True, "management_tls_cert": pem, "management_tls_versions": "1.2"}
    ports = dict.fromkeys(("tls_port", "management_tls_port", "metrics_tls_port"), 0)
    server = host(**files, **http, **ports, tls_require_cert=True).server
    names = [each.listener.name for each in server.listeners]
    assert names == ["amqp", "amqp/ssl", "https", "https/prometheus"]
    assert echo(server.settings.tls_port, authority, certificate=authority.issue_cert("app.test"))
    context = ssl.create_default_context()
    other.configure_trust(context)
    for port, path in [("management_tls_port", "/"), ("metrics_tls_port", "/metrics")]:
        address = "127.0.0.1", getattr(server.settings, port)
        with closing(HTTPSConnection(*address, timeout=TIMEOUT, context=context)) as connection:
            connection.request("GET", path)
            assert connection.sock.version() == "TLSv1.2"
            assert connection.getresponse().status == 200
