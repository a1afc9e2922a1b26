"""The broker's half of the web UI's login, with a provider that can be made to misbehave."""

import base64
from contextlib import ExitStack
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.embedded import Embedded
from support.management import Management
from support.oauth import ADMINISTRATOR, DISCOVERY

TOKEN = "/realm/token"
HOME = "https://mq.example/ops/"
ASKED = {"resource": "rabbitmq", "home": HOME, "code": "c", "verifier": "v", "nonce": "n"}


@pytest.fixture
def make_api(issuer):
    usual = {
        "auth_backends": "internal,oauth",
        "oauth_resource_server_id": "rabbitmq",
        "oauth_issuer": issuer.url,
        "oauth_ui_client_id": "ui",
    }
    give_tokens(issuer)
    with ExitStack() as brokers:

        def make(**settings):
            broker = brokers.enter_context(Embedded(management=True, **usual | settings))
            return Management(broker.management_port, login=None)

        yield make


def give_tokens(issuer, **identity):
    id_token = issuer.sign({"aud": "ui", "nonce": "n"} | identity)
    issuer.pages[TOKEN] = {"access_token": issuer.sign(), "id_token": id_token}


def take(api, step, headers=(), **changes):
    return api.request("POST", f"auth/oauth/{step}", ASKED | changes, headers)


def test_each_attempt_has_its_own_secrets_which_no_setting_replaces(make_api):
    api = make_api(oauth_ui_authorization_params={"audience": "a&b", "state": "fixed"})
    first, second = take(api, "begin").body, take(api, "begin").body
    query = dict(parse_qsl(urlsplit(first["url"]).query))
    assert (query["audience"], query["state"]) == ("a&b", first["state"])
    assert query["redirect_uri"] == f"{HOME}js/oidc-oauth/login-callback.html"
    assert first["verifier"] not in first["url"]
    assert not set(first.values()) & set(second.values())


def test_the_clients_secret_goes_to_the_provider_alone(make_api, issuer):
    api = make_api(oauth_ui_client_secret="s3cr:t", oauth_ui_token_params={"audience": "mq"})
    answers = [api.get("auth"), take(api, "begin").body, take(api, "finish").body]
    assert "s3cr" not in str(answers)
    assert 3_500_000 < answers[-1]["lifetime_ms"] <= 3_600_000
    _, form, headers = next(each for each in issuer.requests if each[0] == TOKEN)
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'ui:s3cr%3At').decode()}"
    assert (form["audience"], form["code_verifier"], headers["Origin"]) == ("mq", "v", None)


def test_a_client_without_a_secret_names_its_origin(make_api, issuer):
    assert take(make_api(), "finish").status == 200
    assert [h["Origin"] for path, _, h in issuer.requests if path == TOKEN] == [
        "https://mq.example"
    ]


def test_an_answer_that_is_not_for_this_login_is_refused(make_api, issuer):
    api = make_api()
    assert "another issuer" in take(api, "finish", issuer="https://other.example").body["reason"]
    assert issuer.count(TOKEN) == 0
    for identity, reason in [
        ({"iss": "https://other.example"}, "from another issuer"),
        ({"aud": "other"}, "for another client"),
        ({"nonce": None}, "from another login"),
    ]:
        give_tokens(issuer, **identity)
        assert reason in take(api, "finish").body["reason"]
    del issuer.pages[TOKEN]["id_token"]
    assert "no ID token" in take(api, "finish").body["reason"]
    issuer.pages[TOKEN]["access_token"] = issuer.sign(aud="other")
    assert "fits no resource server" in take(api, "renew").body["reason"]


def test_a_refusal_is_told_from_an_outage(make_api, issuer, caplog):
    api = make_api()
    for page, status in [((400, {"error": "invalid_grant"}), 403), (500, 502), (b"<html>", 502)]:
        issuer.pages[TOKEN] = page
        assert take(api, "renew").status == status
    assert f"{issuer.url}/token answered with the status 500" in caplog.text


def test_a_provider_cannot_send_the_browser_to_a_script(make_api, issuer):
    issuer.pages[DISCOVERY] |= dict.fromkeys(
        ("authorization_endpoint", "end_session_endpoint"), "javascript:alert(1)"
    )
    api = make_api()
    assert (take(api, "begin").status, take(api, "end").status) == (502, 502)


def test_a_logout_goes_on_to_the_provider_though_revoking_fails(make_api, issuer):
    issuer.pages["/realm/revocation"] = 500
    answer = take(make_api(), "end", refresh_token="r", id_token="i")
    assert answer.body["url"].startswith(f"{issuer.url}/end_session?client_id=ui&post_logout")
    assert issuer.count("/realm/revocation") == 1


def test_bad_requests_reach_no_provider(make_api, issuer):
    api = make_api()
    assert take(api, "finish", {"Origin": "https://other.example"}).status == 403
    assert take(api, "finish", code="x" * 200_000).status == 413
    for changes in ({"resource": "x"}, {"home": "https://a/\r\nX: y/"}, {"home": "a"}, {"code": 1}):
        assert take(api, "finish", **changes).status == 400
    assert api.request("POST", "auth/oauth/finish", b"\xff").status == 400
    assert issuer.count(TOKEN) == 0


def test_without_a_client_id_there_is_no_login(make_api):
    api = make_api(oauth_ui_client_id="")
    assert api.get("auth") == {"oauth_enabled": False}
    assert take(api, "begin").status == 404


def test_basic_authentication_can_be_turned_off(make_api, issuer):
    api = make_api(management_basic_auth=False)
    refusal = api.as_user("guest:guest").request("GET", "whoami")
    assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, 'Bearer realm="Leveret"')
    bearer = {"Authorization": f"Bearer {issuer.sign(scope=ADMINISTRATOR)}"}
    assert api.request("GET", "whoami", headers=bearer).status == 200
    assert api.get("auth")["oauth_disable_basic_auth"] is True
