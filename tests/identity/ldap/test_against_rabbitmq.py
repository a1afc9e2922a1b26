"""One slapd and one pair of files, on RabbitMQ and on Leveret."""

import bcrypt
import pytest

from leveret.broker.auth.passwords import DEFAULT_ALGORITHM, hash_password
from leveret.broker.auth.slow_hashes import ARGON2ID, BCRYPT
from support.logins import logs_in, outcome
from support.management import Management
from support.rabbitmq import RabbitMQ
from support.slapd import BASE, GROUPS, PEOPLE, READER, READER_PASSWORD, password_of

pytestmark = pytest.mark.rabbitmq

PLUGINS = "rabbitmq_management", "rabbitmq_auth_backend_ldap"
CONF = f"""
auth_backends.1 = internal
auth_backends.2 = ldap
auth_ldap.servers.1 = 127.0.0.1
auth_ldap.port = {{slapd.port}}
auth_ldap.use_starttls = true
auth_ldap.ssl_options.cacertfile = {{slapd.ca_file}}
auth_ldap.ssl_options.verify = verify_peer
auth_ldap.ssl_options.sni = localhost
auth_ldap.dn_lookup_attribute = uid
auth_ldap.dn_lookup_base = {PEOPLE}
auth_ldap.dn_lookup_bind.user_dn = {READER}
auth_ldap.dn_lookup_bind.password = {READER_PASSWORD}
auth_ldap.group_lookup_base = {GROUPS}
"""
ADVANCED = r"""
[{rabbitmq_auth_backend_ldap, [
  {vhost_access_query, {for, [
    {vhost, <<"/">>, {'or', [{in_group, "cn=misspelt,GROUPS"},
                             {in_group_nested, "cn=staff,GROUPS"},
                             {in_group, "cn=ops,GROUPS", "owner"}]}},
    {vhost, <<"people">>, {'and', [{exists, "ou=${vhost},BASE"},
                                   {'not', {in_group, "cn=developers,GROUPS"}}]}}]}},
  {resource_access_query, {for, [
    {permission, configure, {for, [
      {resource, exchange, {in_group, "cn=ops,GROUPS"}},
      {resource, queue, {'or', [
        {match, {string, "${name}"}, {string, "^${username}-"}},
        {match, {string, "${name}"}, {attribute, "${user_dn}", "description"}}]}}]}},
    {permission, write, {'not', {equals, {attribute, "${user_dn}", "employeeType"}, "contractor"}}},
    {permission, read, {constant, true}}]}},
  {topic_access_query, {for, [
    {permission, write, {match, {string, "${routing_key}"}, {string, "^${username}\\."}}},
    {permission, read, {in_group_nested, "cn=staff,GROUPS", "member", one_level}}]}},
  {tag_queries, [
    {administrator, {equals, {attribute, "${user_dn}", "employeeType"}, "chief"}},
    {monitoring, {in_group_nested, "cn=engineering,GROUPS", "member"}},
    {management, {match, {attribute, "${user_dn}", "mail"}, "@example"}}]}]}].
""".replace("GROUPS", GROUPS).replace("BASE", BASE)

ACTIONS = {
    "own queue": lambda channel, user: channel.queue(name=f"{user}-jobs", durable=True),
    "other queue": lambda channel, user: channel.queue(name="eve-jobs", durable=True),
    "team queue": lambda channel, user: channel.queue(name="team-jobs", durable=True),
    "exchange": lambda channel, user: channel.exchange(name="news"),
    "publish": lambda channel, user: channel.publish("amq.direct", "key"),
    "own topic": lambda channel, user: channel.publish("amq.topic", f"{user}.x"),
    "other topic": lambda channel, user: channel.publish("amq.topic", "eve.x"),
    "bind": lambda channel, user: channel.bind("common", "amq.topic", "#"),
}
EXPECTED = {
    "ann": (
        "/ people",
        "own queue, exchange, publish, own topic, bind",
        "administrator management",
    ),
    "bob": ("/", "own queue, team queue, publish, own topic, bind", "management monitoring"),
    "cyd": ("/ people", "own queue", "management"),
    "dee": ("/ people", "own queue, publish, own topic", "management"),
    "zoë": ("/", "own queue, publish, own topic, bind", "monitoring"),
    "nobody": ("", "", ""),
}
REFUSED = [("ann", ""), ("ann", "wrong"), ("an*", password_of("ann")), ("", "x")]


def rights(broker, user):
    login = broker.port, user, password_of(user)
    vhosts = [name for name in ("/", "people", "other") if outcome(*login, name) == "ok"]
    allowed = [
        name
        for name, act in ACTIONS.items()
        if vhosts and outcome(*login, "/", lambda channel, act=act: act(channel, user)) == "ok"
    ]
    whoami = Management(broker.management_port, ":".join(login[1:])).request("GET", "whoami")
    tags = sorted(whoami.body["tags"]) if whoami.status == 200 else []
    return " ".join(vhosts), ", ".join(allowed), " ".join(tags)


def table(broker):
    api = Management(broker.management_port)
    api.put("vhosts/people")
    api.put("vhosts/other")
    api.put("queues/%2F/common", {"durable": True})
    assert [login for login in REFUSED if logs_in(broker.port, *login)] == []
    return {user: rights(broker, user) for user in EXPECTED}


def test_both_give_the_same_rights(slapd, make_daemon, tmp_path_factory):
    ours, theirs = (tmp_path_factory.mktemp(name) for name in ("leveret", "rabbitmq"))
    conf = CONF.format(slapd=slapd)
    (ours / "rabbitmq.conf").write_text(conf)
    (ours / "enabled_plugins").write_text(f"[{','.join(PLUGINS)}].")
    for folder in ours, theirs:
        (folder / "advanced.config").write_text(ADVANCED)
    env = {"LEVERET_RABBITMQ_DIR": str(ours)}
    assert table(make_daemon("--bind", "127.0.0.1", env=env, management=True).start()) == EXPECTED

    with RabbitMQ(theirs, PLUGINS, conf) as rabbitmq:
        assert table(rabbitmq.start()) == EXPECTED
        check_that_slow_hashes_do_not_import(Management(rabbitmq.management_port))


def check_that_slow_hashes_do_not_import(api):
    """As docs/passwords.md says. It is here to save starting RabbitMQ again."""
    hashes = {name: hash_password("secret", name) for name in (DEFAULT_ALGORITHM, ARGON2ID)}
    hashes[BCRYPT] = bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()
    statuses = []
    for algorithm, password_hash in hashes.items():
        user = {"name": "u", "tags": [], "hashing_algorithm": algorithm}
        document = {"users": [user | {"password_hash": password_hash}]}
        statuses.append(api.request("POST", "definitions", document).status)
    assert statuses == [204, 400, 400]
