import random

import pytest

from leveret.broker.auth.access import Access
from leveret.broker.auth.patterns import Pattern
from leveret.broker.auth.users import Permissions
from leveret.broker.engine.core.catalog import PARAMETER, make_key
from leveret.broker.engine.operations import admin
from leveret.protocol.content.errors import ChannelError
from leveret.storage.disks.memory_disk import MemoryDisk
from support.engine import idle_node
from support.hosted import Hosted
from support.management import Management

# Each is what RabbitMQ 4.2 does.
MEANINGS = [
    ("orders", "all.orders.eu", "order"),
    (r"^(?!amq\.)", "orders", "amq.gen-1"),
    ("^[[:digit:]]+$", "42", "d:"),
    (r"^\w+$", "cafe", "café"),
    (r"^\d$", "3", "٣"),
    ("^caf..$", "café", "cafe"),
    ("(?i)^éa$", "éA", "Éa"),
    ("^(billing){e}$", "billing{e}", "payroll"),
    (r"^\Qa.b\E$", "a.b", "axb"),
    (r"^\Qa.b", "a.b", "axb"),
    (r"^\x{61}$", "a", "x{61}"),
    (r"^\xff$", "\udcff", "ÿ"),
    ("(?x) ^ a $ # only a", "a", "ab"),
    (r"(\((?:[a-z]|(?1))*\))$", "(a(b))", "(a"),
    ("(*COMMIT)ab", "ab", "aab"),
    ("^.*a.*b.*c$", "abc" + "ab" * 20 + "c", "ab" * 20),
    ("^(" + "|".join(f"queue-{n}" for n in range(1000)) + ")$", "queue-999", "queue-1000"),
]


@pytest.mark.parametrize(("pattern", "matched", "unmatched"), MEANINGS, ids=lambda x: ascii(x[:20]))
def test_patterns_mean_what_they_do_in_rabbitmq(pattern, matched, unmatched):
    assert Pattern(pattern).search(matched)
    assert not Pattern(pattern).search(unmatched)


@pytest.mark.parametrize(
    ("source", "prefixes"),
    [
        (".*", [""]),
        (r"^shop\.", ["shop."]),
        (r"^café-.*", ["café-"]),
        (r"^shop\.(?:eu|a\|b|)\..*", ["shop.eu.", "shop.a|b.", "shop.."]),
        *((each, []) for each in ("^$", r"^a\.*", "^a.*$", r"^\d", "^ab?", "^(a|b)+", "^(?!a)")),
    ],
)
def test_the_prefixes_of_a_pattern(source, prefixes):
    assert list(Pattern(source).prefixes()) == prefixes


def test_whatever_begins_with_a_prefix_matches():
    chance, found = random.Random(1), 0
    parts = [*"aaad.^$|()()?*+[]{}1\\\n#é", r"\.", r"\\", r"\|", ".*", "(?:", "(a|b)"]
    for _ in range(5000):
        try:
            pattern = Pattern(source := "".join(chance.choices(parts, k=chance.randrange(6))))
        except ChannelError:
            continue
        for prefix in pattern.prefixes():
            found += 1
            assert all(pattern.search(prefix + rest) for rest in ("", "z", "\nz")), source
    assert found > 1000


def test_unicode_can_be_asked_for():
    pattern = Pattern(r"(*UTF)(*UCP)^\w{4}$")
    assert pattern.search("café")
    assert not pattern.search("caf\udcff")


