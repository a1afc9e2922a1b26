"""The commands, with an OAuth 2 token in place of a password."""

import pytest

from support.embedded import Embedded
from support.oauth import Issuer

MONITORING = "rabbitmq.tag:monitoring"


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture
def embedded(issuer):
    settings = {"oauth_resource_server_id": "rabbitmq", "oauth_issuer": issuer.url}
    with Embedded(management=True, auth_backends="internal,oauth", **settings) as running:
        yield running


@pytest.mark.usefixtures("embedded")
def test_a_token_comes_from_a_flag_a_file_or_a_variable(leveret, issuer, tmp_path, monkeypatch):
    token = issuer.sign(scope=MONITORING)
    (tmp_path / "token").write_bytes(f"\ufeff{token}\r\n".encode())
    for option in (["--token", token], ["--token-file", tmp_path / "token"]):
        assert leveret.json("queues", *option) == []
        assert "'alice' needs the tag 'administrator'" in leveret.refusal("users", *option)
    monkeypatch.setenv("LEVERET_TOKEN", token)
    assert "refused the token" in leveret.refusal("users")
    assert leveret.json("users", "--user", "guest")


@pytest.mark.usefixtures("embedded")
def test_a_bad_token_is_explained_and_never_shown(leveret, issuer):
    expired = issuer.sign(scope=MONITORING, exp=1)
    refusal = leveret.refusal("queues", "--token", expired)
    assert "check its expiry" in refusal
    assert expired not in refusal
    assert "one line of ASCII" in leveret.refusal("queues", "--token", "a\nb")
    assert "takes the place" in leveret.refusal("queues", "--token", expired, "--user", "guest")
