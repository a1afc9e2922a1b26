"""The simulator notices each of these faults when it is put in."""

from itertools import count

import pytest

from leveret.broker.engine.queues import expiry
from leveret.broker.engine.queues.fanouts import Fanouts
from leveret.broker.engine.vhosts import records
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.journal import Journal
from leveret.storage.recovery import Recovery
from leveret.storage.store import Store
from simulation.disk import SimulatedDisk, SimulatedFile
from simulation.run import simulate

patches_the_broker = pytest.mark.skipif(
    not hasattr(Store.committed, "__code__"), reason="compiled code is not patched"
)


def simulate_many():
    """No more seeds than `make test` runs."""
    for seed in range(200):
        simulate(seed)


def test_a_log_that_is_not_synced(monkeypatch):
    sync = SimulatedFile.sync

    def sync_all_but_batches(file):
        if file.content[16:20] != b"BTCH":
            sync(file)

    monkeypatch.setattr(SimulatedFile, "sync", sync_all_but_batches)
    with pytest.raises((AssertionError, CorruptionError)):
        simulate_many()


def test_a_folder_that_is_not_synced(monkeypatch):
    monkeypatch.setattr(SimulatedDisk, "sync_names", lambda disk: None)
    with pytest.raises((AssertionError, CorruptionError)):
        simulate_many()


@patches_the_broker
def test_confirms_that_do_not_wait_for_the_sync(monkeypatch):
    monkeypatch.setattr(Store, "committed", Store.barrier)
    with pytest.raises(AssertionError, match=r"is missing|definitions are|has come back"):
        simulate_many()


@patches_the_broker
def test_dead_letters_that_die_with_their_queue(monkeypatch):
    monkeypatch.setattr(records, "save_deletion", lambda *_: None)
    with pytest.raises(AssertionError, match=r"is missing|were to go"):
        simulate_many()


@patches_the_broker
def test_retry_state_that_passes_to_another_message(monkeypatch):
    load = Recovery.load_checkpoint

    def load_every_entry(recovery):
        load(recovery)
        for number, state in recovery.checkpoint.lanes.items():
            lane = recovery._contents.lane(number)
            lane.failures, lane.deferred = state.failures.copy(), state.deferred.copy()

    monkeypatch.setattr(Recovery, "load_checkpoint", load_every_entry)
    with pytest.raises(AssertionError, match="bad count"):
        simulate_many()


@patches_the_broker
def test_expiry_that_stalls_behind_a_dropped_head(monkeypatch):
    def drop_dead(queue, now_ms):
        for lane in queue.lanes:
            expiry._expire(queue, lane, now_ms)
        expiry.drop_overflow(queue)

    monkeypatch.setattr(expiry, "drop_dead", drop_dead)
    with pytest.raises(AssertionError, match="an expiry is overdue"):
        simulate_many()


@patches_the_broker
def test_a_history_that_hears_late_of_what_has_left(monkeypatch):
    complete, calls = Journal.complete, count()
    monkeypatch.setattr(Journal, "complete", lambda self: next(calls) % 9 or complete(self))
    with pytest.raises(AssertionError, match="would be kept for ever"):
        simulate_many()


@patches_the_broker
def test_a_fan_out_that_a_restart_does_not_finish(monkeypatch):
    restore = Fanouts.restore
    monkeypatch.setattr(Fanouts, "restore", lambda self, entry, _: restore(self, entry, {}))
    with pytest.raises(AssertionError):
        simulate_many()