SLOW_FROM_EACH_POSITION = r"(?:a|a){10}(?:\B\B\B\B){500}[bc]|!"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (r"^(\w|\w\w)+$|!", "match limit"),
        (r"(*LIMIT_MATCH=10000000)^(?:a|a){16}[bc]|!", "match limit"),
        ("()" * 2000 + "a+!", "heap limit"),
        (SLOW_FROM_EACH_POSITION, "too long"),
    ],
    ids=["steps", "raised steps", "memory", "time"],
)
def test_a_search_that_is_too_much_work_is_given_up_and_logged_once(caplog, source, cause):
    pattern = Pattern(source)
    for _ in range(2):
        assert not pattern.search("a" * 250 + "!")
    assert caplog.text.count("gave up matching") == 1
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("(a", r"'\(a': .* position 2; missing closing parenthesis"),
        ("*", "quantifier"),
        ("((ab){1000}){1000}", "too large"),
        (f"(?#{'x' * 70_000})", "longer than 65536 bytes"),
    ],
    ids=["unclosed", "wildcard", "compiled size", "written size"],
)
def test_an_invalid_pattern_is_refused_with_its_cause(source, cause):
    with pytest.raises(ChannelError, match=f"invalid regular expression .*{cause}"):
        Pattern(source)


@pytest.mark.parametrize("name", ["a.b", ".*", "a|", r"\Q", "(", "a-z", "{vhost}", "é #", "\udcff"])
def test_a_name_in_a_topic_permission_is_only_text(name):
    node = idle_node()
    node.add_vhost("v+")
    access = Access(admin.put_user(node, name, [], None), "v+")
    admin.set_topic_permissions(node, name, "v+", "x", write="^{vhost}/{username}$", read="")
    access.check_topic("write", "x", f"v+/{name}")
    for key in (f"vv/{name}", "v+/axb", "v+/a", "v+/v+"):
        with pytest.raises(ChannelError):
            access.check_topic("write", "x", key)


def test_stored_patterns_that_pcre_refuses_match_nothing(host, caplog):
    old = r"(?V1).*"  # The `regex` package took this.

    def store(node):
        user = node.users["guest"]
        user.permissions["/"] = Permissions({"configure": ".*", "write": ".*", "read": old})
        user.topic_permissions["/"] = {"amq.topic": Permissions({"write": old, "read": old})}
        node.save_user(user)
        value = {"pattern": f"{old}|", "definition": {"max-length": 0}}
        entry = {"vhost": "/", "component": "policy", "name": "p", "value": value}
        node.catalog.save(make_key(PARAMETER, "/", "policy", "p"), entry)

    disk = MemoryDisk()
    with Hosted(disk) as first:
        first.run(store)
    connection = host(disk=disk).connect()
    assert "matches nothing until it is replaced" in caplog.text
    assert f"{old}|" in caplog.text
    channel = connection.channel(confirm=True)
    channel.put(channel.queue(name="q"), "kept")
    assert channel.call("queue.declare", queue="q", passive=True).message_count == 1
    with channel.fails(403):
        channel.get("q")
    channel = connection.channel()
    with channel.fails(403):
        channel.publish("amq.topic", "key")


@pytest.mark.parametrize(
    "policy",
    [
        {"pattern": "(?V1)", "definition": {"max-length": 1}},
        {"pattern": "", "definition": {"federation-upstream-pattern": "(?V1)"}},
    ],
)
def test_a_new_policy_must_have_valid_patterns(policy):
    with pytest.raises(ChannelError, match="invalid regular expression"):
        idle_node().add_vhost("/").parameters.put("policy", "p", policy)


def test_list_filters_take_pcre_and_refuse_what_is_slow(make_daemon):
    api = Management(make_daemon("--in-memory", management=True).start().management_port)
    for name in ["Jobs", "caf%C3%A9", *("a" * n for n in range(240, 250))]:
        api.put(f"queues/%2F/{name}")

    def find(name, use_regex="true"):
        return api.request("GET", f"queues?columns=name&use_regex={use_regex}&name={name}")

    assert find(r"^(?=j)\w%2B$").body == [{"name": "Jobs"}]
    assert find("F%C3%89", "false").body == [{"name": "café"}]
    refusal = find(SLOW_FROM_EACH_POSITION)
    assert (refusal.status, "takes too long" in refusal.body["reason"]) == (400, True)
