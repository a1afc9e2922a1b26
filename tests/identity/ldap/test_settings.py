"""The LDAP settings, in Leveret's words and in RabbitMQ's."""

import re

import msgspec
import pytest

from leveret.broker import Broker
from leveret.broker.cli.configuration import gather
from leveret.broker.server.backend_settings.ldap import LdapSettings
from leveret.broker.server.backend_settings.ldap_names import comparable, fill_dn
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import make_settings

CONF = r"""
auth_backends.1 = ldap
auth_ldap.servers.1 = one.example
auth_ldap.servers.2 = ::1
auth_ldap.port = 636
auth_ldap.use_ssl = true
auth_ldap.ssl_options.cacertfile = /ca.pem
auth_ldap.ssl_options.verify = verify_peer
auth_ldap.ssl_options.versions.1 = tlsv1.3
auth_ldap.ssl_options.sni = ldap.example
auth_ldap.ssl_options.depth = 2
auth_ldap.connection_pool_size = 5
auth_ldap.timeout = 1500
auth_ldap.log = network
auth_ldap.dn_lookup_attribute = uid
auth_ldap.dn_lookup_base = dc=example
auth_ldap.dn_lookup_bind.user_dn = cn=reader,dc=example
auth_ldap.dn_lookup_bind.password = hunter2
auth_ldap.other_bind = anon
auth_ldap.queries.resource_access = {match, "${name}", "^\"a\\.b"}
auth_ldap.queries.tags = [{management, {in_group_nested, "cn=ops,dc=example"}}].
"""
TERMS = r"""
[{rabbit, [{auth_backends, [rabbit_auth_backend_ldap]}]},
 {rabbitmq_auth_backend_ldap, [
  {servers, ["one.example", "::1"]}, {port, 636}, {use_ssl, true},
  {ssl_options, [{cacertfile, "/ca.pem"}, {verify, verify_peer}, {versions, ['tlsv1.3']},
                 {server_name_indication, "ldap.example"}]},
  {ssl_hostname_verification, wildcard}, {pool_size, 5}, {timeout, 1500}, {log, false},
  {dn_lookup_attribute, "uid"}, {dn_lookup_base, "dc=example"}, {group_lookup_base, none},
  {dn_lookup_bind, {"cn=reader,dc=example", "hunter2"}}, {other_bind, anon},
  %% A comment.
  {resource_access_query, {match, {string, "${name}"}, {string, "^\"a\\.b"}}},
  {tag_queries, [{management, {in_group_nested, "cn=ops,dc=example", "member"}}]}]}].
"""
MEANING = {
    "servers": "ldaps://one.example:636,ldaps://[::1]:636",
    "starttls": False,
    "tls_ca": "/ca.pem",
    "tls_require_1_3": True,
    "tls_name": "ldap.example",
    "connections": 5,
    "timeout": 1500,
    "lookup_attribute": "uid",
    "lookup_base": "dc=example",
    "lookup_bind": "cn=reader,dc=example",
    "lookup_password": "hunter2",
    "other_bind": "anon",
    "vhost_query": "{constant, true}",
    "resource_query": r'{match, "${name}", "^\"a\\.b"}',
    "tag_queries": '[{management, {in_group_nested, "cn=ops,dc=example"}}]',
}


def settings_of(**given):
    usual = {"servers": "ldap://localhost"}
    return make_settings({f"ldap_{name}": value for name, value in (usual | given).items()}).ldap


def read(folder, name, text, **variables):
    (folder / name).write_bytes(text.encode())
    return gather({}, {"LEVERET_RABBITMQ_DIR": str(folder), **variables}, None)


def meaning(settings: LdapSettings):
    fields = msgspec.structs.asdict(settings)
    return {k: v for k, v in fields.items() if "quer" not in k}, settings.queries()


@pytest.mark.parametrize(("name", "text"), [("rabbitmq.conf", CONF), ("advanced.config", TERMS)])
@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_rabbitmqs_files_come_to_our_settings(tmp_path, name, text, save):
    settings = read(tmp_path, name, save(text))
    assert settings.auth.backends == "ldap"
    assert meaning(settings.ldap) == meaning(settings_of(**MEANING))
    assert "hunter2" not in repr(settings.ldap)


