"""The `oauth_` settings, in Leveret's own forms and as RabbitMQ's keys."""

import subprocess
import sys
from pathlib import Path

import pytest

from leveret.broker.cli.configuration import gather
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import make_settings

BASE = """
auth_backends.1 = rabbit_auth_backend_oauth2
auth_oauth2.resource_server_id = rabbitmq
auth_oauth2.issuer = https://id.example/realm
"""
UI = "management.oauth_enabled = true\nmanagement.oauth_client_id = ui\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "rabbitmq.conf").write_text(BASE + text)
        return gather({}, {"LEVERET_RABBITMQ_DIR": str(tmp_path)}, None)

    return read


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("auth_oauth2.scope_prefix = ''", "scope_prefix", ""),
        ("auth_oauth2.verify_aud = false", "verify_aud", False),
        ("auth_oauth2.jwks_url = https://id.example/k", "jwks_uri", "https://id.example/k"),
        ("auth_oauth2.signing_keys.a\\.b = /k.pem", "signing_keys", {"a.b": Path("/k.pem")}),
        (
            "auth_oauth2.algorithms.1 = RS256\nauth_oauth2.algorithms.2 = ES256",
            "algorithms",
            "RS256,ES256",
        ),
        (
            "".join(f"auth_oauth2.preferred_username_claims.{n} = c{n}\n" for n in (10, 9)),
            "preferred_username_claims",
            "c9,c10",
        ),
        (
            """auth_oauth2.scope_aliases.ops = a b
            auth_oauth2.scope_aliases.1.alias = api://dev.all
            auth_oauth2.scope_aliases.1.scope = c""",
            "scope_aliases",
            {"ops": "a b", "api://dev.all": "c"},
        ),
        ("auth_oauth2.discovery_endpoint_params.appid = 7", "discovery_params", {"appid": "7"}),
        ("auth_oauth2.https.peer_verification = verify_none", "tls_verify", False),
        ("auth_oauth2.https.cacertfile = /ca.pem", "tls_ca", Path("/ca.pem")),
        (
            "auth_oauth2.https.depth = 5\nauth_oauth2.https.hostname_verification = wildcard",
            "tls_verify",
            True,
        ),
        ("management.oauth_client_id = ui", "ui_client_id", ""),
        (UI, "ui_passwords", False),
        (UI + "management.oauth_disable_basic_auth = false", "ui_passwords", True),
        (UI + "management.oauth_scopes = openid mq", "ui_scopes", "openid mq"),
        (
            UI + "management.oauth_authorization_endpoint_params.audience = mq",
            "ui_authorization_params",
            {"audience": "mq"},
        ),
    ],
)
def test_rabbitmqs_keys(read, text, name, value):
    assert getattr(read(text).oauth, name) == value


