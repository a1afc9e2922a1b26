"""Finding a broker and logging in, and what is said when that fails."""

import socket
import subprocess
import sys

import pytest
import trustme


def test_no_broker_gets_a_helpful_line_without_the_password(shell):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    line = shell.refusal("status", "--url", f"http://me:secret@127.0.0.1:{port}")
    assert f"no broker answers at http://127.0.0.1:{port} " in line
    assert "leveret serve" in line
    assert "secret" not in line


@pytest.mark.parametrize(
    "url",
    ["amqp://me:secret@localhost", "localhost:1", "http://me:secret@localhost:x", "http://a b"],
)
def test_a_bad_url_is_refused_and_not_repeated(shell, url):
    line = shell.refusal("status", "--url", url)
    assert "like http://localhost:15672" in line
    assert "secret" not in line


def test_the_amqp_port_is_not_taken_for_the_api(shell, daemon):
    assert "check the port" in shell.refusal("status", "--url", f"http://127.0.0.1:{daemon.port}")


def test_logins_come_from_flags_variables_or_the_url(leveret, daemon, monkeypatch):
    assert "set LEVERET_PASSWORD" in leveret.refusal("queues", "--user", "app")
    monkeypatch.setenv("LEVERET_PASSWORD", "secret")
    line = leveret.refusal("queues")
    assert "refused user 'guest'" in line
    assert "secret" not in line
    leveret("queues", "--password", "guest", "add", "q")
    monkeypatch.delenv("LEVERET_PASSWORD")
    url = f"http://nobody:x@127.0.0.1:{daemon.management_port}/"
    assert "refused user 'nobody'" in leveret.refusal("queues", "--url", url)


def test_the_password_can_come_from_a_file(leveret, monkeypatch, tmp_path):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    right.write_bytes(b"guest\r\n")
    wrong.write_text("other")
    monkeypatch.setenv("LEVERET_PASSWORD_FILE", str(wrong))
    assert "refused user 'guest'" in leveret.refusal("queues")
    leveret("queues", "--password", "guest")
    monkeypatch.setenv("LEVERET_PASSWORD", "other")
    assert "not both" in leveret.refusal("queues")
    leveret("queues", "--password-file", right, "add", "q")
    assert "No such file" in leveret.refusal("queues", "--password-file", tmp_path / "absent")


def test_tls_is_verified(shell, make_daemon, tmp_path):
    authority, certificate, trusted = trustme.CA(), tmp_path / "cert.pem", tmp_path / "ca.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.cert_pem.write_to_path(trusted)
    daemon = make_daemon("--tls-cert", certificate, "--tls-port", 0, management=True)
    port = daemon.start().management_tls_port
    url, misnamed = f"https://localhost:{port}", f"https://127.0.0.1:{port}"
    assert "--ca-file" in shell.refusal("status", "--url", url)
    assert "mismatch" in shell.refusal("status", "--url", misnamed, "--ca-file", trusted)
    assert "Leveret" in shell("status", "--url", url, "--ca-file", trusted)


def test_serve_ignores_the_variables_of_the_other_commands(make_daemon):
    names = ("URL", "USER", "PASSWORD", "PASSWORD_FILE", "VHOST", "CA_FILE")
    assert make_daemon(env={f"LEVERET_{name}": "x" for name in names}).start().is_running


def test_serve_loads_none_of_the_other_commands():
    program = (
        "import sys; from leveret.broker.cli.main import leveret;"
        "leveret.get_command(None, 'serve'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "leveret.broker.cli.serve" in loaded
    assert not {"leveret.broker.cli.api", "wcwidth"} & set(loaded)
