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


@pytest.mark.parametrize("seed", SEEDS)
def test_every_difference_is_deliberate(comparison, seed):
    found = comparison.fault(script_for(seed))
    if found and all(comparison.repeat(found, found.script) for _ in range(REPEATS)):
        smallest = shrink(found, lambda script: comparison.repeat(found, script))
        pytest.fail(f"the brokers differ {smallest}", pytrace=False)


@pytest.mark.parametrize("deliberate", DELIBERATE, ids=lambda each: each.case)
def test_deliberate_difference_is_real_and_no_other_covers_it(comparison, deliberate):
    others = [each for each in DELIBERATE if each is not deliberate]
    stricter = comparison._replace(allowed=others)
    assert any(stricter.fault(deliberate.example) for _ in range(30))  # Some come of a race.
    assert any(comparison.fault(deliberate.example) is None for _ in range(1 + REPEATS))
