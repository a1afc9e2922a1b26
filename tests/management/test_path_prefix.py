"""The API and the UI under `management_path_prefix`."""

import asyncio
import re
from contextlib import AsyncExitStack
from functools import partial

import pytest

from leveret.broker import Broker
from leveret.broker.cluster.follower_site import FollowerSite
from leveret.broker.management.app import ROUTES
from leveret.broker.management.http.ports import Sites, http_acceptor
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.listeners import bind_listeners, with_ports
from leveret.broker.server.server import Member
from leveret.broker.server.settings import make_settings
from support.management import Management

PREFIX = "/ops/api"


@pytest.fixture
def api(host):
    hosted = host(management=True, management_port=0, management_path_prefix="ops/api/")
    return Management(hosted.server.settings.management_port)


def test_every_route_answers_there_as_it_would_without_one(api, host):
    usual = Management(host(management=True, management_port=0).server.settings.management_port)
    for route in ROUTES:
        if route.method == "GET":
            path = re.sub(r"\{\w+\}", "x", route.path.replace("{vhost}", "%2F"))
            assert api.request("GET", PREFIX + path).status == usual.request("GET", path).status
            assert api.request("GET", path).status == 404


def test_handlers_that_serve_several_paths_tell_them_apart(api):
    api.put(f"{PREFIX}/api/queues/%2F/q")
    api.put(f"{PREFIX}/api/policies/%2F/p", {"pattern": "q", "definition": {"max-length": 1}})
    assert api.get(f"{PREFIX}/api/queues/%2F/q")["policy"] == "p"
    assert 'queue="q"' in api.get(f"{PREFIX}/metrics/per-object")


def test_a_browser_is_led_to_the_ui(api):
    for path in ("/", PREFIX):
        answer = api.request("GET", path)
        assert (answer.status, answer.headers["Location"]) == (302, f"{PREFIX}/")
    page = api.request("GET", f"{PREFIX}/")
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    for link in re.findall(r'(?:href|src)="(.*?)"', page.body):
        assert api.request("GET", f"{PREFIX}/{link}").status == 200


def test_the_embedded_brokers_url_has_it():
    with Broker(management=True, management_path_prefix="/mq") as broker:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/mq", broker.management_url)


async def test_a_followers_page_and_refusals_are_there_too():
    ports = {"bind": "127.0.0.1", "port": 0, "management_port": 0}
    settings = make_settings(ports | {"management_path_prefix": PREFIX})
    member = Member("b", False, True, True, 0)
    site = FollowerSite(settings, Certificates(), lambda: None, lambda: member, lambda: "")
    async with AsyncExitStack() as stack:
        listeners = bind_listeners(stack, settings, Certificates())
        await stack.enter_async_context(Sites(http_acceptor(settings), site).serving(listeners))
        port = with_ports(settings, listeners).management_port
        get = partial(asyncio.to_thread, Management(port).request, "GET")
        assert (await get(f"{PREFIX}/api/overview")).body["error"] == "not_leader"
        links = re.findall(r'(?:href|src)="(.*?)"', (await get(f"{PREFIX}/")).body)
        assert {(await get(link)).status for link in links} == {200}
