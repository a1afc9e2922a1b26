"""Power fails during moves and replays. Every message is then in exactly one queue."""

from contextlib import suppress
from random import Random

from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.operations.job_log import JobLog
from leveret.broker.engine.operations.moves import Move
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.selection import Selection
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from simulation import audit
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes

COUNT = 60


def log_in(machine):
    machine.fuse = None
    machine.boot()
    return Session(machine.node.vhosts["/"], machine.node.users["guest"])


def fill(machine):
    session, properties = log_in(machine), Properties()
    properties.put("headers", {"x-death": [{"queue": "work"}]})
    flags = {"durable": True, "exclusive": False, "auto_delete": False}
    session.declare_queue("work", {}, **flags)
    dead = session.declare_queue("dead", {}, **flags).value
    for number in range(COUNT):
        message = Message(make_address("", "dead"), properties.encode(), b"%d" % number, 0)
        message.persistent = True
        dead.enqueue(message)
    position = machine.store.barrier()
    machine.run_until(lambda: machine.store.committed() >= position)
    return session


def crash_until_moved(seed):
    """Returns how many crashes came with the messages split between the queues."""
    random = Random(seed)
    machine = Machine(random, tiny_sizes(random))
    session, splits, state = fill(machine), 0, "running"
    while state == "running":
        move = Move(session, "dead", random.choice(["work", None]), lambda: "")
        machine.fuse = random.randrange(60)
        with suppress(Crash):
            machine.run_until(lambda move=move: move.state != "running")
            audit.check_counters(machine)
        state = move.state
        machine.disk.lose_power()
        session = log_in(machine)
        found = {"work": [], "dead": []}
        for message in audit.messages(machine):
            found[message.place].append(int(message.body))
        assert found["work"] + found["dead"] == list(range(COUNT)), f"seed {seed}"
        splits += all(found.values())
    assert (state, found["dead"]) == ("done", []), f"seed {seed}"
    return splits


def test_a_crash_neither_loses_nor_repeats_a_moved_message():
    assert sum(map(crash_until_moved, range(30))) > 30


def crash_amid_records(seed):
    """Returns whether the crash came with the messages split between the queues."""
    random = Random(seed)
    machine = Machine(random, tiny_sizes(random))
    move, log = Move(fill(machine), "dead", "work", lambda: ""), JobLog(machine.node.catalog)

    def record():
        log.save({"id": "j", "started_at": 0, "state": move.state, "moved": move.moved})
        return move.state != "running"

    record()
    machine.fuse = random.randrange(60)
    with suppress(Crash):
        machine.run_until(record)
    machine.disk.lose_power()
    log_in(machine)
    moved = sum(message.place == "work" for message in audit.messages(machine))
    found = JobLog(machine.node.catalog).records.get("j")
    if found is None:
        assert moved == 0, f"seed {seed}"
    else:
        assert found["moved"] <= moved, f"seed {seed}"
        assert found["state"] == "interrupted" or moved == COUNT, f"seed {seed}"
    return 0 < moved < COUNT


def test_a_move_that_has_done_anything_leaves_a_record_that_claims_no_more():
    assert sum(map(crash_amid_records, range(20))) > 5


def test_a_crash_leaves_a_filtered_move_in_order_with_the_others_untouched():
    sevens = [number for number in range(COUNT) if "7" in str(number)]
    others, splits = [number for number in range(COUNT) if number not in sevens], 0
    for seed in range(15):
        random = Random(seed)
        machine = Machine(random, tiny_sizes(random))
        selection = Selection(["ready"], MessageFilter(contains="7"))
        move = Move(fill(machine), "dead", "work", lambda: "", selection=selection)
        machine.fuse = random.randrange(40)
        with suppress(Crash):
            machine.run_until(lambda move=move: move.state != "running")
        machine.disk.lose_power()
        log_in(machine)
        found = {"work": [], "dead": []}
        for message in audit.messages(machine):
            found[message.place].append(int(message.body))
        moved = len(found["work"])
        assert found == {"work": sevens[:moved], "dead": sorted(others + sevens[moved:])}, seed
        splits += 0 < moved < len(sevens)
    assert splits > 0
