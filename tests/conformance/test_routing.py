import pytest

from support.amqp_client import unique
from support.amqp_wire import Field


def test_direct_matches_the_whole_key_exactly(ch):
    exchange = ch.exchange("direct")
    queues = [ch.bound_queue(exchange, key) for key in ("a.b", "a.b", "a.*", "")]
    for key in ("a.b", "A.B", "a", "a.*", ""):
        ch.publish(exchange, key, key)
    assert [ch.drain(queue) for queue in queues] == [["a.b"], ["a.b"], ["a.*"], [""]]


def test_fanout_ignores_keys_and_gives_each_queue_one_copy(ch):
    exchange = ch.exchange("fanout")
    once, twice = ch.bound_queue(exchange, "a"), ch.bound_queue(exchange, "a")
    ch.bind(twice, exchange, "b")
    ch.publish(exchange, "other", "m")
    assert (ch.drain(once), ch.drain(twice)) == (["m"], ["m"])


TOPIC_KEYS = ["", ".", "a", "a.", "a.b", "a..c", "a.b.c", "a.b.b.c", "ab", "a*"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("", [""]),
        ("*", ["a", "ab", "a*"]),
        ("*.*", [".", "a.", "a.b"]),
        ("#.#", TOPIC_KEYS),
        ("a.#", ["a", "a.", "a.b", "a..c", "a.b.c", "a.b.b.c"]),
        ("a.*.c", ["a..c", "a.b.c"]),
        ("#.b.#", ["a.b", "a.b.c", "a.b.b.c"]),
        ("a*", ["a*"]),
    ],
    ids=lambda value: repr(value) if isinstance(value, str) else "",
)
def test_topic_pattern_matches(ch, pattern, matched):
    exchange = ch.exchange("topic")
    queue = ch.bound_queue(exchange, pattern)
    for key in TOPIC_KEYS:
        ch.publish(exchange, key, key)
    assert ch.drain(queue) == matched


HEADER_SETS = {
    "empty": {},
    "a": {"a": 1},
    "a+b": {"a": 1, "b": 2},
    "a+wrong-b": {"a": 1, "b": 3},
    "x": {"x-c": 3},
    "a+b+x": {"a": 1, "b": 2, "x-c": 3},
}


@pytest.mark.parametrize(
    ("mode", "matched"),
    [
        (None, ["a+b", "a+b+x"]),
        ("all", ["a+b", "a+b+x"]),
        ("any", ["a", "a+b", "a+wrong-b", "a+b+x"]),
        ("all-with-x", ["a+b+x"]),
        ("any-with-x", ["a", "a+b", "a+wrong-b", "x", "a+b+x"]),
    ],
)
def test_headers_match_mode(ch, mode, matched):
    exchange = ch.exchange("headers")
    arguments = HEADER_SETS["a+b+x"] | ({"x-match": mode} if mode else {})
    queue = ch.bound_queue(exchange, "ignored", arguments)
    for label, headers in HEADER_SETS.items():
        ch.publish(exchange, "", label, headers=headers)
    assert ch.drain(queue) == matched


def test_headers_void_binding_value_asks_only_for_presence(ch):
    exchange = ch.exchange("headers")
    queue = ch.bound_queue(exchange, arguments={"k": None})
    for label, headers in {"text": {"k": "v"}, "void": {"k": None}, "absent": {"j": 1}}.items():
        ch.publish(exchange, "", label, headers=headers)
    assert ch.drain(queue) == ["text", "void"]


def test_headers_integers_match_across_widths_but_not_strings(ch):
    exchange = ch.exchange("headers")
    queue = ch.bound_queue(exchange, arguments={"n": Field("s", 7)})
    for tag in "bBsuIil":
        ch.publish(exchange, "", tag, headers={"n": Field(tag, 7)})
    ch.publish(exchange, "", "string", headers={"n": "7"})
    assert ch.drain(queue) == list("bBsuIil")


def test_headers_binding_with_an_unknown_match_mode_is_406(ch):
    exchange = ch.exchange("headers")
    with ch.fails(406):
        ch.bound_queue(exchange, arguments={"x-match": "some"})


def test_cc_and_bcc_add_routing_keys_and_bcc_is_stripped(ch):
    exchange = ch.exchange("direct")
    queues = [ch.bound_queue(exchange, key) for key in ("to", "cc", "bcc")]
    ch.publish(exchange, "to", headers={"CC": ["cc", "to"], "BCC": ["bcc"]})
    for queue in queues:
        [message] = ch.take(queue, 1)
        assert (message.routing_key, message.headers) == ("to", {"CC": ["cc", "to"]})


def test_cc_that_is_not_an_array_is_406(plain):
    with plain.fails(406):
        plain.publish("", unique(), headers={"CC": "key"})


def test_alternate_exchange_gets_only_what_is_otherwise_unroutable(ch):
    alternate = ch.exchange("fanout")
    exchange = ch.exchange("direct", {"alternate-exchange": alternate})
    routed, leftovers = ch.bound_queue(exchange, "known"), ch.bound_queue(alternate)
    ch.publish(exchange, "known", "routed")
    ch.publish(exchange, "unknown", mandatory=True)
    [message] = ch.take(leftovers, 1)
    assert (message.exchange, message.routing_key) == (exchange, "unknown")
    assert ch.drain(routed) == ["routed"]
    ch.assert_quiet()


def test_alternate_exchanges_chain_and_a_cycle_ends_in_a_return(ch):
    first, second, third = unique(), unique(), unique()
    for name, alternate in [(first, second), (second, third), (third, first)]:
        ch.exchange("direct", {"alternate-exchange": alternate}, name=name)
    queue = ch.bound_queue(third, "deep")
    ch.publish(first, "deep", "found", mandatory=True)
    ch.publish(first, "nowhere", "lost", mandatory=True)
    assert ch.drain(queue) == ["found"]
    assert ch.expect("basic.return").text == "lost"


def test_exchange_binding_forwards_under_the_original_name_until_unbound(ch):
    source, destination = ch.exchange("topic"), ch.exchange("direct")
    ch.link(source, destination, "a.*")
    queue = ch.bound_queue(destination, "a.b")
    ch.publish(source, "a.b", "both match")
    ch.publish(source, "a.c", "only the first matches")
    ch.call("exchange.unbind", source=source, destination=destination, routing_key="a.*")
    ch.publish(source, "a.b", "unbound")
    [message] = ch.take(queue, 1)
    assert (message.exchange, message.text) == (source, "both match")


def test_exchange_binding_cycle_gives_each_queue_one_copy(ch):
    one, two = ch.exchange("fanout"), ch.exchange("fanout")
    for source, destination in [(one, two), (two, one), (one, one)]:
        ch.link(source, destination)
    queue = ch.bind(ch.bound_queue(one), two)
    ch.publish(one, "", "m")
    assert ch.drain(queue) == ["m"]


@pytest.mark.parametrize(("bound", "sent"), [("v", b"v"), (b"w", "w"), (Field("T", 1), 1)])
def test_headers_match_the_same_value_in_another_type(ch, bound, sent):
    exchange = ch.exchange("headers")
    queue = ch.bound_queue(exchange, arguments={"h": bound})
    ch.publish(exchange, "", "m", headers={"h": sent})
    assert ch.drain(queue) == ["m"]
