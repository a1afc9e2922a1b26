"""Looking inside a broker without disturbing it: what it holds, and whether its counts agree."""

from collections import Counter

from leveret.broker.engine.core.memory import HISTORY_BYTES
from leveret.broker.engine.node.audit_log import CATEGORIES
from leveret.broker.engine.vhosts.vhost import STANDARD_EXCHANGES
from leveret.storage.formats.blocks import EncodedPage
from leveret.storage.formats.packfile import read_pages
from leveret.storage.formats.states import OUT, READY
from leveret.storage.lanes.page import SLOT_BYTES
from simulation.client import origin
from simulation.model import DELAYED, DUE, Found
from simulation.stream_model import STREAM
from support.amqp_wire import decode_properties


def definitions(machine):
    vhost = machine.node.vhosts["/"]
    found = {("queue", name) for name in vhost.queues}
    for name, exchange in vhost.exchanges.items():
        if name not in STANDARD_EXCHANGES:
            found.add(("exchange", name))
        found |= {("binding", name, each.destination.name) for each in exchange.bindings.values()}
    return found


def messages(machine):
    found = []
    for name, queue in _holders(machine).items():
        for lane in queue.lanes if name != STREAM else ():
            for page in lane.pages:
                for seq, _, message in _live_slots(machine, page):
                    headers = decode_properties(message.properties).get("headers", {})
                    failures = lane.failures.get(seq, 0)
                    source = DUE if name == DELAYED else origin(name, headers)
                    found.append(Found(name, source, message.body, failures))
    return found


def stream(machine):
    """The stream's next offset, and its bodies."""
    queue = _holders(machine).get(STREAM)
    if queue is None or not queue.lanes:
        return 0, []
    (lane,) = queue.lanes
    slots = [slot for page in lane.pages for slot in _live_slots(machine, page)]
    return lane.next_seq, [message.body for _, _, message in slots]


def audit_messages(machine, category):
    lane = machine.node.audit_log.lane(category)
    pages = lane.pages if lane else []
    return [message for page in pages for _, _, message in _live_slots(machine, page)]


def bodies_in(machine, lane):
    """By sequence number."""
    slots = [slot for page in lane.pages for slot in _live_slots(machine, page)]
    return {seq: message.body for seq, _, message in slots}


