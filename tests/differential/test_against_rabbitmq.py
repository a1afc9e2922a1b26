"""SEEDS=START:STOP chooses the scripts."""

import os

import pytest

from differential.compare import Comparison
from differential.deliberate import DELIBERATE
from differential.scripts import script_for
from differential.shrinking import shrink
from support.daemon import Daemon
from support.sites import Site

pytestmark = [pytest.mark.rabbitmq, pytest.mark.timeout(600)]

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:60").split(":")))
REPEATS = 3
"""RabbitMQ's queues race. If it agrees in any run, Leveret's answer is one of its own."""


@pytest.fixture(scope="module")
def comparison(rabbitmq, tmp_path_factory):
    with (
        Daemon(tmp_path_factory.mktemp("daemon"), management=True) as daemon,
        Site(daemon.start()) as ours,
        Site(rabbitmq, ours.vhost) as theirs,
    ):
        yield Comparison(ours.uri(), theirs.uri(), DELIBERATE)


def tries(comparison, count):
    """A quick one, and then `count` that wait for each step to be over."""
    return [comparison, *[comparison._replace(is_patient=True)] * count]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_difference_is_deliberate(comparison, seed):
    found = comparison.fault(script_for(seed))
    if found and all(each.repeat(found, found.script) for each in tries(comparison, REPEATS)):
        smallest = shrink(found, lambda script: comparison.repeat(found, script))
        pytest.fail(f"the brokers differ {smallest}", pytrace=False)


@pytest.mark.parametrize("deliberate", DELIBERATE, ids=lambda each: each.case)
def test_deliberate_difference_is_real_and_no_other_covers_it(comparison, deliberate):
    others = [each for each in DELIBERATE if each is not deliberate]
    stricter = comparison._replace(allowed=others)
    assert any(each.fault(deliberate.example) for each in tries(stricter, 30))  # Some are races.
    assert any(each.fault(deliberate.example) is None for each in tries(comparison, REPEATS))
