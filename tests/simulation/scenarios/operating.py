"""What an operator does meanwhile: moving and deleting messages, and changing policies."""

from leveret.broker.engine.operations.finding import open_browser, remove
from leveret.broker.engine.operations.moves import Move
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.selection import STATES, Ids, Selection
from simulation.model import DUE, GRAVE, Kind, number_of, siding
from simulation.scenarios.dead_letters import any_mortal_queue, reject_several
from simulation.scenarios.topology import any_queue, declare

_GOVERNED = "governed"
_TO_GRAVE = {"dead-letter-exchange": "", "dead-letter-routing-key": GRAVE}


def set_up(client):
    """A crash may have come while the policy was away."""
    _put_policy(client, "to-grave", _GOVERNED, _TO_GRAVE)


def move(client):
    """It runs on beside the steps that follow."""
    model, node, queue = client.model, client.machine.node, any_queue(client)
    declare(client, siding(queue), Kind({}))
    if model.queues[queue].dead_letters:
        reject_several(client, queue)
    client.catch_up()
    for copy in model.copies_of(queue):
        if not copy.consumed and not copy.has_left:
            copy.is_in_move = True
            copy.places |= {siding(queue)} if copy.is_logged or copy.persistent else set()
    Move(Session(node.vhosts["/"], node.users["guest"]), queue, siding(queue), lambda: "")
    client.machine.wake()


def delete_message(client):
    """One that a search has found, which is then looked up by its id, as the API does."""
    machine, name = client.machine, client.random.choice([any_queue(client), DUE])
    client.catch_up()
    session = Session(machine.node.vhosts["/"], machine.node.users["guest"])
    seen = _search(machine, session, name, Selection(STATES)) if name in client.model.queues else []
    if not seen:
        return
    chosen, queue = client.random.choice(seen), session.vhost.queues[name]
    by_id = Selection(STATES, ids=Ids(machine.store, [chosen.id()]))
    for found in _search(machine, session, name, by_id):
        assert found.message.body == chosen.message.body, "an id names another message"
        machine.run_until(lambda: not queue.pauses)
        if remove(session, queue, found):
            client.consumed(client.model.copies[name, number_of(found.message.body)])
            machine.wake()


def _search(machine, session, name, selection):
    browser, found = open_browser(session, name, selection), []
    while not browser.is_done():
        slices = []
        browser.read(slices.append)
        machine.wake()
        machine.run_until(lambda slices=slices: slices)
        found += slices[0]
    return found


def change_limits(client):
    queue = any_mortal_queue(client)
    if client.model.queues[queue].dead_letters and queue != _GOVERNED:
        reject_several(client, queue)
        limits = [{"message-ttl": 50}, {"message-ttl": 5000}, {"max-length": 2}, {"expires": 10**9}]
        _put_policy(client, queue, queue, client.random.choice(limits))


def withdraw_policy(client):
    """What was rejected under a policy is dead-lettered, though the policy goes at once."""
    if _GOVERNED not in client.model.queues:
        declare(client, _GOVERNED, Kind({}, dead_letters_by_policy=True))
    reject_several(client, _GOVERNED)
    client.catch_up()
    for copy in client.model.copies_of(_GOVERNED):
        copy.released |= copy.has_expiration and not copy.has_left  # It may expire meanwhile.
    client.machine.node.vhosts["/"].parameters.delete("policy", "to-grave")
    client.machine.wake()
    client.machine.run_for(client.random.choice([1, 500]))
    set_up(client)


def _put_policy(client, name, queue, definition):
    policy = {"pattern": f"^{queue}$", "definition": definition}
    client.machine.node.vhosts["/"].parameters.put("policy", name, policy)
    client.machine.wake()


STEPS = {move: 2, delete_message: 3, change_limits: 2, withdraw_policy: 1}
