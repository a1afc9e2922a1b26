"""Pages of other origins, and the headers that a site adds."""

import pytest

from support.daemon import Daemon
from support.management import Management

LISTED, OTHER = "https://ops.example", "https://other.example"
ALLOWED, WITH_LOGIN = "Access-Control-Allow-Origin", "Access-Control-Allow-Credentials"


def serve(home, *options):
    with Daemon(home, *options, management=True) as daemon:
        yield Management(daemon.start().management_port)


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    headers = "Strict-Transport-Security: max-age=9\nContent-Security-Policy: img-src 'none'"
    options = "--management-origins", LISTED, "--management-headers", headers
    yield from serve(tmp_path_factory.mktemp("cors"), *options, "--management-path-prefix", "/mq")


@pytest.fixture(scope="module")
def open_to_all(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("cors"), "--management-origins", "*")


def page(origin):
    return {"Origin": origin, "Sec-Fetch-Site": "cross-site", "Host": "mq.example.com"}


def test_a_listed_origin_may_use_the_api_with_a_login(listing):
    asking = page(LISTED) | {"Access-Control-Request-Headers": "authorization"}
    preflight = listing.as_user("").request("OPTIONS", "/mq/api/vhosts/a", headers=asking)
    assert (preflight.status, preflight.headers[ALLOWED]) == (204, LISTED)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    assert "PUT" in preflight.headers["Access-Control-Allow-Methods"]
    for login, status in [("guest:wrong", 401), ("guest:guest", 201)]:
        answer = listing.as_user(login).request("PUT", "/mq/api/vhosts/a", {}, page(LISTED))
        assert (answer.status, answer.headers[ALLOWED]) == (status, LISTED)
        assert answer.headers[WITH_LOGIN] == "true"


@pytest.mark.parametrize("origin", [OTHER, f"{LISTED}.other.example", "http://ops.example", "null"])
def test_no_other_origin_may(listing, origin):
    for method, status in [("OPTIONS", 405), ("GET", 403)]:
        answer = listing.request(method, "/mq/api/whoami", headers=page(origin))
        assert (answer.status, answer.headers[ALLOWED]) == (status, None)


def test_a_star_admits_only_a_page_that_brings_a_real_password(open_to_all):
    user = open_to_all.add_user("admin", "administrator")
    answer = user.request("POST", "definitions", {"vhosts": []}, page(OTHER))
    assert (answer.status, answer.headers[ALLOWED], answer.headers[WITH_LOGIN]) == (204, "*", None)
    as_form = page(OTHER) | {"Content-Type": "text/plain"}
    assert user.request("POST", "definitions", {"vhosts": []}, as_form).status == 403
    assert open_to_all.request("GET", "whoami", headers=page(OTHER)).status == 403
    rebound = {"Origin": "http://other.example", "Host": "other.example"}
    assert user.request("GET", "whoami", headers=rebound).status == 403


def test_a_sites_headers_come_on_top_of_the_brokers_own(listing):
    for path in ("/mq/", "/mq/api/whoami", "/absent"):
        headers = listing.request("GET", path).headers
        own, added = headers.get_all("Content-Security-Policy")
        assert (own.startswith("default-src 'self'"), added) == (True, "img-src 'none'")
        assert headers["Strict-Transport-Security"] == "max-age=9"
