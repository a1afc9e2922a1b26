"""The UI over TLS, and behind a proxy that serves it under a path prefix. It needs HAProxy."""

import subprocess

import pytest
import trustme
from playwright.sync_api import expect

from support.amqp_client import eventually
from support.management import Management
from support.ports import free_ports, is_listening
from support.web_ui import AWKWARD, WebUI

pytestmark = pytest.mark.browser

PROXY = """
defaults
    mode http
    timeout connect 1s
    timeout client 30s
    timeout server 30s
    retries 0
listen ui
    bind 127.0.0.1:{port} ssl crt {certificate}
    option forwardfor
    compression algo gzip
    http-request deny unless {{ path_beg /ops/mq/ }}
    http-request replace-path /ops/mq(/.*) \\1
    server broker 127.0.0.1:{broker}
"""


@pytest.fixture
def certificate(tmp_path):
    issued = trustme.CA().issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    return tmp_path / "server.pem"


@pytest.fixture
def page(browser):
    """The browser does not know the test's certificate authority."""
    with browser.new_context(ignore_https_errors=True) as context:
        yield context.new_page()


def declare_and_publish(ui):
    ui.link("Queues").click()
    ui.click("New queue")
    ui.submit("Create", {"Name": AWKWARD})
    ui.link(AWKWARD).click()
    ui.click("Publish")
    ui.submit("Publish", {"Body": "sealed"})
    expect(ui.card("Messages")).to_contain_text("sealed")


def test_the_ui_works_over_tls(page, make_daemon, certificate):
    daemon = make_daemon("--tls-cert", certificate, "--tls-port", 0, management=True).start()
    ui = WebUI(page, daemon, origin=f"https://127.0.0.1:{daemon.management_tls_port}")
    declare_and_publish(ui.log_in())
    assert ui.faults == []


def test_the_ui_works_behind_a_proxy_that_strips_a_prefix(page, make_daemon, certificate, tmp_path):
    daemon, port = make_daemon(management=True).start(), free_ports()
    Management(daemon.management_port).add_user("ops", "administrator", "%2F")
    config = tmp_path / "haproxy.cfg"
    config.write_text(
        PROXY.format(port=port, certificate=certificate, broker=daemon.management_port)
    )
    with subprocess.Popen(["haproxy", "-f", config]) as proxy:
        try:
            eventually(lambda: is_listening(port), "HAProxy")
            ui = WebUI(page, daemon, "/ops/mq", f"https://127.0.0.1:{port}").log_in("ops", "ops")
            declare_and_publish(ui)

            ui.tolerate("50")  # The proxy answers for a broker that is gone.
            daemon.stop()
            expect(page.get_by_role("alert")).to_contain_text("The broker does not answer")
            expect(ui.tile("Ready")).to_have_text("1")
            daemon.start()
            expect(page.get_by_role("alert")).to_have_count(0)
            assert ui.faults == []
        finally:
            proxy.kill()