def test_rabbitmqs_resource_servers_and_providers(read):
    text = """
    auth_oauth2.scope_prefix = mq.
    auth_oauth2.https.cacertfile = /ca.pem
    auth_oauth2.oauth_providers.dev.issuer = https://dev.example
    auth_oauth2.oauth_providers.dev.algorithms.1 = ES256
    auth_oauth2.resource_servers.1.id = api://dev
    auth_oauth2.resource_servers.1.oauth_provider_id = dev
    auth_oauth2.resource_servers.test.scope_prefix = t.
    management.oauth_resource_servers.a.id = api://dev
    management.oauth_resource_servers.a.label = Developers
    management.oauth_resource_servers.a.oauth_client_id = dev-ui
    management.oauth_resource_servers.rabbitmq.disabled = true
    """
    found = {
        name: (
            own.issuer,
            own.tls_ca,
            own.algorithms,
            own.scope_prefix,
            own.ui_client_id,
            own.ui_label,
        )
        for name, own in read(UI + text).oauth.resources().items()
    }
    assert found == {
        "rabbitmq": ("https://id.example/realm", Path("/ca.pem"), "", "mq.", "", ""),
        "api://dev": ("https://dev.example", None, "ES256", "mq.", "dev-ui", "Developers"),
        "test": ("https://id.example/realm", Path("/ca.pem"), "", "t.", "ui", ""),
    }
    chosen = read(f"{UI}{text}auth_oauth2.default_oauth_provider = dev").oauth.resources()["test"]
    assert (chosen.issuer, chosen.tls_ca) == ("https://dev.example", None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("auth_oauth2.verify_audience = true", "not support auth_oauth2.verify_audience in"),
        ("auth_oauth2.https.crl_check = true", "not support auth_oauth2.https.crl_check"),
        ("auth_oauth2.scope_pattern_syntax = regex", "not support auth_oauth2.scope_pattern"),
        ("auth_oauth2.oauth_providers.a.proxy = b", "not support auth_oauth2.oauth_providers.a"),
        ("auth_oauth2.verify_aud = no", "invalid value for auth_oauth2.verify_aud"),
        ("auth_oauth2.scope_aliases.1.alias = a", "needs both .alias and .scope"),
        ("auth_oauth2.default_oauth_provider = a", "names no provider"),
        ("auth_oauth2.jwks_uri = http://id.example", "oauth_jwks_uri .* https"),
        (UI + "management.oauth_initiated_logon_type = idp_initiated", "only by sp_initiated"),
        (UI + "management.oauth_response_type = token", "only by code"),
        (UI + "management.oauth_resource_servers.a.label = A", "that auth_oauth2 lacks"),
        ("auth_backends.1 = internal\nmanagement.disable_basic_auth = true", "needs oauth in"),
    ],
)
def test_keys_that_stop_the_start(read, text, reason):
    with pytest.raises(SettingsError, match=reason):
        read(text).oauth.resources()


def test_tables_in_a_file_have_paths_that_are_relative_to_it(tmp_path):
    (tmp_path / "leveret.toml").write_text("""
        auth_backends = "oauth"
        oauth_resource_server_id = "a"
        oauth_signing_keys = { one = "one.pem" }
        [oauth_resource_servers.b]
        signing_keys = { two = "two.pem" }
        tls_ca = "ca.pem"
    """)
    a, b = gather({}, {}, tmp_path / "leveret.toml").oauth.resources().values()
    assert a.signing_keys == {"one": tmp_path / "one.pem"}
    assert (b.signing_keys, b.tls_ca) == ({"two": tmp_path / "two.pem"}, tmp_path / "ca.pem")


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "needs oauth_resource_server_id"),
        ({"oauth_resource_server_id": "a"}, "'a' needs oauth_issuer, oauth_jwks_uri or"),
        ({"oauth_resource_servers": '{"a": {"isuer": "x"}}'}, "unknown field `isuer`, for 'a'"),
        (
            {"oauth_resource_servers": '{"a": {"ui_client_id": "x", "jwks_uri": "x"}}'},
            "needs oauth_issuer",
        ),
        ({"oauth_scope_aliases": "ops=a"}, "invalid value for oauth_scope_aliases: JSON is"),
        ({"oauth_signing_keys": '{"a": 1}'}, "Expected a path"),
    ],
)
def test_settings_that_stop_the_start(given, reason):
    with pytest.raises(SettingsError, match=reason):
        make_settings({"auth_backends": "oauth"} | given).oauth.resources()


def test_a_missing_library_is_named_and_is_needed_for_nothing_else():
    program = """if True:
        import sys, urllib.request
        sys.modules["jwt"] = sys.modules["cryptography"] = None
        from leveret.broker import Broker
        with Broker(management=True) as broker:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            print(opener.open(broker.management_url + "/api/auth").read().decode())
        with Broker(auth_backends="oauth"):
            pass
    """
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert ended.stdout == '{"oauth_enabled":false}\n'
    assert "leveret[oauth]" in ended.stderr.splitlines()[-1]


def test_settings_that_no_backend_uses_are_remarked_on(host, caplog):
    host(oauth_resource_server_id="a")
    assert "the oauth settings need oauth in auth_backends" in caplog.text
