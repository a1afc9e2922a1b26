"""Who may call what, and what a foreign web page may not."""

import re
import socket

import psutil
import pytest

from leveret.broker.management.app import ROUTES
from support.management import Management

# Tags, and whether the user has permissions in the virtual host "v".
USERS = {
    "untagged": ("", True),
    "member": ("management", True),
    "outsider": ("management", False),
    "policymaker": ("policymaker", True),
    "foreign-policymaker": ("policymaker,monitoring", False),
    "monitor": ("monitoring", False),
    "admin": ("administrator", True),
    "foreign-admin": ("administrator", False),
}
ADMINS = {"admin", "foreign-admin"}
MONITORS = {"monitor", "foreign-policymaker", *ADMINS}
MEMBERS = {"member", "policymaker", "admin"}
TAGGED = USERS.keys() - {"untagged"}

# The first pattern that matches "METHOD path" says who is let in. It is written apart from the
# levels that routes declare, and a route that no pattern matches fails the test.
RULES = {
    r"POST /api/(vhosts/{vhost}/(deletion/protection|start)|rebalance)": ADMINS,
    r"\w+ /api/(all-configuration|reset|auth/hash_password|feature-flags/.*/enable)": ADMINS,
    r"GET /api/(audit|vhosts/{vhost}/shard)": ADMINS,
    r"\w+ /api/auth/(check|cache)$": ADMINS,
    r"\w+ /api/backup": ADMINS,
    r"\w+ /api/paused-links/{vhost}": {"policymaker", *ADMINS},
    r"\w+ /api/paused-links": {"policymaker", "foreign-policymaker", *ADMINS},
    r"\w+ /api/auth/attempts": MONITORS,
    r"GET /api/(feature-flags|deprecated-features|extensions)": TAGGED,
    r"\w+ /api/(users|user-limits|(topic-)?permissions|definitions|global-parameters)": ADMINS,
    r"GET /api/vhosts/{vhost}/(topic-)?permissions": ADMINS,
    r"(PUT|DELETE) /api/(vhosts|vhost-limits|operator-policies|cluster-name)": ADMINS,
    r"DELETE /api/connections/username": ADMINS,
    r"\w+ /api/(policies|operator-policies|parameters).*{vhost}": {"policymaker", *ADMINS},
    r"GET /api/(policies|operator-policies|parameters)": {
        "policymaker",
        "foreign-policymaker",
        *ADMINS,
    },
    r"GET /api/(shovels|federation-links)": {"policymaker", *MONITORS},
    r"DELETE /api/(shovels|federation-links)": {"policymaker", *ADMINS},
    r"GET (/api/nodes|/metrics)": MONITORS,
    r"GET /api/queues/{vhost}/{queue}/(messages|holders|export|dead-letters)": MEMBERS,
    r"GET /api/dead-letter-routes$": TAGGED,
    r"GET /api/history/{vhost}": MEMBERS,
    r"POST /api/exchanges/{vhost}/{exchange}/explain": MEMBERS | ADMINS,
    r"(PUT|POST|DELETE) /api/(queues|exchanges|bindings|mqtt-sessions)/{vhost}": MEMBERS,
    r"GET /api/.*{vhost}": MEMBERS | MONITORS,
    r"DELETE /api/(connections|jobs)/": TAGGED,
    r"GET /api/(overview|whoami|cluster-name|health|vhost|connections|channels|consumers)": TAGGED,
    r"GET /api/(queues|exchanges|bindings|mqtt-sessions|jobs|unroutable|status)": TAGGED,
}


@pytest.fixture(scope="module")
def logins(shared_api):
    shared_api.put("vhosts/v")
    users = {name: shared_api.add_user(name, tags) for name, (tags, _) in USERS.items()}
    return users | {"anonymous": shared_api.as_user(""), "wrong": shared_api.as_user("admin:no")}


def grant(api):
    api.put("vhosts/v")
    for name, (_, is_member) in USERS.items():
        if is_member:
            api.put(f"permissions/v/{name}", {"configure": ".*", "write": ".*", "read": ".*"})


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_each_route_admits_just_the_right_users(shared_api, logins, route):
    grant(shared_api)
    expected = next(v for k, v in RULES.items() if re.match(k, f"{route.method} {route.path}"))
    path = re.sub(r"{\w+}", "absent", route.path.replace("{vhost}", "v"))
    body = None if route.method == "GET" else {"destination": "d"} if "move" in path else {}
    statuses = {name: api.request(route.method, path, body).status for name, api in logins.items()}
    assert {name for name, status in statuses.items() if status != 401} == expected, statuses
    assert 500 not in statuses.values()


def test_lists_hold_only_what_the_user_may_see(embedded, api):
    api.put("vhosts/v")
    member, monitor = api.add_user("member", "management", "v"), api.add_user("m", "monitoring")
    policymaker = api.add_user("p", "policymaker,monitoring", "v")
    for vhost in ("%2F", "v"):
        api.put(f"queues/{vhost}/q")
        api.put(f"policies/{vhost}/p", {"pattern": "", "definition": {"max-length": 9}})
    embedded.connect().channel().consume("q")
    embedded.connect(user="member", password="member", vhost="v").channel().consume("q")

    for collection in ("queues", "exchanges", "bindings", "connections", "channels"):
        assert {each["vhost"] for each in member.get(collection)} == {"v"}
        assert {each["vhost"] for each in monitor.get(collection)} == {"/", "v"}
    assert [each["queue"]["vhost"] for each in member.get("consumers")] == ["v"]
    assert [each["name"] for each in member.get("vhosts")] == ["v"]
    assert [each["vhost"] for each in policymaker.get("policies")] == ["v"]
    totals = member.get("overview")["object_totals"]
    assert (totals["queues"], totals["connections"], totals["consumers"]) == (1, 1, 1)

    guests = "connections/" + api.get("connections")[0]["name"].replace(" ", "%20")
    assert [each.request("DELETE", guests).status for each in (member, monitor)] == [404, 401]


