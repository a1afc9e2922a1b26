"""The steps by which a follower gives up data, each on a real folder and without etcd."""

import itertools
import random
from contextlib import closing, suppress

import pytest

from leveret.broker.cluster.folder import Folder
from leveret.broker.cluster.history import EpochSpan, common_position
from leveret.storage.disks.disk import Workers
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.formats.checkpoint import Checkpoint
from leveret.storage.shipping import cut_log, read_records
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store
from support.engine import ManualWorker


class Crash(BaseException):
    pass


class MortalDisk(LocalDisk):
    """Its process dies after so many changes to the folder's names."""

    def __init__(self, folder, changes):
        super().__init__(folder)
        self._changes = changes

    def rename(self, name, new_name):
        self._spend()
        super().rename(name, new_name)

    def remove(self, name):
        self._spend()
        super().remove(name)

    def _spend(self):
        self._changes -= 1
        if self._changes < 0:
            raise Crash


def open_store(disk, worker):
    return closing(Store(disk, Workers(*[worker] * 3), Sizes(segment_bytes=400, reserve_bytes=1)))


def definitions(disk):
    with open_store(disk, ManualWorker()) as store:
        return list(store.contents.definitions)


def write_units(disk, rng, count):
    """Log atomic units, several to a batch. Returns their keys, and the positions around them."""
    worker, keys, positions = ManualWorker(), [b"%d" % n for n in range(count)], [0]
    with open_store(disk, worker) as store:
        for key in keys:
            store.define(key, rng.randbytes(rng.randrange(100)))
            positions.append(store.committer.cut())
            if rng.random() < 0.4 or key is keys[-1]:
                store.advance(0)
                worker.run()
        assert store.committed() == positions[-1]
    return keys, positions


@pytest.mark.parametrize("seed", range(10))
def test_the_log_is_read_and_cut_between_any_two_units(tmp_path, seed):
    rng = random.Random(seed)
    with closing(LocalDisk(tmp_path / "from")) as disk, closing(LocalDisk(tmp_path / "to")) as copy:
        keys, positions = write_units(disk, rng, 30)
        first, last = sorted(rng.sample(range(len(positions)), 2))
        with open_store(disk, ManualWorker()) as store:
            salt = store.maintenance.checkpoint.salt
        with open_store(copy, ManualWorker()) as store:
            while (start := positions[first] + store.barrier()) < positions[last]:
                store.copy(b"".join(read_records(disk, salt, start, positions[last])))
            assert list(store.contents.definitions) == keys[first:last]

        for kept in (last, first):
            cut_log(disk, positions[kept])
            assert definitions(disk) == keys[:kept]


def test_a_crash_while_a_snapshot_is_installed_leaves_the_old_store_or_the_new(tmp_path):
    outcomes = []
    for changes in itertools.count():
        path, is_done = tmp_path / str(changes), False
        with closing(LocalDisk(path)) as disk:
            old, _ = write_units(disk, random.Random(0), 20)
            Folder(path, disk, "a").join("cluster")
        with closing(MortalDisk(path, changes)) as disk, suppress(Crash):
            folder = Folder(path, disk, "a")
            with closing(folder.begin_snapshot()) as arriving:
                folder.install_snapshot(arriving, Checkpoint(0, 10**6, definitions={b"new": b""}))
            is_done = True
        with closing(LocalDisk(path)) as disk:
            assert Folder(path, disk, "a").identity == folder.identity
            outcomes.append(definitions(disk))
        if is_done:
            break
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [old, [b"new"]]


A, B, C = EpochSpan("a", 0), EpochSpan("b", 100), EpochSpan("c", 80)


@pytest.mark.parametrize(
    ("ours", "theirs", "common"),
    [
        (([A], 50), ([A], 30), 30),
        (([A, B], 500), ([A], 130), 100),
        (([A, B], 500), ([A, C], 900), 80),
        (([A, B], 500), ([B], 120), 120),
        (([A, B], 500), ([EpochSpan("another", 0)], 50), None),
        (([A], 50), ([], 0), None),
    ],
    ids=["behind", "old tail", "rival reign", "forgotten start", "unrelated", "empty"],
)
def test_where_two_logs_part(ours, theirs, common):
    assert common_position(*ours, *theirs) == common_position(*theirs, *ours) == common
