"""The real engine and store with no event loop, for tests that move the clock themselves."""

from collections import deque

from leveret.broker.auth.passwords import from_text
from leveret.broker.auth.users import administrator
from leveret.broker.engine.node.node import Node
from leveret.storage.disks.disk import Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store


class ManualWorker:
    def __init__(self):
        self.jobs = deque()

    def submit(self, work, done):
        self.jobs.append((work, done))

    def run(self):
        while self.jobs:
            work, done = self.jobs.popleft()
            done(work())


def idle_node(disk=None, worker=None, sizes=None, now_ms=0):
    worker = worker or ManualWorker()
    store = Store(disk or MemoryDisk(), Workers(worker, worker, worker), sizes or Sizes())
    return Node(store, now_ms)


def add_guest(node):
    node.add_vhost("/")
    node.save_user(administrator("guest", from_text("guest"), "/", loopback_only=False))