def test_permission_patterns_apply(api):
    api.put("queues/%2F/theirs")
    user = api.add_user("shop", "management", "%2F", "^shop")
    user.put("queues/%2F/shop.orders")
    for method, path, body in [
        ("PUT", "queues/%2F/other", {}),
        ("DELETE", "queues/%2F/theirs", None),
        ("DELETE", "queues/%2F/theirs/contents", None),
        ("POST", "queues/%2F/theirs/get", {"count": 1, "ackmode": "ack_requeue_false"}),
        ("POST", "exchanges/%2F/amq.default/publish", {"routing_key": "theirs", "payload": ""}),
        ("POST", "bindings/%2F/e/amq.topic/q/shop.orders", {}),
    ]:
        assert user.request(method, path, body).status == 401, path


@pytest.mark.parametrize("parameter", ["operator_policy/%2F/p", "vhost-limits/%2F/limits"])
def test_a_policymaker_cannot_lift_restraints_as_parameters(api, parameter):
    user = api.add_user("p", "policymaker", "%2F")
    for method in ("PUT", "DELETE"):
        assert user.request(method, f"parameters/{parameter}", {"value": {}}).status == 401


def test_guest_is_held_to_loopback(make_daemon):
    own = [a for each in psutil.net_if_addrs().values() for a in each if a.family == socket.AF_INET]
    host = next((each.address for each in own if not each.address.startswith("127.")), None)
    if host is None:
        pytest.skip("this machine has only loopback")
    daemon = make_daemon("--bind", f"127.0.0.1,{host}", management=True).start()
    Management(daemon.management_port).add_user("ops", "management")
    remote = Management(daemon.management_port, host=host)
    assert "only connect via localhost" in remote.request("GET", "whoami").body["reason"]
    named = {"Host": "mq.example.com"}
    assert remote.as_user("ops:ops").request("GET", "whoami", headers=named).status == 200
    assert remote.request("GET", "whoami", headers=named).status == 403


@pytest.mark.parametrize(
    "name",
    [
        *("Forwarded", "X-Forwarded-For", "x-forwarded-proto", "X-Original-Forwarded-For", "Via"),
        *(
            "X-Real-IP",
            "Client-IP",
            "True-Client-IP",
            "CF-Connecting-IP",
            "X-Envoy-External-Address",
        ),
    ],
)
def test_a_forwarded_request_is_not_local(shared_api, logins, name):
    forwarded = {name: "127.0.0.1"}
    refusal = shared_api.request("GET", "whoami", headers=forwarded)
    assert (refusal.status, "only connect via localhost" in refusal.body["reason"]) == (401, True)
    assert logins["admin"].request("GET", "whoami", headers=forwarded).status == 200
    rebound = forwarded | {"Host": "rebound.example"}
    assert shared_api.request("GET", "whoami", headers=rebound).status == 403


def test_behind_a_sidecar_only_a_real_password_may_use_any_name(api):
    named = {"Host": "rabbitmq.messaging"}
    ops = api.add_user("ops", "administrator", "%2F")
    assert ops.request("PUT", "queues/%2F/q", {}, named).status == 201
    assert api.as_user("ops:wrong").request("GET", "queues", None, named).status == 401
    # .NET's client sends its password only once it has been asked for it.
    assert "WWW-Authenticate" in api.as_user("").request("GET", "queues", None, named).headers

    api.put("users/other", {"password": "guest", "tags": "administrator"})
    for login in ("guest:guest", "other:guest"):
        assert api.as_user(login).request("GET", "queues", None, named).status == 403
    from_page = named | {"Origin": "http://rabbitmq.messaging"}
    assert ops.request("DELETE", "queues/%2F/q", None, from_page).status == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"Host": "rebound.example:80", "Origin": "http://rebound.example:80"},
        {"Host": "localhost.rebound.example"},
    ],
    ids=str,
)
def test_a_foreign_page_cannot_act(shared_api, headers):
    assert shared_api.request("PUT", "queues/%2F/planted", {}, headers).status == 403
    assert shared_api.request("GET", "queues", None, headers).status == 403
    assert shared_api.request("GET", "queues/%2F/planted").status == 404


def test_a_listed_name_is_answered_to(make_daemon):
    daemon = make_daemon("--management-hosts", "mq.example.com", management=True).start()
    api, origin = Management(daemon.management_port), {"Origin": "https://mq.example.com"}
    assert api.request("PUT", "queues/%2F/a", {}, origin | {"Host": "mq.example.com"}).status == 201
    assert api.request("PUT", "queues/%2F/b", {}, origin).status == 201  # Through a proxy.
    assert (
        api.request("PUT", "queues/%2F/c", {}, origin | {"Host": "mq.example.com:1"}).status == 403
    )


def test_only_the_ui_is_spared_the_browsers_prompt(shared_api):
    nobody, from_ui = shared_api.as_user(""), {"X-Requested-With": "leveret"}
    assert "WWW-Authenticate" in nobody.request("GET", "whoami").headers
    assert "WWW-Authenticate" not in nobody.request("GET", "whoami", headers=from_ui).headers
    assert "frame-ancestors 'none'" in nobody.request("GET", "/").headers["Content-Security-Policy"]
    assert nobody.request("GET", "/ui/..%2Fapp.py").status == 404