def check_counters(machine):
    """Work out afresh every number that the store keeps up as it goes."""
    contents, pager = machine.store.contents, machine.store.pager
    queues = _holders(machine).values()
    keys = [
        each
        for q in queues
        if getattr(q, "deduplicator", None)
        for each in (q.deduplicator.window, q.deduplicator.queued)
    ]
    owned = {lane for q in [*queues, *machine.node.vhosts["/"].deleted_queues] for lane in q.lanes}
    channels = [each for client in machine.hub.connections for each in client.list_channels()]
    commits = [each.transaction._open for each in channels if each.transaction]
    owned |= {each.spool for each in [*commits, *machine.node.vhosts["/"].commits] if each.spool}
    owned |= {each.spool for each in machine.node.vhosts["/"].fanouts.line}
    owned |= set(filter(None, map(machine.node.audit_log.lane, CATEGORIES)))
    histories = machine.node.histories.of(machine.node.vhosts["/"])
    owned |= {lane for history in histories for lane in history.lanes()}
    assert owned | {each.lane for each in keys} == set(contents.lanes.values())
    index_bytes = sum(each.index.memory_bytes() for each in keys) + HISTORY_BYTES * len(histories)
    assert machine.node.memory.index_bytes == index_bytes
    guessed = {lane for history in histories for lane in history.bodies.lanes()}
    pages = [page for lane in contents.lanes.values() for page in lane.pages]
    for page in pages:
        slots = _live_slots(machine, page)
        ready = [len(message.body) for _, state, message in slots if state & READY]
        out = [len(message.body) for _, state, message in slots if state & OUT]
        assert page.live == len(ready) + len(out) > 0
        assert (page.ready, page.out_bytes) == (len(ready), sum(out))
        assert page.ready_bytes == sum(ready) or page.lane in guessed
    for lane in contents.lanes.values():
        assert lane.ready == sum(page.ready for page in lane.pages)
        assert lane.ready_bytes == sum(page.ready_bytes for page in lane.pages)
        assert all(map(lane.holds, lane.failures))
        assert lane.deferred.keys() <= lane.failures.keys()
    pages += [page for discarded in pager.discarded for page in discarded]
    for pack in contents.packs.values():
        own = [page for page in pages if page.pack is pack]
        assert pack.live_pages == len(own) == sum(pack.alive)
        assert pack.live_bytes == sum(map(pack.stored_bytes, own))

    assert set(pager.unwritten) == {page for page in pages if page.pack is None}
    assert set(pager.touched) <= set(pages) - set(pager.unwritten)
    holders = Counter(each for page in pager.unwritten for each in page.messages if each)
    assert all(message.holders == count for message, count in holders.items())
    footprints = sum(message.footprint_bytes() for message in holders)
    blocks = sum(len(each.block) for each in pager.encoded.values())
    blocks += sum(draft.counted_bytes for draft in pager.drafts.values())
    assert pager.unwritten_bytes == footprints + SLOT_BYTES * holders.total() + blocks
    encoded = pager.encoded.keys() | pager.drafts.keys()
    assert encoded == {page for page in pager.unwritten if not page.is_resident()}
    assert pager.encoded.keys() <= pager.retired.keys() <= pager.unwritten.keys()
    assert pager.retired_bytes == sum(pager.retired.values())
    machine.seen["page encoded"] += bool(pager.encoded)
    # A cached page is charged as it was when it came in, whatever has been settled since.
    cached = [each for page in pages if page.pack for each in page.messages if each]
    assert pager.cached_bytes >= sum(message.footprint_bytes() for message in cached)
    assert bool(pager.cached_bytes) == any(page.messages for page in pages if page.pack)
    assert pager.written_pages == len(pages) - len(pager.unwritten)
    assert pager.failure_count == sum(len(lane.failures) for lane in contents.lanes.values())


def check_timers(machine):
    """Once the engine is idle, nothing that it should have acted on by now is still waiting."""
    machine.run_until_idle()
    now_ms = machine.node.scheduler.now_ms
    for name, queue in machine.node.vhosts["/"].queues.items():
        for lane in queue.lanes if name != STREAM else ():
            assert all(ms >= now_ms for ms in lane.deferred.values()), f"{name}: a retry is overdue"
            slots = (slot for page in lane.pages for slot in _live_slots(machine, page))
            if front := next((message for _, state, message in slots if state & READY), None):
                ttls = front.ttl_ms, queue.arguments.get("x-message-ttl", -1)
                is_overdue = any(0 <= ttl_ms < now_ms - front.time_ms for ttl_ms in ttls)
                assert not is_overdue, f"{name}: an expiry is overdue"


def _holders(machine):
    vhost = machine.node.vhosts["/"]
    return vhost.queues | {
        name: x.own_queue() for name, x in vhost.exchanges.items() if x.own_queue()
    }


def _live_slots(machine, page):
    if page.is_resident():
        stored = page.messages
    elif page in machine.store.pager.drafts:  # Closing it would disturb the broker.
        block = machine.store.pager.drafts[page]._chunks.buffer.getvalue()
        stored = EncodedPage(block, 0, 0).decode(page.slots())
    elif page.pack is None:
        stored = machine.store.pager.encoded[page].decode(page.slots())
    else:
        [stored] = read_pages(machine.disk, [page.pack.extent(page)])
    slots = enumerate(zip(page.copy_states(), stored, strict=True), page.first_seq)
    return [(seq, state, message) for seq, (state, message) in slots if state]
