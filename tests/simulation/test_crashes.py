"""SEEDS=first:end chooses the seeds. `make soak` runs many more than the default."""

import os
from collections import Counter

import pytest

from simulation.run import simulate

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:200").split(":")))
BLOCK = 50


@pytest.mark.parametrize("first", SEEDS[::BLOCK])
def test_every_promise_survives_crashes(first):
    for seed in range(first, min(first + BLOCK, SEEDS.stop)):
        simulate(seed)


def test_the_work_reaches_the_rare_paths():
    crashes = ("write", "sync", "create", "rename", "remove", "sync_names", "truncate", "recovery")
    wanted = {f"crash in {each}" for each in crashes}
    wanted |= {"pack", "spill", "tmp", "torn-at-", "write refused", "repeat"}
    wanted |= {"repeated header", "deletion resumed"}
    seen = sum(map(simulate, range(20)), Counter())
    assert wanted <= set(seen)


def test_a_seed_repeats_exactly():
    assert simulate(7) == simulate(7)
