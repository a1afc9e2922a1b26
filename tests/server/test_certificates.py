"""Certificates are renewed under a running broker, and bad files change nothing."""

import os
import re
import socket
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import pika
import pytest
import trustme

from leveret.broker.server.certificates import RenewingContext
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.tls import TlsFiles, client_context
from support.amqp_client import TIMEOUT, eventually
from support.certificates import ONLY_ON_HANGUP, Mount, hang_up, pair, shown_on, tls_ports
from support.embedded import Embedded
from support.management import Management

AUTHORITY = trustme.CA()
NOW = datetime.now(UTC).replace(microsecond=0)
DAY = timedelta(days=1)


@pytest.fixture
def mount(tmp_path):
    return Mount(tmp_path, **pair(AUTHORITY), ca=AUTHORITY.cert_pem.bytes())


@pytest.fixture
def context(mount):
    return RenewingContext(TlsFiles("tls_", **mount.paths), client_context)


def trusting():
    context = ssl.create_default_context()
    AUTHORITY.configure_trust(context)
    return context


def ends(context):
    """Of the chain that is in use."""
    return [validity.end for validity in context.in_use()[0].validities]


def test_a_hangup_renews_every_port_and_drops_nobody(make_daemon, mount):
    options = *mount.flags("tls_"), "--tls-port=0", "--metrics-tls-port=0", ONLY_ON_HANGUP
    daemon = make_daemon(*options, "--bind=127.0.0.1", management=True).start()
    amqps, https, _ = ports = tls_ports(daemon)
    address = pika.ConnectionParameters("127.0.0.1", amqps, ssl_options=pika.SSLOptions(trusting()))
    browser = HTTPSConnection("127.0.0.1", https, timeout=TIMEOUT, context=trusting())
    with pika.BlockingConnection(address) as connection, closing(browser):
        browser.connect()
        mount.update(**(renewed := pair(AUTHORITY)))
        assert renewed["cert"] not in map(shown_on, ports)
        hang_up(daemon)
        assert [shown_on(port) for port in ports] == [renewed["cert"]] * 3

        mount.update(key=pair(AUTHORITY)["key"])
        hang_up(daemon)
        hang_up(daemon)
        assert [shown_on(port) for port in ports] == [renewed["cert"]] * 3
        assert connection.channel().is_open
        browser.request("GET", "/")
        assert browser.getresponse().status == 200
    assert daemon.log.count("it is not the key of tls_cert") == 1
    assert daemon.log.count("renewed tls_cert") == 1


