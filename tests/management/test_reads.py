"""A bug in the engine stops the broker, so nothing that a client stores or asks may lead to one."""

import re
from itertools import product
from urllib.parse import quote

import pytest

from leveret.broker.management.app import ROUTES
from support.embedded import Embedded
from support.management import Management

ODD = "a/b {c} \\E(é"
ODD_VALUES = {"x-consumer-timeout": "soon", "list": [{"b": b"\xff"}, None], "n": float("nan")}
NAMES = "plain", "stream", "delayed", "headers", quote(ODD, safe=""), "%FF", "%00", "x" * 256
FIXED = {"vhost": "%2F", "component": "policy"}


@pytest.fixture(scope="module")
def api():
    """Each of the first five names is that of a queue, an exchange and a policy."""
    with Embedded(management=True) as broker:
        api, ch = Management(broker.management_port), broker.connect().channel(confirm=True)
        for name, kind, of_exchange, of_queue in [
            ("plain", "direct", {"alternate-exchange": "plain"}, {}),
            ("stream", "topic", {"alternate-exchange": "gone"}, {"x-queue-type": "stream"}),
            ("delayed", "x-delayed-message", {"x-delayed-type": "fanout"}, {"x-retry-delay": 1}),
            ("headers", "headers", {}, {"x-queue-type": "quorum", "x-delivery-limit": "few"}),
            (ODD, "fanout", ODD_VALUES, {"x-dead-letter-exchange": "x" * 300, **ODD_VALUES}),
        ]:
            ch.exchange(kind, of_exchange, name)
            ch.bind(ch.queue(of_queue, name, durable=True), name, name, ODD_VALUES)
            ch.put(name, b"\xff", headers=ODD_VALUES)
            limits = {"consumer-timeout": 60_000, "delivery-limit": 3, "dead-letter-exchange": name}
            api.put(f"policies/%2F/{quote(name, safe='')}", {"pattern": ".", "definition": limits})
        yield api


@pytest.mark.parametrize("path", [route.path for route in ROUTES if route.method == "GET"])
def test_no_name_makes_a_read_fail(api, path):
    parts = re.findall(r"\{(\w+)\}", path)
    spellings = {
        path.format_map(dict.fromkeys(parts, name) | fixed)
        for name, fixed in product(NAMES, (FIXED, {}))
    }
    assert [each for each in spellings if api.request("GET", each).status == 500] == []
