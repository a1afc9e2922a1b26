"""What scopes allow, and where in a token they are found."""

import random
import re

import pytest

from leveret.broker.identity.oauth.scopes import TokenUser, Wildcard
from support.oauth import sign


def user(*scopes, **claims):
    return TokenUser("alice", scopes, claims)


def writes(principal, name, vhost="/"):
    return principal.may(vhost, "write", "exchange", name)


@pytest.mark.parametrize(
    ("scope", "vhost", "name", "is_allowed"),
    [
        ("write:*/*", "/", "x", True),
        ("read:*/*", "/", "x", False),
        ("write:%2F/x", "/", "x", True),
        ("write:%2f/x", "/", "xx", False),
        ("write:prod/x", "prod-2", "x", False),
        ("write:*/a*b*c", "/", "a-b-b-c", True),
        ("write:*/a*a", "/", "a", False),
        ("write:*/*.log", "/", "a.log.log", True),
        ("write:*/a.c", "/", "abc", False),
        ("write:*/%2A", "/", "*", True),
        ("write:*/%2A", "/", "x", False),
        ("write:*/a+b%2B%25", "/", "a b+%", True),
        ("write:*/%E8%AE%A2*", "/", "订单", True),
        ("write:*/%FF", "/", "\udcff", True),
        ("write:*/*", "/", "a\nb", True),
        ("write:*/x/key", "/", "x", True),
        ("write:*/100%", "/", "100%", False),
        ("write:*/{a", "/", "{a", False),
        ("write:*", "/", "x", False),
        ("write:*/*/*/*", "/", "x", False),
        ("WRITE:*/*", "/", "x", False),
    ],
)
def test_a_scope_allows_only_what_it_names(scope, vhost, name, is_allowed):
    assert writes(user(scope), name, vhost) is is_allowed


def test_a_wildcard_agrees_with_a_regular_expression():
    chance = random.Random(1)
    for _ in range(5000):
        source = "".join(chance.choices("ab*", k=chance.randrange(7)))
        name = "".join(chance.choices("ab", k=chance.randrange(7)))
        expected = re.fullmatch(source.replace("*", ".*"), name) is not None
        assert Wildcard(source, {}).matches(name) == expected, (source, name)
        assert expected or not name.startswith(Wildcard(source, {}).prefixes("")), (source, name)


def test_a_pattern_that_would_take_a_backtracking_matcher_for_ever_is_decided():
    assert not writes(user("write:*/" + "*a" * 100 + "*b*"), "a" * 255)


def test_variables_cannot_blow_a_scope_up():
    with pytest.raises(ValueError, match="longer than any name"):
        Wildcard("{big}" * 10_000, {"big": "x" * 30_000})
    with pytest.raises(ValueError, match="longer than any name"):
        Wildcard("{vhost}" * 10_000, {})


def test_any_right_in_a_virtual_host_lets_a_user_enter_it():
    principal = user("read:prod-*/q", "tag:administrator", "tag:", "openid")
    assert (principal.may_enter("prod-1"), principal.may_enter("/")) == (True, False)
    assert principal.tags == ["administrator"]


def test_topic_keys_need_a_scope_that_names_them():
    principal = user("write:*/events/eu.*", "write:*/logs", "read:*/events/#")
    asked = [("events", "eu.paid"), ("events", "us.paid"), ("logs", "eu.paid"), ("events", "#")]
    allowed = [principal.may_use_topic("/", "write", *each) for each in asked]
    assert allowed == [True, False, False, False]
    assert [principal.topic_prefixes("/", each) for each in ("events", "logs")] == [("eu.",), ()]


def test_variables_stand_for_the_virtual_host_and_for_claims():
    principal = user("write:*/x-{vhost}-*/u-{sub}-*", "write:*/{age}", sub="bob", age=7)
    assert principal.may_use_topic("prod", "write", "x-prod-1", "u-bob-1")
    assert principal.may_use_topic("/", "write", "x-/-1", "u-bob-1")
    assert not principal.may_use_topic("test", "write", "x-prod-1", "u-bob-1")
    assert not principal.may_use_topic("prod", "write", "x-prod-1", "u-eve-1")
    assert (writes(principal, "age"), writes(principal, "7")) == (True, False)


@pytest.mark.parametrize("name", ["*", "%62ob", "{vhost}", "a/b", "a+b"])
def test_a_claim_is_never_a_pattern(name):
    principal = user("write:*/q-{sub}", sub=name)
    assert writes(principal, f"q-{name}")
    assert not any(writes(principal, f"q-{other}") for other in ("bob", "/", "a", "a b"))


WRITES = "rabbitmq.write:*/x"
RICH = {"type": "mq", "actions": ["write", "monitoring"], "locations": "cluster:rabbit*/exchange:x"}