def test_our_groups_take_the_place_of_rabbitmqs_open_default(tmp_path):
    conf = "auth_ldap.servers.1 = a\nauth_ldap.group_lookup_base = dc=example"
    ldap = read(tmp_path, "rabbitmq.conf", conf, LEVERET_LDAP_GROUPS='[{"dn": "cn=a"}]').ldap
    assert (ldap.vhost_query, ldap.groups[0].dn, ldap.other_bind) == (None, "cn=a", "as_user")


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("rabbitmq.conf", "auth_ldap.ssl_options.crl_check = true", "crl_check"),
        ("rabbitmq.conf", "auth_ldap.sevrers.1 = a", "auth_ldap.sevrers.1"),
        ("rabbitmq.conf", "auth_ldap.other_bind.password = encrypted:hunter2", "is encrypted"),
        (
            "advanced.config",
            '[{rabbitmq_auth_backend_ldap, [{other_bind, {"a", {encrypted, <<"hunter2">>}}}]}].',
            "other_bind.password",
        ),
    ],
)
def test_a_key_that_is_not_taken_stops_the_start(tmp_path, name, text, problem):
    with pytest.raises(SettingsError, match=problem) as refusal:
        read(tmp_path, name, text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"servers": "ldap.example"}, "URLs such as ldaps://HOST:636"),
        ({"servers": "ldap://me:hunter2@host"}, "URLs such as"),
        ({"servers": "ldap://host:99999"}, "URLs such as"),
        ({"user_dn": "uid=ann,dc=example"}, "it must have ${username}"),
        ({"user_dn": "uid=${username},ou=${vhost}"}, "there is no ${vhost} here"),
        ({"lookup_attribute": "uid"}, "needs ldap_lookup_base"),
        ({"lookup_bind": "cn=reader"}, "ldap_lookup_password need each other"),
        ({"other_password": "hunter2"}, "ldap_other_password need each other"),
        ({"tls_key": "/key.pem"}, "need ldap_tls_cert"),
        ({"vhost_query": '{in_role, "x"}'}, '{"in_role", "x"} is not a query that Leveret takes'),
        ({"vhost_query": "{constant, maybe}"}, "is not a query"),
        ({"vhost_query": '{string, "yes"}'}, "is not a query"),
        ({"vhost_query": "{'or', [{constant, true}, {exists}]}"}, '{"exists"} is not a query'),
        ({"vhost_query": "{constant, true"}, "ldap_vhost_query: its line"),
        ({"vhost_query": '{exists, "cn=${name}"}'}, "there is no ${name} here"),
        ({"resource_query": "{for, [{colour, red, {constant, true}}]}"}, "no ${colour} here"),
        ({"resource_query": '{equals, {constant, true}, "a"}'}, "a string or an attribute"),
        ({"topic_query": '{match, "${routing_key}", "(${username}"}'}, "invalid regular exp"),
        ({"vhost_query": '{in_group_nested, "cn=a"}'}, "needs ldap_group_base"),
        ({"vhost_query": '{in_group_nested, "a", "b", all}', "group_base": "c=d"}, "subtree or"),
        ({"tag_queries": "{management, {constant, true}}"}, "expected a list"),
        ({"groups": [{"dn": "cn=a"}]}, "ldap_groups needs ldap_group_base"),
        ({"groups": [{"dn": "cn=a"}], "vhost_query": "{constant, true}"}, "exclude each other"),
        ({"groups": [{"dn": "ops"}], "group_base": "c=d"}, "expected a DN"),
        ({"groups": [{"dn": "cn=a", "read": ".*"}], "group_base": "c=d"}, "need vhosts"),
        ({"groups": [{"dn": "a=b", "read": "(", "vhosts": ["/"]}], "group_base": "c=d"}, "regular"),
        ({"groups": [{"dn": "cn=a", "vhost": "/"}]}, "unknown field `vhost`"),
    ],
)
def test_a_mistake_stops_the_start_and_is_named(given, problem):
    with pytest.raises(SettingsError, match=re.escape(problem)) as refusal:
        settings_of(**given)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({}, "needs ldap_servers"),
        ({"ldap_servers": "ldap://localhost"}, "would give nobody any right"),
        (
            {"ldap_servers": "ldap://localhost", "ldap_tag_queries": "[]", "ldap_tls_ca": "/none"},
            "cannot use ldap_tls_ca",
        ),
    ],
)
def test_a_backend_that_cannot_work_stops_the_start(given, problem):
    with pytest.raises(SettingsError, match=problem), Broker(auth_backends="ldap", **given):
        pass


@pytest.mark.parametrize("name", ["a,b=c", "#a", 'a"+<>;\\', "a\\2cb", "zoë", "${vhost}", "a\0b"])
def test_any_name_is_one_value_of_a_dn(name):
    dn = fill_dn("uid=${username},dc=example", {"username": name, "vhost": "/"})
    assert comparable(dn) == (("uid", name), ("dc", "example"))
