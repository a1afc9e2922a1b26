"""Tags and permissions from a real slapd, by groups and by queries."""

import pytest

from support.amqp_client import ChannelClosedError, eventually, unique
from support.logins import outcome
from support.management import Management
from support.slapd import (
    BASE,
    GROUPS,
    READER,
    READER_PASSWORD,
    group,
    group_entry,
    password_of,
    person,
    person_entry,
)

pytestmark = pytest.mark.identity

USERS = "ann", "bob", "cyd", "dee", "Smith, J+R", "zoë"
MISSING = f'{{in_group, "{group("misspelt")}"}}'
ROLES = [
    {"dn": "CN=Ops, OU=Groups, DC=example, DC=com", "tags": ["administrator"], "vhosts": ["*"]},
    {"dn": group("staff"), "tags": ["management"], "vhosts": ["/"], "read": ".*"},
    {
        "dn": group("engineering"),
        "vhosts": ["/"],
        "configure": "^dev",
        "write": r"^(dev|amq\.topic$)",
        "topics": {"amq.topic": {"write": r"^{username}\."}},
    },
    {"dn": f"cn=R\\, D,{GROUPS}", "tags": ["monitoring"]},
]


def attempt(broker, user, action=lambda channel: None, vhost="/"):
    return outcome(broker.port, user, password_of(user), vhost, action)


def declare(name):
    return lambda channel: channel.queue(name=name)


def publish(key):
    return lambda channel: channel.publish("amq.topic", key)


def tags_of(broker, user):
    api = Management(broker.management_port, f"{user}:{password_of(user)}")
    return api.request("GET", "whoami").body.get("tags")


def test_groups_give_tags_also_through_other_groups(start):
    broker = start(groups=ROLES)
    assert {user: tags_of(broker, user) for user in USERS} == {
        "ann": ["administrator", "management"],
        "bob": ["management", "monitoring"],
        "cyd": None,
        "dee": ["management"],
        "Smith, J+R": ["management"],
        "zoë": ["management"],
    }


def test_groups_give_permissions(start):
    broker = start(groups=ROLES)
    Management(broker.management_port).put("vhosts/other")
    assert [attempt(broker, user, vhost="other") for user in ("ann", "bob")] == ["ok", "vhost"]
    assert attempt(broker, "cyd") == "vhost"
    assert attempt(broker, "bob", declare("dev.jobs")) == "ok"
    assert attempt(broker, "bob", declare("prod.jobs")) == "action"
    assert attempt(broker, "dee", declare("dev.jobs")) == "action"
    assert attempt(broker, "dee", lambda channel: channel.get("dev.jobs")) == "ok"
    assert attempt(broker, "b.b", publish("b.b.x")) == "ok"
    assert attempt(broker, "b.b", publish("bob.x")) == "action"


def test_groups_that_cannot_be_read_refuse_the_login(start, caplog):
    assert attempt(start(groups=ROLES, other_bind="anon"), "ann") == "login"
    assert "the base of the groups is missing, hidden" in caplog.text