def test_a_swap_is_noticed_and_the_metrics_and_the_check_follow_what_is_in_use(mount):
    settings = mount.settings("management_tls_") | {"management_plain": True}
    with Embedded(**settings, management=True, tls_refresh_interval=10) as broker:
        api = Management(broker.management_port)
        [port] = [e["port"] for e in api.get("overview")["listeners"] if e["protocol"] == "https"]

        def metric(name):
            labels = f'setting="management_tls_cert",file="{mount.paths["cert"]}"'
            pattern = re.escape(f"rabbitmq_certificate_{name}{{{labels}}} ") + r"(\d+)"
            return int(re.search(pattern, api.get("/metrics"))[1])

        def state():
            check = api.request("GET", "health/checks/certificate-expiration/1/weeks")
            return shown_on(port), metric("expiry_timestamp_seconds"), check.status

        brief, lasting = (pair(AUTHORITY, not_after=NOW + days * DAY) for days in (3, 30))
        mount.update(**brief)
        eventually(lambda: shown_on(port) == brief["cert"], "the new certificate")
        assert state() == (brief["cert"], (NOW + 3 * DAY).timestamp(), 503)

        mount.update(cert=lasting["cert"])
        eventually(lambda: metric("renewal_failing"), "the mismatch to be seen")
        assert state() == (brief["cert"], (NOW + 3 * DAY).timestamp(), 503)

        mount.update(key=lasting["key"])
        eventually(lambda: not metric("renewal_failing"), "the key to be taken")
        assert state() == (lasting["cert"], (NOW + 30 * DAY).timestamp(), 200)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_removed_authority_vouches_for_nobody_even_by_an_old_session(host, mount, version):
    removed = trustme.CA()
    mount.update(ca=AUTHORITY.cert_pem.bytes() + removed.cert_pem.bytes())
    settings = {"tls_port": 0, "tls_require_cert": True, "tls_refresh_interval": 10}
    address = "127.0.0.1", host(**mount.settings("tls_"), **settings).server.settings.tls_port
    client = trusting()
    client.maximum_version = version
    removed.issue_cert("app.test").configure_cert(client)

    def visit(session=None):
        """Its session and whether that was resumed, or None if it is turned away."""
        with (
            socket.create_connection(address, TIMEOUT) as plain,
            suppress(ssl.SSLError, ConnectionError),
            client.wrap_socket(plain, server_hostname=address[0], session=session) as stream,
        ):
            stream.sendall(b"AMQP\0\0\x09\x01")
            return (stream.session, stream.session_reused) if stream.recv(1) else None

    session, _ = visit()
    assert visit(session)[1], "sessions are resumed"
    mount.update(ca=AUTHORITY.cert_pem.bytes())
    eventually(lambda: visit() is None, "the authority to go")
    assert visit(session) is None


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda m: m.update(cert=b""), "tls_cert .*no certificate"),
        (lambda m: m.update(ca=b""), "tls_ca .*no certificate"),
        (lambda m: m.update(key=b"junk"), "tls_key .*no private key"),
        (lambda m: m.update(key=pair(AUTHORITY)["key"]), "not the key of tls_cert"),
        (lambda m: m.update(**pair(AUTHORITY, b"phrase")), "encrypted; set tls_key_password"),
        (lambda m: m.update(**pair(AUTHORITY, not_after=NOW - DAY)), "has expired"),
        (lambda m: m.update(**pair(AUTHORITY, not_before=NOW + DAY)), "not valid yet"),
        (lambda m: m.paths["ca"].resolve().unlink(), "tls_ca .*No such file"),
        (lambda m: (m.paths["key"].unlink(), os.mkfifo(m.paths["key"])), "it is not a file"),
        (lambda m: os.truncate(m.paths["ca"], 1 << 30), "larger than 8 MiB"),
    ],
)
async def test_a_bad_file_is_logged_once_and_not_used(mount, context, caplog, spoil, problem):
    before = ends(context)
    spoil(mount)
    for _ in range(5):
        await context.renew_if_settled()
    [line] = caplog.messages
    assert re.search(f"^keeping the certificates that are in use: .*{problem}", line)
    assert ends(context) == before
    assert all(each.is_outdated for each in context.in_use())


async def test_a_chain_is_not_taken_while_it_is_being_written(tmp_path):
    whole = pair(AUTHORITY.create_child_ca(), not_after=NOW + DAY)
    mount = Mount(tmp_path, **pair(AUTHORITY))
    context = RenewingContext(TlsFiles("tls_", **mount.paths), client_context)
    before, chain = ends(context), whole["cert"]
    between = chain.index(b"-----BEGIN", 1)
    mount.update(key=whole["key"])

    mount.paths["cert"].write_bytes(chain[:between])  # Only time can tell that this is not all.
    await context.renew_if_settled()
    for size in (*range(0, between - 1, 50), *range(between + 1, between + 40), len(chain) - 3):
        mount.paths["cert"].write_bytes(chain[:size])
        await context.renew()
        assert ends(context) == before, size

    mount.paths["cert"].write_bytes(chain)
    await context.renew_if_settled()
    assert ends(context) == before
    await context.renew_if_settled()
    assert (len(ends(context)), ends(context)[0]) == (2, NOW + DAY)


async def test_files_that_were_saved_on_windows_are_taken(mount, context):
    files = pair(AUTHORITY, not_after=NOW + DAY) | {"ca": AUTHORITY.cert_pem.bytes()}
    for name, pem in files.items():
        mount.paths[name].write_text(pem.decode().rstrip(), "utf-8-sig", newline="\r\n")
    await context.renew()
    assert ends(context) == [NOW + DAY]


def test_files_that_change_as_they_are_loaded_are_not_trusted_to_be_what_was_read(mount):
    def swapping(files):
        mount.update(**pair(AUTHORITY))
        return client_context(files)

    with pytest.raises(SettingsError, match="changed while it was being read"):
        RenewingContext(TlsFiles("tls_", **mount.paths), swapping)


def test_a_keys_password_is_renewed_with_it(host, tmp_path):
    mount = Mount(tmp_path, **pair(AUTHORITY, b"first"), key_password_file=b"first\n")
    server = host(**mount.settings("tls_"), tls_port=0, tls_refresh_interval=10).server
    mount.update(**(renewed := pair(AUTHORITY, b"second")), key_password_file=b"second\n")
    eventually(lambda: shown_on(server.settings.tls_port) == renewed["cert"], "the new certificate")