@pytest.mark.parametrize(
    ("settings", "claims", "is_found"),
    [
        ({}, {"scope": f"openid  {WRITES}"}, True),
        ({}, {"scope": ["openid", 7, None, WRITES]}, True),
        ({}, {"scope": "write:*/x other.write:*/x"}, False),
        ({}, {"roles": [WRITES]}, False),
        ({"scope_prefix": "api://"}, {"scope": "api://write:*/x"}, True),
        ({"scope_prefix": "api://"}, {"scope": WRITES}, False),
        ({"scope_prefix": ""}, {"scope": "write:*/x"}, True),
        ({"scope_prefix": "''"}, {"scope": "write:*/x"}, True),
        ({"scope_aliases": {"writer": f"openid {WRITES}"}}, {"scope": "writer"}, True),
        ({"scope_aliases": {"a": "b", "b": WRITES}}, {"scope": "a"}, False),
        ({"additional_scopes_key": "a b"}, {"b": f"openid {WRITES}"}, True),
        ({"additional_scopes_key": "a.b"}, {"a": [7, {"b": "c"}, {"b": [WRITES]}]}, True),
        ({"additional_scopes_key": "a.b"}, {"a": [WRITES], "b": [WRITES]}, False),
        ({"additional_scopes_key": "a"}, {"a": {"rabbitmq": ["write:*/x"]}}, True),
        ({"additional_scopes_key": "a"}, {"a": {"other": ["write:*/x"]}}, False),
        ({"resource_server_type": "mq"}, {"authorization_details": [7, RICH]}, True),
        ({"resource_server_type": "db"}, {"authorization_details": [RICH]}, False),
        ({}, {"authorization_details": [RICH | {"type": None}]}, False),
        *(
            ({"resource_server_type": "mq"}, {"authorization_details": [RICH | change]}, is_found)
            for change, is_found in [
                ({"actions": "write", "locations": ["cluster:a", "cluster:rabbitmq"]}, True),
                ({"actions": "read"}, False),
                ({"locations": "vhost:*/exchange:x"}, False),
                ({"locations": "cluster:other/exchange:x"}, False),
                ({"locations": "cluster:rabbitmq/vhost:prod"}, False),
                ({"locations": "cluster:rabbitmq/queue:x/exchange:y"}, False),
                ({"locations": {"cluster": "rabbitmq"}}, False),
            ]
        ),
    ],
)
async def test_scopes_are_found_where_the_settings_say(make_backend, settings, claims, is_found):
    principal = await make_backend(**settings).verify(sign({"scope": None} | claims))
    assert writes(principal, "x") is is_found


async def test_a_token_shaped_as_keycloaks(make_backend):
    backend = make_backend(
        additional_scopes_key="realm_access.roles resource_access.rabbitmq.roles",
        preferred_username_claims="user_name,preferred_username",
        scope_aliases={"operators": "rabbitmq.tag:monitoring"},
    )
    permission = {"rsid": "2c39", "rsname": "orders", "scopes": ["rabbitmq.configure:*/orders"]}
    token = sign(
        aud=["rabbitmq", "account"],
        sub="f3a1c2d4-7b6e-4a59-9c08-1d2e3f405162",
        typ="Bearer",
        preferred_username="orders-service",
        scope="profile email",
        realm_access={"roles": ["offline_access", "operators"]},
        resource_access={"rabbitmq": {"roles": [WRITES]}, "account": {"roles": ["rabbitmq.tag:x"]}},
        authorization={"permissions": [{"rsname": "Default Resource"}, permission]},
    )
    principal = await backend.verify(token)
    assert (principal.name, principal.tags) == ("orders-service", ["monitoring"])
    assert writes(principal, "x")
    assert principal.may("/", "configure", "queue", "orders")


async def test_a_token_shaped_as_entra_ids(make_backend, issuer):
    """Its first version names another issuer than the one that has the keys."""
    application, first = "6e74172b-be56-4843-9ff4-e66a39bb12e3", "https://sts.example/tenant/"
    backend = make_backend(
        resource_server_id=application,
        issuer=issuer.url,
        other_issuers=first,
        discovery_params={"appid": application},
        additional_scopes_key="roles",
        preferred_username_claims="name",
    )
    (discovery,) = (path for path in issuer.pages if "well-known" in path)
    issuer.pages[f"{discovery}?appid={application}"] = issuer.pages.pop(discovery)
    roles = [f"{application}.tag:management", f"{application}.write:*/*"]
    for name in (issuer.url, first):
        token = sign(
            iss=name, aud=application, name="Billing job", roles=roles, scope=None, scp="x"
        )
        principal = await backend.verify(token)
        assert (principal.name, principal.tags) == ("Billing job", ["management"])
        assert writes(principal, "x")


async def test_a_token_shaped_as_auth0s(make_backend, issuer):
    backend = make_backend(
        issuer=issuer.url, additional_scopes_key="permissions https://shop.example/roles"
    )
    token = sign(
        {"https://shop.example/roles": ["rabbitmq.tag:policymaker"]},
        iss=f"{issuer.url}/",
        aud=["rabbitmq", f"{issuer.url}/userinfo"],
        sub="auth0|64b7",
        scope="openid profile",
        permissions=[WRITES],
    )
    principal = await backend.verify(token)
    assert (principal.name, principal.tags) == ("auth0|64b7", ["policymaker"])
    assert writes(principal, "x")