@pytest.mark.parametrize(
    ("query", "admitted"),
    [
        ("{constant, false}", ""),
        (f'{{exists, "uid=${{username}},ou=people,{BASE}"}}', "abcdSz"),
        (f'{{exists, "ou=${{vhost}},{BASE}"}}', ""),
        (f'{{in_group, "{group("developers")}"}}', "bSz"),
        (f'{{in_group, "{group("staff")}"}}', ""),
        (f'{{in_group, "{group("ops")}", "owner"}}', "c"),
        (f'{{in_group_nested, "{group("staff")}"}}', "abdSz"),
        (f'{{in_group_nested, "{group("staff")}", "member", one_level}}', "abSz"),
        (f'{{in_group_nested, "{group("staff")}", "owner"}}', ""),
        (f"{{'not', {{in_group, \"{group('ops')}\"}}}}", "bcdSz"),
        (f"{{'not', {MISSING}}}", ""),
        (f"{{'not', {{'and', [{MISSING}, {{constant, true}}]}}}}", ""),
        (f"{{'not', {{exists, \"ou=abroad,{BASE}\"}}}}", ""),
        (f'{{\'or\', [{MISSING}, {{equals, "${{username}}", "dee"}}]}}', "d"),
        ('{\'and\', [{match, "${username}", "e"}, {match, "${username}", "^d"}]}', "d"),
        ('{for, [{username, "ann", {constant, false}}, {username, "bob", {constant, true}}]}', "b"),
        ('{equals, {attribute, "${user_dn}", "employeeType"}, {string, "founder"}}', "a"),
        ('{equals, {attribute, "${user_dn}", "title"}, {attribute, "${user_dn}", "l"}}', ""),
        ('{match, {attribute, "${user_dn}", "mail"}, "^shared@"}', "cd"),
        ('{match, "team-1", {attribute, "${user_dn}", "description"}}', "b"),
    ],
)
def test_each_kind_of_query(start, query, admitted):
    broker = start(vhost_query=query)
    outcomes = {user[0]: attempt(broker, user) for user in USERS}
    assert outcomes == {user[0]: "ok" if user[0] in admitted else "vhost" for user in USERS}


def test_names_are_escaped_in_patterns_and_are_not_searched_for_variables(start):
    broker = start(resource_query='{match, "${name}", "^${username}-"}')
    for user in ("b.b", "${vhost}", "Smith, J+R"):
        assert attempt(broker, user, declare(f"{user}-jobs")) == "ok"
    assert attempt(broker, "b.b", declare("bob-jobs")) == "action"
    assert attempt(broker, "${vhost}", declare("/-jobs")) == "action"


def test_a_queues_name_is_escaped_in_a_dn(start):
    broker = start(resource_query=f'{{in_group, "cn=${{name}},{GROUPS}"}}')
    assert attempt(broker, "bob", declare("R, D")) == "ok"
    assert attempt(broker, "bob", declare("\udcff")) == "action"
    assert attempt(broker, "dee", declare("night,ou=teams")) == "action"


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({}, "ok"),
        ({"other_bind": READER, "other_password": READER_PASSWORD}, "ok"),
        ({"other_bind": READER, "other_password": "stale"}, "vhost"),
        ({"other_bind": "anon"}, "vhost"),
    ],
)
def test_queries_run_as_other_bind(start, other, expected):
    assert attempt(start(vhost_query=f'{{in_group, "{group("ops")}"}}', **other), "ann") == expected


def test_a_user_who_leaves_a_group_loses_what_a_query_gave(start, slapd):
    name = unique("leaver")
    slapd.change(person_entry(name) + group_entry(name, person(name)))
    broker = start({"auth_cache_ttl": 100}, resource_query=f'{{in_group, "{group(name)}"}}')
    connection = broker.connect(name, password_of(name))
    connection.channel().queue(name="jobs")
    slapd.change(f"dn: {group(name)}\nchangetype: delete\n")
    eventually(lambda: is_refused(connection.channel(), "jobs"), "the refusal")


def test_a_password_that_has_changed_is_tried_only_once(start, slapd):
    name = unique("changer")
    slapd.change(person_entry(name))
    broker = start(resource_query='{exists, "${user_dn}"}', connections=1)
    connection = broker.connect(name, password_of(name))
    slapd.change(
        f"dn: {person(name)}\nchangetype: modify\nreplace: userPassword\nuserPassword: x\n"
    )
    assert attempt(broker, "ann") == "ok"
    before = slapd.log
    assert all(is_refused(connection.channel(), queue) for queue in "abc")
    assert slapd.log.removeprefix(before).count(f'BIND dn="{person(name)}"') == 1


def is_refused(channel, queue):
    try:
        channel.queue(name=queue)
    except ChannelClosedError as error:
        error.check((403,))
        return True
    channel.close()
    return False
