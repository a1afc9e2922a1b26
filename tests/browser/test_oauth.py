"""Logging in to the web UI at a real OpenID Connect provider, the npm package oidc-provider."""

import json
import re
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import jwt
import pytest
from playwright.sync_api import expect

import support
from support.amqp_client import unique
from support.management import Management
from support.oauth import ADMINISTRATOR, private_key

pytestmark = pytest.mark.browser

PACKAGES = Path.home() / ".cache/oidc-provider-8"
SCRIPT = Path(support.__file__).with_name("oidc-provider.mjs")
SSO = "Log in with single sign-on"


@pytest.fixture(scope="module")
def issuer():
    assert PACKAGES.exists(), "the provider is not installed: run `make test-browser`"
    jwk = jwt.algorithms.RSAAlgorithm.to_jwk(private_key("one"), as_dict=True)
    key = json.dumps(jwk | {"key_ops": ["sign", "verify"]})
    with subprocess.Popen(["node", SCRIPT, PACKAGES, key], stdout=subprocess.PIPE) as node:
        try:
            yield next(line for line in node.stdout if line.startswith(b"http")).decode().strip()
        finally:
            node.kill()


def ask(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as answer:
        return answer.read()


@pytest.fixture
def make_sso(make_ui, issuer):
    """The login form of a broker that is the provider's client. `events()` is what that did."""

    def make(*options, prefix="", resource="urn:mq", **client):
        name = unique("ui")
        settings = {
            "auth-backends": "internal,oauth",
            "oauth-resource-server-id": "rabbitmq",
            "oauth-issuer": issuer,
            "oauth-additional-scopes-key": "roles",
            "oauth-scope-aliases": json.dumps({"ops": ADMINISTRATOR}),
            "oauth-ui-client-id": name,
            "oauth-ui-scopes": "openid mq",
            "oauth-ui-authorization-params": json.dumps({"resource": resource} if resource else {}),
        }
        flags = [f"--{flag}={value}" for flag, value in settings.items()]
        ui = make_ui(*flags, *options, prefix=prefix, provider=issuer)
        usual = {
            "client_id": name,
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code", "refresh_token"],
            "redirect_uris": [f"{ui.url}js/oidc-oauth/login-callback.html"],
            "post_logout_redirect_uris": [ui.url],
        }
        ask(f"{issuer}/reg", usual | client)
        ui.events = lambda: [e for c, e in json.loads(ask(f"{issuer}/test/events")) if c == name]
        return ui

    return make


def sign_in(ui, account="admin", button=SSO):
    ui.click(button)
    ui.page.locator("[name=account]").fill(account)
    ui.click("Sign in")


def token(ui):
    return ui.page.evaluate("sessionStorage.authorization")


def test_a_login_under_a_prefix_leads_back_to_its_page_and_a_logout_ends_all(make_sso):
    ui = make_sso(prefix="/mq")
    ui.open("queues")
    sign_in(ui, "admin <i>")
    expect(ui.page.locator(".who")).to_have_text("admin <i>")
    assert ui.page.url == f"{ui.url}#/queues"
    ui.click("New queue")
    ui.submit("Create", {"Name": "orders"})
    assert Management(ui.daemon.management_port).get("/mq/api/queues/%2F/orders")
    ui.page.reload()
    expect(ui.page.locator(".who")).to_be_visible()

    assert token(ui).rpartition(".")[2] not in ui.daemon.log
    ui.click("Log out")
    ui.button("Sign out").wait_for()
    assert ui.events() == ["authorization_code", "revoked"]
    ui.click("Sign out")
    ui.button(SSO).wait_for()
    assert (ui.page.url, ui.page.evaluate("sessionStorage.length")) == (ui.url, 0)
    ui.click(SSO)
    expect(ui.button("Sign in")).to_be_visible()


def test_a_token_is_renewed_while_the_page_is_open_and_after_a_sleep(make_sso):
    secret = "a secret: 100%"
    client = {"client_secret": secret, "token_endpoint_auth_method": "client_secret_post"}
    ui = make_sso("--oauth-ui-client-secret", secret, **client)
    ui.page.clock.install()
    ui.page.reload()
    sign_in(ui)
    ui.page.get_by_role("navigation").wait_for()
    for minutes in (40, 120):
        before = token(ui)
        ui.page.clock.fast_forward(minutes * 60_000)
        while token(ui) == before:
            ui.page.wait_for_event("response")
    ui.open("users")
    expect(ui.row("guest")).to_be_visible()
    assert ui.events() == ["authorization_code", "refresh_token", "refresh_token"]


def test_a_login_that_cannot_be_renewed_ends_with_its_token(make_sso):
    ui = make_sso(grant_types=["authorization_code"])
    ui.tolerate("401")
    sign_in(ui)
    ui.page.get_by_role("navigation").wait_for()
    claims = jwt.decode(token(ui).split()[1], options={"verify_signature": False})
    expired = jwt.encode(claims | {"exp": 1}, private_key("one"), "RS256")
    ui.page.evaluate("token => sessionStorage.authorization = `Bearer ${token}`", expired)
    expect(ui.page.get_by_role("alert").first).to_have_text("Your login has expired.")


def test_each_failure_says_why_and_leaves_a_way_on(make_sso):
    ui = make_sso()
    ui.tolerate("40")
    alert = ui.page.get_by_role("alert").first
    ui.click(SSO)
    ui.click("Cancel")
    expect(alert).to_have_text("The provider refused the login: <b>you</b> cancelled")

    for field, reason in [
        ("state", "did not begin in this tab"),
        ("nonce", "the ID token is from another login"),
        ("verifier", "the provider said 'grant request is invalid'"),
    ]:
        spoil = """field => addEventListener("beforeunload", () => {
            const attempt = JSON.parse(sessionStorage.attempt);
            sessionStorage.attempt = JSON.stringify({ ...attempt, [field]: "x".repeat(43) });
        })"""
        ui.page.context.clear_cookies()
        ui.page.evaluate(spoil, field)
        sign_in(ui)
        expect(alert).to_contain_text(reason)
        assert token(ui) is None
        assert "code" not in ui.page.url

    ui.page.context.clear_cookies()
    sign_in(ui, "visitor")
    expect(alert).to_contain_text("'visitor' needs the tag 'management'")
    ui.click("Use another account")
    ui.click("Sign out")
    ui.log_in()
    expect(ui.page.locator(".who")).to_have_text("guest")


def test_an_opaque_token_is_explained(make_sso):
    ui = make_sso(resource=None)
    ui.tolerate("403")
    sign_in(ui)
    expect(ui.page.get_by_role("alert").first).to_contain_text("the access token is not a JWT")


def test_each_resource_server_has_a_button_and_passwords_can_be_turned_off(make_sso):
    servers = {"rabbitmq": {"ui_label": "<Staff>"}, "dev": {}, "apps": {"ui_client_id": ""}}
    ui = make_sso("--no-management-basic-auth", "--oauth-resource-servers", json.dumps(servers))
    expect(ui.page.get_by_role("button")).to_have_text(["Log in with <Staff>", "Log in with dev"])
    expect(ui.page.get_by_label(re.compile("Password"))).to_have_count(0)
    sign_in(ui, button="Log in with <Staff>")
    expect(ui.page.locator(".who")).to_have_text("admin")
