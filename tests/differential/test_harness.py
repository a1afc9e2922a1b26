"""The comparison itself, which needs no RabbitMQ."""

from pathlib import Path

import pytest

from differential.compare import Comparison
from differential.deliberate import DELIBERATE
from differential.scripts import script_for
from differential.shrinking import shrink
from differential.steps import GET, declare, publish, qos, step
from support.embedded import Embedded
from support.management import Management

PAGE = Path(__file__).parents[2] / "docs/compatibility.md"


@pytest.fixture
def other():
    with Embedded(management=True) as broker:
        yield broker


def test_every_deliberate_difference_has_a_row_in_the_docs():
    rows = PAGE.read_text().partition("\n## Differences\n")[2].splitlines()
    cases = {row.split("|")[1].strip() for row in rows if row.startswith("|")}
    assert {each.case for each in DELIBERATE} - cases == set()


def test_a_seed_always_gives_the_same_script():
    assert script_for(1) == script_for(1) != script_for(2)


def test_a_broker_does_not_differ_from_its_twin(embedded, other):
    assert Comparison(embedded.url, other.url, []).run(script_for(0)) is None


def test_a_difference_is_found_and_shrunk(embedded, other):
    policy = {"pattern": "^q0$", "definition": {"max-length": 1}}
    Management(other.management_port).put("policies/%2F/short", policy)
    comparison = Comparison(embedded.url, other.url, DELIBERATE)
    script = [
        qos(1),
        declare("classic"),
        GET,
        publish("a", app_id="app"),
        qos(2),
        publish("b"),
        GET,
    ]
    found = comparison.fault(script)
    assert shrink(found, lambda simpler: comparison.repeat(found, simpler)).script == [
        step(0, "queue.declare", queue="q0"),
        step(0, "basic.publish", routing_key="q0", body="a"),
        step(0, "basic.publish", routing_key="q0", body="b"),
    ]
