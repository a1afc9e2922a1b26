"""Logging in by a subject alternative name, with RabbitMQ's keys and with its meaning."""

import json
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pika
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from leveret.broker.cli.configuration import gather
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import make_settings
from support.amqp_client import eventually
from support.certificates import Mount, pair
from support.ports import free_ports, is_listening
from support.rabbitmq import RabbitMQ

AUTHORITY = trustme.CA()
PRINCIPAL = x509.ObjectIdentifier("1.3.6.1.4.1.311.20.2.3")
NAMES = [
    x509.DNSName("a.test"),
    x509.RFC822Name("ann@a.test"),
    x509.OtherName(PRINCIPAL, b"\x0c\x08ann@corp"),
    x509.DNSName("b.test"),
    x509.UniformResourceIdentifier("spiffe://a.test/shop"),
    x509.IPAddress(ip_address("192.0.2.1")),
    x509.IPAddress(ip_address("2001:db8::1")),
    x509.OtherName(PRINCIPAL, b"\x02\x01\x07"),
]
CHOICES = [
    ("dns", 0, "a.test"),
    ("dns", 1, "b.test"),
    ("dns", 2, None),
    ("email", 0, "ann@a.test"),
    ("uri", 0, "spiffe://a.test/shop"),
    ("other_name", 0, "ann@corp"),
    ("other_name", 1, None),
    ("ip", 0, "192.0.2.1"),
    ("ip", 1, "2001:db8::1"),
]
USERS = [user for *_, user in CHOICES if user]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    key = serialization.load_pem_private_key(pair(AUTHORITY)["key"], None)
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string("CN=app"))
        .issuer_name(x509.load_pem_x509_certificate(AUTHORITY.cert_pem.bytes()).subject)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(NAMES), critical=False)
        .sign(
            serialization.load_pem_private_key(AUTHORITY.private_key_pem.bytes(), None),
            hashes.SHA256(),
        )
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    client = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    rights = {"vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    definitions = {
        "users": [{"name": user, "password_hash": "", "tags": []} for user in USERS],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": user, **rights} for user in USERS],
    }
    contents = {"client": client + certificate.public_bytes(pem), "ca": AUTHORITY.cert_pem.bytes()}
    contents["users.json"] = json.dumps(definitions).encode()
    return Mount(tmp_path_factory.mktemp("tls"), **pair(AUTHORITY), **contents).paths


def configuration(files, kind, index):
    return f"""
        ssl_options.certfile = {files["cert"]}
        ssl_options.keyfile = {files["key"]}
        ssl_options.cacertfile = {files["ca"]}
        ssl_options.verify = verify_peer
        auth_mechanisms.1 = EXTERNAL
        load_definitions = {files["users.json"]}
        ssl_cert_login_from = subject_alternative_name
        ssl_cert_login_san_type = {kind}
        ssl_cert_login_san_index = {index}
    """.replace("        ", "")


def who_logs_in(port, files):
    """A broker takes a message only with its publisher's own `user_id`."""
    context = ssl.create_default_context(cafile=files["ca"])
    context.load_cert_chain(files["client"])
    login = {"credentials": pika.credentials.ExternalCredentials()}
    tls = pika.SSLOptions(context)
    try:
        connection = pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", port, ssl_options=tls, **login)
        )
    except pika.exceptions.AMQPConnectionError:
        return None
    with connection:
        channel = connection.channel()
        channel.confirm_delivery()
        with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
            channel.basic_publish("", "", b"", pika.BasicProperties(user_id="nobody"))
    return refusal.value.reply_text.split("'")[-2]


@pytest.mark.parametrize(("kind", "index", "user"), CHOICES)
def test_the_chosen_name_logs_in(host, files, tmp_path, kind, index, user):
    (tmp_path / "rabbitmq.conf").write_text(configuration(files, kind, index))
    read = gather({}, {"LEVERET_RABBITMQ_DIR": str(tmp_path)}, None)
    names = "tls_cert", "tls_key", "tls_ca", "tls_login_from", "tls_login_index", "definitions"
    server = host(**{name: getattr(read, name) for name in names}, tls_port=0).server
    assert who_logs_in(server.settings.tls_port, files) == user


def test_an_index_of_no_alternative_name_is_refused():
    with pytest.raises(SettingsError, match="tls_login_index needs"):
        make_settings({"tls_login_index": 1})


@pytest.mark.rabbitmq
def test_rabbitmq_chooses_the_same_names_but_for_addresses(files, tmp_path):
    port = free_ports()
    conf = f"listeners.ssl.1 = 127.0.0.1:{port}\n{configuration(files, 'dns', 1)}"
    with RabbitMQ(tmp_path, ["rabbitmq_auth_mechanism_ssl"], conf) as rabbitmq:
        rabbitmq.start()
        eventually(lambda: is_listening(port), "its TLS port")
        assert who_logs_in(port, files) == "b.test"
        for kind, index, user in [("dns", 2, None), ("other_name", 0, "ann@corp"), ("ip", 0, None)]:
            changes = f"{{ssl_cert_login_san_type, {kind}}}, {{ssl_cert_login_san_index, {index}}}"
            rabbitmq.ctl("eval", f"application:set_env([{{rabbit, [{changes}]}}]).")
            assert who_logs_in(port, files) == user
