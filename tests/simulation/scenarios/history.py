"""Histories that an operator's policy turns on, changes and turns off, beside all the other work.

`test_rewinds.py` follows the messages that are brought back.
"""

from leveret.broker.engine.history.departures import runs_of
from leveret.broker.engine.history.events import SEQ_BITS
from leveret.storage.formats.message import Message
from simulation import audit

_POLICY = "operator_policy", "history"
_LONGEST_AGE_MS = 20_000


def keep_history(client):
    definition = {"history-age": client.random.choice(["1s", "20s"])}
    if client.random.random() < 0.3:
        definition["history-bytes"] = client.random.choice([500, 5000])
    pattern = client.random.choice(["", "", "^[ab]"])
    vhost = client.machine.node.vhosts["/"]
    vhost.parameters.put(*_POLICY, {"pattern": pattern, "definition": definition})
    for history in vhost.histories.of(vhost):
        history.events.segment_bytes = 300
    client.machine.wake()


def stop_history(client):
    client.machine.node.vhosts["/"].parameters.delete(*_POLICY)
    client.machine.wake()


def check(machine):
    """Every body is that of a queued message, or is listed as having left: and never both."""
    vhost = machine.node.vhosts["/"]
    for history in vhost.histories.of(vhost):
        history.flush()
        records = audit.bodies_in(machine, history.departures.lane).values()
        runs = [run for body in records for run in runs_of(Message(b"", b"", body, 0))]
        left = [key + index for key, count in runs for index in range(count)]
        kept = _by_key(machine, history.bodies.lanes(), history.bodies.priority_of)
        lanes = [] if history.is_ended else history.bodies.queue_lanes()
        queued = _by_key(machine, lanes, lambda lane, first=history.first_lane_id: lane.id - first)
        assert len(left) == len(set(left)), "a message has left twice"
        assert not queued.keys() & left, "a message has left, and is still there"
        assert kept.keys() <= queued.keys() | left, "a body would be kept for ever"
        assert all(kept.get(key, body) == body for key, body in queued.items())
        machine.seen["history kept"] += bool(kept.keys() & left)
        machine.seen["history copied"] += history.bodies.is_copying
        machine.seen["history of a deleted queue"] += history.is_ended


def tear_down(machine):
    """Those of deleted queues end by themselves."""
    vhost = machine.node.vhosts["/"]
    vhost.parameters.delete(*_POLICY)
    machine.wake()
    if vhost.histories.of(vhost):
        machine.run_for(_LONGEST_AGE_MS + 2000)
        machine.run_until(lambda: not vhost.histories.of(vhost))


def _by_key(machine, lanes, priority_of):
    return {
        priority_of(lane) << SEQ_BITS | seq: body
        for lane in lanes
        for seq, body in audit.bodies_in(machine, lane).items()
    }


STEPS = {keep_history: 1.5, stop_history: 0.3}
