"""A day of rates and depths, on a clock that the test moves."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest

from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import Limits
from leveret.broker.management.monitoring import rates
from leveret.broker.management.monitoring.past import Past, Span
from leveret.broker.management.monitoring.series import Series
from leveret.storage.sizes import MIB
from support.rig import HOUR_MS, MINUTE_MS, Rig

DAY_MS = 24 * HOUR_MS
START_MS = 20_000 * DAY_MS


def test_a_busy_day_takes_a_few_kilobytes_and_keeps_its_shape():
    random, series, truth = Random(1), Series(0, (0, 0, 0)), {0: 0}
    for now_ms in range(2000, 26 * HOUR_MS + 1, 2000):
        truth[now_ms] = truth[now_ms - 2000] + random.randrange(1, 100)
        series.add(now_ms - 2000, now_ms, (truth[now_ms], 0, now_ms // DAY_MS))
    assert series.memory_bytes() < 13_000
    assert now_ms - 25 * HOUR_MS - 20 * MINUTE_MS < series.since_ms() <= now_ms - DAY_MS
    spans = {MINUTE_MS: 2000, 10 * MINUTE_MS: 10_000, HOUR_MS: MINUTE_MS, DAY_MS: 10 * MINUTE_MS}
    for age_ms, step_ms in spans.items():
        times = range(now_ms - age_ms, now_ms + 1, step_ms)
        assert series.at(times)[0] == pytest.approx([truth[each] for each in times], abs=100)
    assert (series.at([DAY_MS - HOUR_MS, now_ms])[2], 1 in series.at([now_ms])) == ([0, 1], False)


def test_a_burst_is_not_spread_over_the_quiet_before_it():
    series = Series(0, [5])
    series.add(HOUR_MS, HOUR_MS + 2000, [105])
    assert series.at([1, HOUR_MS, HOUR_MS + 1000, DAY_MS]) == {0: [5, 5, 55, 105]}


class Watched(Rig):
    """An engine that is sampled whenever the test says that time has passed."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.now_ms = START_MS
        monkeypatch.setattr(rates, "wall_ms", lambda: self.now_ms)
        self.begin()

    def begin(self):
        self.followers = {}
        hub = Hub(self.node, Limits(memory_bytes=32 * MIB), {}, 0)
        self.rates = rates.Rates(hub, lambda: self.followers)
        self.sample(0)

    def sample(self, after_ms=2000):
        self.settle()
        self.now_ms += after_ms
        asyncio.run(self.rates.sample(self.now_ms))

    def details(self, name, age_ms, step_ms, watches=False):
        queue = self.vhost.queues[name]
        described = {"messages": queue.ready_count(), "messages_details": {}}
        Past(self.rates, {"lengths": Span(age_ms, step_ms)}, watches=watches).of_queue(
            queue, described
        )
        return described["messages_details"]

    def depths(self, *arguments, **options):
        """Oldest first."""
        return [each["sample"] for each in self.details(*arguments, **options)["samples"]][::-1]

    def fill(self, prefix, count):
        for number in range(count):
            self.declare(f"{prefix}{number}", durable=False)
            self.publish(f"{prefix}{number}", [1])
        self.sample()


@pytest.fixture
def broker(monkeypatch):
    return Watched(monkeypatch)


def test_samples_go_back_to_the_start_and_end_with_now(broker):
    broker.declare("q")
    for count in (4, 0, 2):
        broker.publish("q", range(count))
        broker.sample()
    broker.purge("q")
    broker.now_ms += 500
    samples = [(0, 8000), (6, 6000), (4, 4000), (4, 2000), (0, 0)]
    assert broker.details("q", MINUTE_MS, 2000) == {
        "samples": [{"sample": depth, "timestamp": START_MS + at} for depth, at in samples],
        "avg": 2.8,
        "avg_rate": 0.0,
    }


def test_a_restored_backlog_is_no_change_and_takes_no_room(broker):
    broker.declare("q")
    broker.publish("q", range(3))
    broker.restart()
    broker.begin()
    broker.sample()
    assert broker.depths("q", MINUTE_MS, 2000) == [3, 3]
    assert broker.rates.history.get(broker.vhost.queues["q"]) is None


def test_a_followers_past_lasts_from_when_it_joins_until_it_leaves(broker):
    def past(disk_free):
        broker.followers["b"] = SimpleNamespace(mem_used=0, disk_free=disk_free, sockets_used=0)
        broker.sample()
        described = {"disk_free": disk_free, "disk_free_details": {}}
        spans = {"node_stats": Span(MINUTE_MS, 2000)}
        Past(broker.rates, spans, watches=False).of_follower("b", described)
        return [each["sample"] for each in described["disk_free_details"]["samples"]]

    broker.sample()
    assert (past(900), broker.rates.of("b", 3)) == ([900], (0, 0, 0))
    assert past(700) == [700, 900]
    broker.followers.clear()
    broker.sample()
    assert broker.rates.history.get("b") is None
    assert past(500) == [500]


def test_an_idle_broker_looks_at_no_queue(broker, monkeypatch):
    broker.fill("q", 3)
    monkeypatch.setattr(rates, "depth_counts", None)
    broker.sample(HOUR_MS - 2000)
    assert broker.depths("q0", HOUR_MS, 30 * MINUTE_MS) == [0, 1, 1]


def test_the_ledger_counts_it_and_gets_it_back(broker):
    broker.fill("warm", 1)
    memory = broker.node.memory
    before = memory.rate_bytes
    broker.fill("q", 100)
    assert memory.rate_bytes - before > 100 * 600
    for number in range(100):
        broker.delete(f"q{number}")
    broker.sample()
    assert memory.rate_bytes - before < 2000
    broker.fill("q", 100)
    kept, used = memory.rate_bytes, memory.used_bytes()
    broker.rates.reset()
    assert (memory.rate_bytes, used - memory.used_bytes()) == (0, kept)


def test_a_crowd_of_queues_stays_in_its_share_and_costs_no_busy_one_its_past(broker):
    memory, share_bytes = broker.node.memory, 100_000
    memory.quarter_bytes = 4 * share_bytes
    broker.fill("first", 1)
    broker.fill("crowd", 200)
    for _ in range(12):
        for name in broker.vhost.queues:
            broker.publish(name, [1])
        broker.sample()
        assert share_bytes / 2 < memory.rate_bytes <= share_bytes
    assert broker.depths("first0", MINUTE_MS, 2000) == [0, 1, *range(1, 14)]
    assert broker.depths("crowd199", MINUTE_MS, 2000, watches=True) == [13]

    broker.publish("crowd199", [1])
    broker.sample()
    assert broker.depths("crowd199", MINUTE_MS, 2000) == [13, 14]

    broker.sample(HOUR_MS)
    for _ in range(2):
        broker.publish("crowd198", [1])
        broker.sample()
    assert broker.depths("crowd198", MINUTE_MS, 2000) == [14, 15]


def test_a_clock_that_is_set_back_starts_the_history_anew(broker):
    broker.fill("q", 1)
    broker.sample(-HOUR_MS)
    broker.publish("q0", [1])
    broker.sample()
    assert broker.depths("q0", MINUTE_MS, 2000) == [1, 2]
