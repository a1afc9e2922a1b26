"""An explanation names the queues that a real publish reaches, by hops that join up."""

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.routing.explain import explain
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from support.engine import add_guest, idle_node

EXCHANGES, QUEUES = ["w", "x", "y", "z"], ["a", "b", "a.b"]

types = st.sampled_from(["direct", "fanout", "topic", "headers"])
keys = st.sampled_from(["", "a", "b", "a.b", "a.*", "#"])
tables = st.dictionaries(st.sampled_from(["h", "i"]), st.sampled_from([1, "1"]))
copies = st.dictionaries(st.sampled_from(["CC", "BCC"]), st.lists(keys, max_size=2))
alternates = st.sampled_from([None, "", "missing", *EXCHANGES])
exchanges = st.lists(st.tuples(types, alternates), min_size=4, max_size=4)
bindings = st.lists(
    st.tuples(st.sampled_from(EXCHANGES), st.sampled_from(EXCHANGES + QUEUES), keys, tables),
    min_size=4,
    max_size=14,
)


def build(exchanges, bindings):
    node = idle_node()
    add_guest(node)
    session = Session(node.vhosts["/"], node.users["guest"])
    flags = {"durable": False, "auto_delete": False}
    for name in QUEUES:
        session.declare_queue(name, {}, exclusive=False, **flags)
    for name, (kind, alternate) in zip(EXCHANGES, exchanges, strict=True):
        arguments = {} if alternate is None else {"alternate-exchange": alternate}
        session.declare_exchange(name, kind, arguments, internal=False, **flags)
    for source, name, key, arguments in bindings:
        session.bind(source, "queue" if name in QUEUES else "exchange", name, key, arguments)
    return session


def really_route(session, exchange, key, headers):
    properties, summary = Properties(), Summary()
    properties.put("headers", headers)
    summary.scan(properties.encode())
    message = Message(make_address(exchange, key), properties.encode(), b"", 0)
    return session.producer.admit(message, summary)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(exchanges, bindings, keys, tables, copies)
def test_it_agrees_with_real_routing(exchanges, bindings, key, headers, copies):
    session = build(exchanges, bindings)
    for first in ["", *EXCHANGES]:
        hops, queues = explain(
            session.vhost.routes, session.vhost.exchange(first), key, headers | copies
        )
        routed = really_route(session, first, key, headers | copies)
        assert sorted(queue.name for queue in queues) == sorted(queue.name for queue in routed)

        assert (hops[0].exchange.name, hops[0].via) == (first, "publish")
        bound = {binding.destination for hop in hops for binding in hop.matched}
        assert bound >= {*queues, *(hop.exchange for hop in hops if hop.via == "binding")}
        fallbacks = {hop.exchange.alternate for hop in hops if not hop.matched}
        assert fallbacks >= {hop.exchange.name for hop in hops if hop.via == "alternate"}
        for hop in hops:
            if hop.exchange.name:
                listed = sorted(map(id, hop.matched + hop.unmatched))
                assert listed == sorted(map(id, hop.exchange.bindings.values()))
