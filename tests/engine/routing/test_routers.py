"""Each indexed router agrees with the plainest statement of its rule, as bindings come and go."""

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.headers import HeadersRouter
from leveret.broker.engine.routing.routers.topic import TopicRouter
from leveret.protocol.content.properties import Properties
from support.engine import idle_node

VHOST = idle_node().add_vhost("/")
EXCHANGE = VHOST.exchange("amq.topic")

seeded = settings(derandomize=True, max_examples=200, deadline=None)


def matches(router, bindings, removed, key="", headers=None):
    """Add the bindings, remove those at the given indexes, and return those left and found."""
    for binding in bindings:
        router.add(binding)
    for index in removed & set(range(len(bindings))):
        router.remove(bindings[index])
    properties = Properties()
    properties.put("headers", headers or {})
    found = []
    router.match(key, LazyProperties(properties.encode()), found)
    return [binding for index, binding in enumerate(bindings) if index not in removed], set(found)


def topic_rule(pattern, key):
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(topic_rule(pattern[1:], key[skipped:]) for skipped in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and topic_rule(pattern[1:], key[1:])


def words(key):
    return key.split(".") if key else []


keys = st.lists(st.sampled_from(["a", "前端", "", "*", "#"]), max_size=5).map(".".join)
removals = st.sets(st.integers(0, 7), max_size=3)


@seeded
@given(st.lists(keys, max_size=8), removals, keys)
def test_topic_router(patterns, removed, key):
    bindings = [Binding(EXCHANGE, EXCHANGE, pattern, {}) for pattern in patterns]
    left, found = matches(TopicRouter(), bindings, removed, key)
    assert found == {binding for binding in left if topic_rule(words(binding.key), words(key))}


def headers_rule(arguments, headers):
    mode = arguments["x-match"]
    met = [
        name in headers and (wanted is None or same(headers[name], wanted))
        for name, wanted in arguments.items()
        if name != "x-match" and (mode.endswith("with-x") or not name.startswith("x-"))
    ]
    return all(met) if mode.startswith("all") else any(met)


def same(one, other):
    one, other = (each.decode() if isinstance(each, bytes) else each for each in (one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


values = st.sampled_from([None, True, 1, 1.0, 2.5, "1", b"1", [1], {"a": 1}])
tables = st.dictionaries(st.sampled_from(["a", "b", "x-c"]), values)
modes = st.sampled_from(["all", "any", "all-with-x", "any-with-x"])


@seeded
@given(st.lists(st.tuples(tables, modes), max_size=8), removals, tables)
def test_headers_router(patterns, removed, headers):
    bindings = [Binding(EXCHANGE, EXCHANGE, "", table | {"x-match": m}) for table, m in patterns]
    left, found = matches(HeadersRouter(), bindings, removed, headers=headers)
    assert found == {binding for binding in left if headers_rule(binding.arguments, headers)}
