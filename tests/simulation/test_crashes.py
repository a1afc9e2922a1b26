"""SEEDS=first:end chooses the seeds. `make soak` runs many more than the default."""

import os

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
    wanted |= {"repeated header", "deletion resumed", "commit resumed", "audit entries dropped"}
    wanted |= {"fan-out resumed", "arrived", "arrival undone"}
    wanted |= {"history kept", "history copied", "history of a deleted queue", "page encoded"}
    wanted |= {"backup left a pack out", "backup kept a pack", "backup of a full disk"}
    for seed in range(100):
        if wanted:
            wanted -= set(+simulate(seed))  # The plus drops counts of zero.
    assert not wanted


def test_a_seed_repeats_exactly():
    assert simulate(7) == simulate(7)
