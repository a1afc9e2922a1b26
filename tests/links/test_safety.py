"""Rights, secrets, TLS, bad definitions, and a destination that takes nothing."""

import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest
import trustme

from leveret.broker import Broker
from support.amqp_client import Connection, eventually, unique
from support.sites import Site

SECRET = "s3cr3t"
SHOVEL = {"src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}


@pytest.fixture
def author(near):
    """A policymaker whose rights end at names that start with "own"."""
    name = unique("user")
    return name, near.api.add_user(name, "policymaker", near.path, "^(own|amq.default)")


def test_a_local_end_has_its_authors_rights_as_they_are_now(near, author):
    (name, api), channel = author, near.channel()
    channel.put(channel.queue(name="payroll", durable=True), "m", delivery_mode=2)
    near.shovel(src_queue="payroll", dest_queue="own", api=api)
    near.await_link(f"read access to queue 'payroll' in vhost '{near.vhost}'", defined_by=name)
    near.kill()
    near.revive()
    near.await_link(f"refused for user '{name}'", state="terminated")

    rights = dict.fromkeys(("configure", "write", "read"), ".*")
    near.api.put(f"permissions/{near.path}/{name}", rights)
    near.await_link(forwarded=1)
    near.api.put(f"permissions/{near.path}/{name}", rights | {"write": ""})
    near.channel().put("payroll", "stays")
    near.await_link("write access", forwarded=1)
    near.api.delete(f"users/{name}")
    near.await_link("is deleted", state="terminated")
    assert near.channel().fetch("payroll").text == "stays"


@pytest.mark.parametrize(
    ("uri", "refusal"),
    [
        ("amqp://", "access to vhost '/' refused"),
        ("amqp://guest:guest@/", "access to vhost '/' refused"),
        ("amqp://127.0.0.1:{}", "only an administrator's link may log in to this machine as guest"),
        ("amqps://127.0.0.1:{}?certfile=x", "only an administrator's link may use a certificate"),
    ],
)
def test_a_uri_gains_its_author_nothing(near, author, uri, refusal):
    near.shovel(src_uri=uri.format(near.broker.port), src_queue="own", api=author[1])
    near.await_link(refusal, state="terminated")


def test_federation_needs_the_upstreams_author_to_write_to_the_exchange(near, far, author):
    near.define("federation-upstream", "up", uri=far.uri(), api=author[1])
    near.policy("^amq.topic$", {"federation-upstream": "up"})
    near.await_link("write access to exchange 'amq.topic'", status="error")
    assert far.queues() == []


@pytest.mark.parametrize(
    ("pattern", "override"),
    [
        ("^amq.topic$", {"exchange": "payroll"}),
        ("^amq.topic$", {"exchange": None}),
        ("^amq.topic$", {"trust-user-id": True}),
        ("^own$", {"queue": "payroll"}),
    ],
)
def test_a_set_cannot_aim_anothers_upstream_elsewhere(near, far, author, pattern, override):
    near.channel().queue(name="own")
    near.define("federation-upstream", "up", uri=far.uri(), exchange="public", queue="public")
    path, members = f"parameters/federation-upstream-set/{near.path}/s", [{"upstream": "up"}]
    author[1].put(path, {"value": [members[0] | override]})
    near.policy(pattern, {"federation-upstream-set": "s"})
    near.await_link(f"may not override its {next(iter(override))}", status="error")
    assert far.queues() == []

    near.api.post(f"definitions/{near.path}", near.api.get(f"definitions/{near.path}"))
    failures = near.links()[0]["failures"]
    eventually(lambda: near.links()[0]["failures"] > failures, "the import to lend no rights")

    near.api.put(path, {"value": [members[0] | override]})
    near.await_link(status="running")
    author[1].put(path, {"value": [members[0] | {"max-hops": 2, "exchange": "public"}]})
    near.await_link(status="running", failures=0)


def test_an_upstream_for_one_exchange_opens_no_queue_to_other_policymakers(near, far, author):
    near.channel().queue(name="own")
    near.define("federation-upstream", "up", uri=far.uri(), exchange="public")
    policy = {"pattern": "^own$", "definition": {"federation-upstream": "up"}}
    author[1].put(f"policies/{near.path}/p", policy)
    near.await_link("may not apply it to queues", status="error")
    near.api.put(f"policies/{near.path}/p", policy)
    near.await_link(status="running")


def test_a_federated_queue_needs_the_upstreams_author_to_publish_to_it(near, far):
    api = near.api.add_user(unique("user"), "policymaker", near.path, "^own")
    near.channel().queue(name="own")
    near.define("federation-upstream", "up", uri=far.uri(), api=api)
    near.policy("^own$", {"federation-upstream": "up"})
    near.await_link("write access to exchange 'amq.default'", status="error")
    assert far.queues() == []


def test_a_migrating_shovel_shows_only_exchanges_that_its_author_may_write_to(near, author):
    channel = near.channel()
    channel.bind(channel.queue(name="own"), "amq.topic", "#")
    channel.publish("amq.topic", "k", "m")
    near.shovel(src_queue="own", dest_queue="own too", migrate=True, api=author[1])
    near.await_link("write access to exchange 'amq.topic'", forwarded=0)


def test_a_link_that_the_importer_wrote_is_the_importers(near):
    parameter = {"component": "shovel", "name": "s", "value": SHOVEL | {"src-uri": near.here}}
    parameter["value"]["dest-uri"] = near.here
    near.api.post(f"definitions/{near.path}", {"parameters": [parameter]})
    near.await_link(state="running", defined_by="guest")
    exported = near.api.get(f"definitions/{near.path}")["parameters"]
    assert exported == [parameter | {"defined_by": "guest"}]


def test_passwords_stay_out_of_status_metrics_and_logs(near, far):
    uri = far.uri(login=f"nobody:{SECRET}") + f"?password={SECRET}"
    near.shovel(src_queue="in", dest_uri=uri)
    near.define("federation-upstream", "up", uri=uri)
    near.policy("^amq.topic$", {"federation-upstream": "up"})
    near.await_link("ACCESS_REFUSED", state="terminated")
    near.await_link("ACCESS_REFUSED", status="error")
    metrics = near.api.get("/metrics")
    assert f'rabbitmq_link_up{{type="shovel",vhost="{near.vhost}",name="s"}} 0' in metrics
    assert re.search(r'link_last_error_info\{type="federation".*ACCESS_REFUSED', metrics)
    assert len(near.api.get(f"federation-links/{near.path}/state/down")) == 1
    assert SECRET not in json.dumps(near.links()) + metrics + near.broker.log + far.broker.log


@pytest.mark.parametrize(
    ("component", "value", "reason"),
    [
        ("shovel", [], "Expected `object`"),
        ("shovel", {"src-queue": "q"}, "missing required field `src-uri`"),
        ("shovel", SHOVEL | {"src-exchange": "x"}, "either src-queue or src-exchange"),
        ("shovel", SHOVEL | {"dest-exchange": "x"}, "not both"),
        ("shovel", SHOVEL | {"dest-queue": "in"}, "into itself"),
        ("shovel", SHOVEL | {"dest-queue": "q" * 256}, "longer than 255 bytes"),
        ("shovel", SHOVEL | {"ack-mode": "never"}, "ack-mode"),
        ("shovel", SHOVEL | {"ack-mode": "no-ack", "delete-after": 5}, "would lose"),
        ("shovel", SHOVEL | {"migrate": True, "dest-uri": "amqp://h"}, "in this broker"),
        ("shovel", SHOVEL | {"migrate": True, "ack-mode": "no-ack"}, "no other ack-mode"),
        ("shovel", SHOVEL | {"src-protocol": "amqp10"}, "src-protocol"),
        ("shovel", {"dest-address": "q"} | SHOVEL | {"dest-protocol": "amqp10"}, "is AMQP 1.0"),
        ("shovel", SHOVEL | {"prefetch": 5}, "unknown field `prefetch`"),
        ("shovel", SHOVEL | {"dest-queue-args": {"x-max-length": "a"}}, "x-max-length"),
        ("shovel", SHOVEL | {"publish-properties": {"expiration": "soon"}}, "invalid expiration"),
        ("shovel", SHOVEL | {"src-uri": []}, "src-uri: the list of URIs is empty"),
        ("shovel", SHOVEL | {"dest-uri": f"http://u:{SECRET}@h"}, "must start with amqp://"),
        ("shovel", SHOVEL | {"dest-uri": f"amqp://u:{SECRET}/x@h"}, "malformed"),
        ("shovel", SHOVEL | {"dest-uri": f"amqp://u:1/{SECRET}@h"}, "percent-encode"),
        ("federation-upstream", {"uri": "amqp://?cacertfile=x"}, "must start with amqps://"),
        ("federation-upstream", {"uri": "amqp://?verfy=no"}, "unknown field `verfy`"),
        ("federation-upstream", {"uri": "amqp://", "max-hops": 0}, "max-hops"),
        ("federation-upstream-set", [{"exchange": "x"}], "names an upstream"),
        ("federation-upstream-set", [{"upstream": "u", "uri": "amqp://"}], "cannot change its uri"),
        ("policy", {"pattern": "x", "definition": {"federation-upstream": 5}}, "a string"),
    ],
)
def test_a_bad_definition_is_refused_with_its_reason(near, component, value, reason):
    answer = near.api.request("PUT", f"parameters/{component}/{near.path}/x", {"value": value})
    assert answer.status == 400
    assert reason in answer.body["reason"]
    assert SECRET not in answer.body["reason"]
    assert near.api.get(f"parameters/{component}/{near.path}") == []


def test_tls_is_verified_unless_the_uri_says_otherwise(near, make_daemon, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("far.test").private_key_and_cert_chain_pem.write_to_path(pem)
    daemon = make_daemon("--tls-port", 0, "--tls-cert", pem).start()
    port = re.search(r"TLS \(SSL\) listener on \S+:(\d+)", daemon.log)[1]
    for query, refusal in [
        (f"cacertfile={ca}&server_name_indication=far.test", ""),
        ("verify=verify_none", ""),
        (f"cacertfile={ca}&server_name_indication=disable", ""),
        ("server_name_indication=disable", "certificate verify failed"),
        ("server_name_indication=far.test", "certificate verify failed"),
        (f"cacertfile={ca}", "IP address mismatch"),
    ]:
        near.shovel(src_queue="in", dest_uri=f"amqps://127.0.0.1:{port}?{query}", dest_queue="out")
        near.await_link(refusal, state="terminated" if refusal else "running")
        if not refusal:
            near.channel().put("in", query)
            assert daemon.connect().channel().fetch("out", no_ack=True).text == query


@pytest.mark.parametrize("query", ["cacertfile={}", "certfile={}", "keyfile={}"])
def test_a_certificate_is_not_waited_for_on_a_pipe(near, far, tmp_path, query):
    os.mkfifo(pipe := tmp_path / "pipe")
    uri = f"amqps://127.0.0.1:{far.broker.port}?{query.format(pipe)}"
    near.shovel(src_queue="in", dest_uri=uri)
    near.await_link(f"{query.partition('=')[0]} {pipe}: it is not a file", state="terminated")


def test_a_link_can_log_in_by_certificate(near, make_daemon, tmp_path):
    authority = trustme.CA()
    ca, server, client = (tmp_path / name for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    for path in (server, client):
        issued = authority.issue_cert("127.0.0.1", common_name="guest")
        issued.private_key_and_cert_chain_pem.write_to_path(path)
    tls = "--tls-port", 0, "--tls-cert", server, "--tls-ca", ca, "--tls-login-from", "common_name"
    port = re.search(r"TLS \(SSL\) listener on \S+:(\d+)", make_daemon(*tls).start().log)[1]
    query = f"cacertfile={ca}&certfile={client}&auth_mechanism=external"
    near.shovel(src_queue="in", dest_uri=f"amqps://x:x@127.0.0.1:{port}?{query}", dest_queue="out")
    near.await_link(state="running")


@pytest.mark.parametrize("mode", ["on-confirm", "on-publish"])
def test_a_blocked_destination_leaves_the_backlog_at_the_source(near, mode):
    count, channel = 60, near.channel()
    channel.put(channel.queue(name="in"), *[bytes(1 << 20)] * count)
    with Broker() as blocked:
        blocked.block_publishers()
        near.shovel(src_queue="in", dest_uri=blocked.url, dest_queue="out", ack_mode=mode)
        assert "blocked" in near.await_link(state="flow")["hindrance"]
        for _ in range(100):  # Each is a turn in which the link could have taken more.
            assert channel.count("in") > count // 2
        blocked.unblock_publishers()
        near.await_link(state="running", forwarded=count)


def test_the_embedded_broker_runs_links_from_a_definitions_file(tmp_path):
    parameter = {"vhost": "/", "component": "shovel", "name": "s", "value": SHOVEL}
    queues = [{"vhost": "/", "name": name, "durable": True} for name in ("in", "out")]
    definitions = {"vhosts": [{"name": "/"}], "parameters": [parameter], "queues": queues}
    (tmp_path / "definitions.json").write_text(json.dumps(definitions))
    with Broker(definitions=tmp_path) as broker:
        reset = partial(broker.drop_connections, reset=True)
        for count, disturb in enumerate([broker.restart, reset, broker.report], 1):
            connection = Connection(broker.url).handshake()
            connection.channel(confirm=True).put("in", "m", delivery_mode=2)
            connection.close()
            broker.wait_for("out", count)
            disturb()


def test_a_broker_without_links_imports_none_of_their_code():
    script = "import sys, leveret.broker as b\nwith b.Broker(): print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    own = {name.rpartition(".")[2] for name in loaded if name.startswith("leveret.broker.links.")}
    assert own == {"components", "pauses", "service"}


def test_a_sites_name_is_fixed_once_a_queue_elsewhere_is_named_by_it(make_daemon, far):
    site = Site(make_daemon(management=True).start(), "/")
    site.federate(far.uri(), pattern="^amq.topic$")
    name = site.api.get("global-parameters/cluster_name")["value"]
    assert site.broker.stop() == 0
    eventually(lambda: far.queues() == [f"federation: amq.topic -> {name}:/:amq.topic"], "a queue")
