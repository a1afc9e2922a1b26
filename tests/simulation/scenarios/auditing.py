"""The audit log has an entry for each stored change that a crash keeps, and for no other."""

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.slow_hashes import ARGON2ID
from leveret.broker.engine.node.audit_log import ADMINISTRATION, CATEGORIES, TOPOLOGY, read_entry
from leveret.broker.engine.operations import admin
from simulation.audit import audit_messages

_USER = "audited"


def change_user(client):
    """Its tag counts its changes. So many come that the oldest entries have to go."""
    node = client.machine.node
    for _ in range(client.random.choice([1, 1, 6])):
        count = _changes(node) + 1
        user = admin.put_user(node, _USER, [str(count)], _password(count) if count % 2 else None)
        if not count % 2:
            admin.upgrade_password(node, _USER, user.password, _password(count))
    client.machine.wake()


def check(machine):
    node = machine.node
    entries = {name: list(map(read_entry, audit_messages(machine, name))) for name in CATEGORIES}
    everything = [entry for category in entries.values() for entry in category]
    assert len({entry["id"] for entry in everything}) == len(everything)

    tags = [int(e["details"]["tags"][0]) for e in everything if e["action"] == "user.tags.set"]
    is_pushed_out = not tags and node.audit_log.coverage(ADMINISTRATION).dropped > 0
    assert is_pushed_out or tags == list(range(1, _changes(node) + 1))[-len(tags) :]
    if tags and tags[0] > 1:
        machine.seen["audit entries dropped"] += 1

    if _changes(node):
        assert node.users[_USER].password == _password(_changes(node))

    last = {entry["object"]: entry for entry in entries[TOPOLOGY] if "exchange." in entry["action"]}
    if "x" in last:
        assert (last["x"]["action"] == "exchange.created") == ("x" in node.vhosts["/"].exchanges)


def tear_down(machine):
    """Stop and empty the log, so that the store can be seen to keep nothing else."""
    check(machine)
    machine.node.events.auditor = None
    if _USER in machine.node.users:
        admin.delete_user(machine.node, _USER)
    for lane in filter(None, map(machine.node.audit_log.lane, CATEGORIES)):
        machine.store.drop(lane)
    machine.wake()


def _password(count):
    """Odd changes set one, and even ones upgrade it. The engine never looks inside a hash."""
    if count % 2:
        return Password(f"weak {count}", is_guest=True)
    return Password(f"strong {count}", ARGON2ID, is_guest=True, upgraded_from=f"weak {count - 1}")


def _changes(node):
    return int(node.users[_USER].tags[0]) if _USER in node.users else 0


STEPS = {change_user: 1}
