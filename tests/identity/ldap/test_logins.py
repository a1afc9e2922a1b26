"""Binding to a real slapd."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
import trustme

from leveret.broker.identity.guesses import Guesses
from support.amqp_client import eventually
from support.logins import logs_in, outcome
from support.management import Management
from support.slapd import (
    BASE,
    PEOPLE,
    READER,
    READER_PASSWORD,
    Slapd,
    group,
    password_of,
    person,
)

pytestmark = pytest.mark.identity

LOOKUP = {"user_dn": "${username}", "lookup_attribute": "uid", "lookup_base": BASE}
AS_READER = {"lookup_bind": READER, "lookup_password": READER_PASSWORD}
WAYS = {
    "a pattern": {},
    "a search by a reader": LOOKUP | AS_READER,
    "a search by nobody": LOOKUP | {"lookup_bind": "anon"},
    "a search after the bind": LOOKUP | {"user_bind": f"uid=${{username}},{PEOPLE}"},
}


def admits(broker, user, password=None):
    return logs_in(broker.port, user, password_of(user) if password is None else password)


@pytest.fixture(params=WAYS)
def broker(request, start):
    return start(**WAYS[request.param])


def test_a_user_logs_in_with_its_own_password_only(broker):
    assert admits(broker, "ann")
    assert not admits(broker, "ann", password_of("bob"))
    assert not admits(broker, "nobody")
    assert admits(broker, "guest", "guest")


def test_an_empty_password_never_reaches_a_server_that_would_accept_it(broker, slapd):
    before = slapd.log
    assert not admits(broker, "ann", "")
    assert Management(broker.management_port, "ann:").request("GET", "whoami").status == 401
    assert not admits(broker, "", password_of("ann"))
    assert "BIND" not in slapd.log.removeprefix(before)


@pytest.mark.parametrize("user", ["Smith, J+R", "zoë", "${vhost}"])
def test_a_name_is_only_a_name(broker, user):
    assert admits(broker, user)


def test_a_name_cannot_choose_another_entry(broker):
    for name in ("an*", "ann)(uid=ann", "\\61nn", person("ann"), "ann+uid=ann", "\udcffann"):
        assert not admits(broker, name, password_of("ann")), name


def test_a_name_cannot_add_to_a_dn(start):
    broker = start(user_dn=f"uid=${{username}},{BASE}")
    assert not admits(broker, "ann,ou=people", password_of("ann"))


def test_a_whole_dn_is_a_name_where_the_pattern_adds_nothing(start):
    assert admits(start(user_dn="${username}"), person("ann"), password_of("ann"))


def test_a_name_with_a_domain_gives_its_parts(start):
    broker = start(user_dn=f"uid=${{ad_user}},ou=${{ad_domain}},{BASE}")
    assert admits(broker, "people\\ann", password_of("ann"))
    assert not admits(broker, "ann")


def test_a_search_must_find_one_entry(start, caplog):
    broker = start(**LOOKUP | AS_READER | {"lookup_attribute": "mail"})
    assert admits(broker, "ann@example.com", password_of("ann"))
    assert not admits(broker, "shared@example.com", password_of("cyd"))
    assert "2 entries have that mail" in caplog.text


@pytest.mark.parametrize(
    ("change", "logged"),
    [
        ({"lookup_password": "stale"}, f"refuses the password of '{READER}'"),
        ({"lookup_base": f"ou=poeple,{BASE}"}, "ldap_lookup_base is missing"),
    ],
)
def test_a_mistake_in_the_settings_is_logged_and_counted(start, caplog, change, logged):
    broker = start(**LOOKUP | AS_READER | change)
    assert not admits(broker, "ann")
    assert logged in caplog.text
    assert 'errors_total{backend="ldap"} 1' in Management(broker.management_port).get("/metrics")


@pytest.mark.parametrize(
    "settings",
    [
        {"user_dn": f"uid=${{username}},ou=abroad,{BASE}"},
        LOOKUP | AS_READER | {"lookup_base": f"ou=abroad,{BASE}"},
        LOOKUP | AS_READER,
    ],
)
def test_a_referral_is_not_followed(start, slapd, settings):
    with socket.create_server(("127.0.0.1", slapd.referral_port)) as elsewhere:
        assert not admits(start(**settings), "traveller")
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


@pytest.mark.parametrize("url", ["url", "tls_url"])
def test_tls_is_used_and_the_certificate_is_checked(start, slapd, url, tmp_path, caplog):
    servers, before = getattr(slapd, url), slapd.log
    assert admits(start(servers=servers), "ann")
    news = slapd.log.removeprefix(before)
    assert news.index("TLS established") < news.index("BIND")

    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    before = slapd.log
    assert not admits(start(servers=servers, tls_ca=tmp_path / "other.pem"), "ann")
    assert not admits(start(servers=servers, tls_ca=None), "ann")
    assert not admits(start(servers=servers, tls_name="another.test"), "ann")
    assert caplog.text.count("certificate verify failed") == 3
    assert "BIND" not in slapd.log.removeprefix(before)

    assert admits(start(servers=servers, tls_name="localhost"), "ann")
    assert admits(start(servers=servers, tls_ca=None, tls_verify=False), "ann")


def test_a_changed_file_of_authorities_takes_effect(start, slapd, tmp_path):
    trustme.CA().cert_pem.write_to_path(file := tmp_path / "ca.pem")
    broker = start({"tls_refresh_interval": 10, "auth_failure_delay": 0}, tls_ca=file)
    assert not admits(broker, "ann")
    slapd.authority.cert_pem.write_to_path(file)
    eventually(lambda: admits(broker, "ann"), "the new authority")


def test_a_client_certificate_is_shown_to_a_server_that_demands_one(start, tmp_path):
    with Slapd(tmp_path, more="TLSVerifyClient demand") as strict:
        own = strict.authority.issue_cert("broker.example.com")
        own.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
        trusting = {"servers": strict.tls_url, "tls_ca": strict.ca_file}
        assert not admits(start(**trusting), "ann")
        assert admits(start(**trusting, tls_cert=tmp_path / "own.pem"), "ann")


def test_a_hung_server_is_passed_over_and_not_tried_first_again(start, slapd, caplog):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        first = f"ldap://127.0.0.1:{hung.getsockname()[1]}"
        broker = start(servers=f"{first},{slapd.url}", timeout=3000, idle_timeout=0)
        assert admits(broker, "ann")
        assert admits(broker, "bob")
        hung.accept()[0].close()
        hung.setblocking(False)
        with pytest.raises(BlockingIOError):
            hung.accept()
    assert f"turning to {slapd.url}, after {first}: it did not answer in time" in caplog.text


def test_logins_fail_while_the_server_is_down_and_work_once_it_is_back(start, tmp_path):
    with Slapd(tmp_path) as own:
        broker = start(servers=own.url, tls_ca=own.ca_file)
        assert admits(broker, "ann")
        own.stop()
        own.start()
        assert admits(broker, "ann")
        own.stop()
        assert not admits(broker, "ann")
        assert admits(broker, "guest", "guest")
        own.start()
        assert admits(broker, "ann")


def test_a_crowd_shares_a_few_connections_and_nobody_gets_anothers_rights(start, slapd):
    query = f'{{in_group, "{group("ops")}"}}'
    broker, before = start(connections=3, vhost_query=query), slapd.log
    logins = [(user, password_of(user)) for user in ["ann", "bob"] * 50]
    with ThreadPoolExecutor(50) as crowd:
        outcomes = list(crowd.map(lambda login: outcome(broker.port, *login), logins))
    assert outcomes == ["ok", "vhost"] * 50
    assert slapd.log.removeprefix(before).count("ACCEPT") <= 3


def test_the_directory_can_check_passwords_for_stored_users(start):
    broker = start({"auth_backends": "ldap+internal,internal"}, vhost_query=None)
    api = Management(broker.management_port)
    api.put("users/ann", {"password_hash": "", "tags": ""})
    api.put("permissions/%2F/ann", dict.fromkeys(("configure", "write", "read"), ".*"))
    assert admits(broker, "ann")
    assert not admits(broker, "bob")


def test_another_spelling_of_a_name_is_still_held_to_loopback(start):
    broker = start({"loopback_users": "ann"}, tag_queries="[{management, {constant, true}}]")
    api = Management(broker.management_port, f"ANN :{password_of('ann')}")
    assert api.request("GET", "whoami").status == 200
    assert api.request("GET", "whoami", headers={"X-Forwarded-For": "x"}).status == 401


def test_other_spellings_of_a_name_share_its_count_of_failures():
    guesses = Guesses(2)
    for name in ("ann", "Ann", "ANN ", " ann", "ａnn"):
        guesses.note(guesses.of("host", name, "wrong"), is_right=False)
    assert guesses.delay_s(guesses.of("host", "aNn", "wrong")) > 0


def test_a_certificate_logs_in_with_the_rights_of_its_groups(start, slapd):
    def connect(broker, name):
        context = ssl.create_default_context(cafile=slapd.ca_file)
        slapd.authority.issue_cert("client", common_name=name).configure_cert(context)
        parameters = pika.ConnectionParameters(
            "127.0.0.1",
            broker.tls_port,
            credentials=pika.credentials.ExternalCredentials(),
            ssl_options=pika.SSLOptions(context, "localhost"),
        )
        pika.BlockingConnection(parameters).close()

    tls = {"tls_cert": slapd.ca_file.with_name("server.pem"), "tls_ca": slapd.ca_file}
    tls |= {"tls_port": 0, "tls_login_from": "common_name"}
    groups = [{"dn": group("ops"), "vhosts": ["/"]}]
    broker = start(tls, groups=groups, **LOOKUP | AS_READER)
    connect(broker, "ann")
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError):
        connect(broker, "bob")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(broker, "nobody")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(start(tls, groups=groups), "ann")
