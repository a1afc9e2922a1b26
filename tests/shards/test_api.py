"""Operators see one broker. Its answers are held to those of a broker with a single shard."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from leveret.broker.management.http.parts import ADMITTED_HEADER
from support.amqp_client import eventually
from support.certificates import login_by_certificate
from support.daemon import LEVERET
from support.every_feature import use_every_feature
from support.management import Management
from support.shards import await_settled, move, placements

pytestmark = pytest.mark.shards

EVENTS = "--event-exchange=/"


def leveret(*words, **env):
    return subprocess.run(
        [LEVERET, *map(str, words)], env=env, capture_output=True, text=True, check=False
    )


def in_order(definitions):
    """Less the salted hashes, and the exchanges that federation makes anew at each connection."""
    for user in definitions["users"]:
        del user["password_hash"]
    return {
        key: sorted(each for each in map(json.dumps, value) if "federation: " not in each)
        if isinstance(value, list)
        else value
        for key, value in definitions.items()
    }


def test_lists_definitions_and_metrics_are_those_of_one_shard(make_node, make_daemon):
    node, single = make_node(EVENTS).start(), make_daemon(EVENTS, management=True).start()
    ours, theirs = node.api, Management(single.management_port)
    for api in (ours, theirs):
        use_every_feature(api)
        for count, vhost in enumerate(["shop", "east", "east"]):
            api.put(f"queues/{vhost}/n{count}", {"durable": True})
            message = {"routing_key": f"n{count}", "payload": "x" * (3 - count), "properties": {}}
            api.post(
                f"exchanges/{vhost}/amq.default/publish", message | {"payload_encoding": "string"}
            )
    assert placements(ours) == {"/": 0, "shop": 1, "east": 2}
    for api in (ours, theirs):
        eventually(lambda api=api: {e["state"] for e in api.get("shovels")} == {"running"}, "links")
    named = "columns=vhost,name"
    for path in (
        *(f"{each}?{named}" for each in ("policies", "parameters", "shovels", "vhosts")),
        *("permissions", "topic-permissions", "vhost-limits", "deprecated-features/used"),
        *("dead-letter-routes", "queues/shop/n0?columns=messages", "vhosts/shop/permissions"),
        f"queues?{named}&name=^(?!fed|amq)&use_regex=true",
        f"queues?{named}&name=^n&use_regex=true&sort=message_bytes",
        f"queues?{named}&name=^(n|l)&use_regex=true&sort=name&sort_reverse=true",
        f"exchanges?{named}&name=amq.&sort_reverse=true",
    ):
        assert ours.get(path) == theirs.get(path), path
    for page in (1, 3, 5, 99):
        path = f"exchanges?{named}&name=amq.&sort=name&page={page}&page_size=4"
        found = [api.request("GET", path).body for api in (ours, theirs)]
        assert len({str(each | {"total_count": 0}) for each in found}) == 1
    assert in_order(ours.get("definitions")) == in_order(theirs.get("definitions"))

    def figures(api):
        families = text_string_to_metric_families(api.get("/metrics/per-object"))
        samples = [each for family in families for each in family.samples]
        assert len({(each.name, str(each.labels)) for each in samples}) == len(samples)
        return {
            (each.name, str(each.labels)): each.value
            for each in samples
            if each.name in ("rabbitmq_build_info", "rabbitmq_global_messages_received_total")
            or (each.name == "rabbitmq_queue_messages" and each.labels["queue"].startswith("n"))
        }

    assert figures(ours) == figures(theirs)
    assert ours.get("overview")["message_stats"]["publish"] == 3

    before = in_order(ours.get("definitions"))
    for vhost, shard in (("shop", 2), ("%2F", 1), ("shop", 0), ("east", 1)):
        move(ours, vhost, shard)
    assert in_order(ours.get("definitions")) == before
    assert in_order(node.restart().api.get("definitions"))["policies"] == before["policies"]


def test_an_import_spreads_new_hosts_and_is_all_or_nothing(node):
    queues = [{"vhost": v, "name": "q", "durable": True} for v in ("a", "b", "c", "d", "/")]
    document = {"vhosts": [{"name": "c"}, {"name": "d"}], "queues": queues}
    bad = {"vhost": "b", "name": "bad", "durable": True, "arguments": {"x-max-length": "many"}}
    assert (
        node.api.request("POST", "definitions", document | {"queues": [*queues, bad]}).status == 400
    )
    assert (node.api.get("queues"), len(placements(node.api))) == ([], 3)
    assert len(node.api.post("definitions-preview", document)["added"]) == 7
    report = node.api.request("POST", "definitions", document, {"Prefer": "return=representation"})
    assert len(report.body["added"]) == 7
    assert placements(node.api) == {"/": 0, "a": 1, "b": 2, "c": 0, "d": 1}
    assert [each["vhost"] for each in node.api.get("queues")] == ["/", "a", "b", "c", "d"]


def test_an_import_may_change_its_own_user_and_give_a_link_a_new_one(node):
    ends = {"src-uri": "amqp:///b", "src-queue": "q", "dest-uri": "amqp:///b", "dest-queue": "r"}
    link = {"vhost": "b", "component": "shovel", "name": "s", "defined_by": "ann"}
    document = {
        "users": [
            {"name": "guest", "password": "other", "tags": "management"},
            {"name": "ann", "password": "ann", "tags": "administrator"},
        ],
        "queues": [{"vhost": vhost, "name": "q", "durable": True} for vhost in "/ab"],
        "parameters": [link | {"value": ends}],
    }
    assert node.api.post("definitions-preview", document)["skipped"] == []
    bad = document | {"parameters": [link | {"value": {}}]}
    assert (node.api.request("POST", "definitions", bad).status, node.api.get("queues")) == (
        400,
        [],
    )
    node.api.post("definitions", document)
    api = node.api.as_user("ann:ann")
    assert [each["vhost"] for each in api.get("queues")] == ["/", "a", "b"]
    assert [each["name"] for each in api.get("shovels")] == ["s"]
    assert {e["user"] for e in api.get("audit?action=definitions.imported")["entries"]} == {"guest"}
    posing = {ADMITTED_HEADER: "ann"}
    assert api.add_user("bob", "management").request("GET", "queues", headers=posing).body == []


def test_imports_that_share_a_new_host_lose_nothing(node):
    def load(count):
        queues = [{"vhost": "c", "name": f"q{count}-{n}", "durable": True} for n in range(count)]
        hosts = [{"name": name} for name in ("stays", "c")]
        node.api.post("definitions", {"vhosts": hosts, "queues": queues})

    counts = [300, *range(1, 8)]
    with ThreadPoolExecutor(len(counts)) as pool:
        list(pool.map(load, counts))
    assert placements(node.api)["c"] == 1
    assert len(node.api.get("queues?columns=name")) == sum(counts)


def test_a_definitions_file_is_loaded_wherever_its_hosts_are(make_node, tmp_path):
    rights = {"user": "ann", "configure": ".*", "write": ".*", "read": ".*"}
    document = {
        "users": [{"name": "ann", "password": "ann", "tags": "administrator"}],
        "vhosts": [{"name": name} for name in "ab"],
        "permissions": [rights | {"vhost": name} for name in "ab"],
    }
    node = make_node(
        "--definitions", file := tmp_path / "d.json", "--skip-unchanged-definitions", shards=2
    )
    for name in ("first", "second"):
        queues = [{"vhost": vhost, "name": name, "durable": True} for vhost in "ab"]
        file.write_text(json.dumps(document | {"queues": queues}))
        assert (
            node.restart().connect(user="ann", password="ann", vhost="b").channel().count(name) == 0
        )
    api = node.api.as_user("ann:ann")
    assert placements(api) == {"a": 0, "b": 1}
    assert len(api.get("queues")) == 4


def test_a_host_goes_where_it_is_told_and_is_deleted_there(node):
    api = node.api
    assert api.request("PUT", "vhosts/c", {"shard": 2, "description": "third"}).status == 201
    api.put("vhosts/traced", {"shard": 1, "tracing": True})
    assert [each["name"] for each in api.get("vhosts") if each["tracing"]] == ["traced"]
    assert api.request("PUT", "vhosts/c", {"tags": "x"}).status == 204
    assert [api.get("vhosts/c")[key] for key in ("shard", "description", "tags")] == [
        2,
        "third",
        ["x"],
    ]
    for path, shard in (("vhosts/c", 1), ("vhosts/d", 3), ("vhosts/c/shard", -1)):
        assert api.request("PUT", path, {"shard": shard}).status == 400
    channel = node.connect(vhost="c").channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "one")
    assert api.request("DELETE", "vhosts/c?if-at-most=0").status == 412
    with channel.connection.fails(320):
        api.delete("vhosts/c")
    assert api.request("GET", "vhosts/c").status == 404
    assert "c" not in [each["vhost"] for each in api.get("permissions")]
    api.put("vhosts/c", {"shard": 2})
    assert api.get("queues") == []


def test_clients_jobs_and_the_audit_log_are_found_on_any_shard(node):
    api, limited = node.api, node.api.add_user("own", "management", "b")
    connection = node.connect(user="own", password="own", vhost="b")
    channel = connection.channel()
    channel.put(channel.queue(name="mine", exclusive=True), "temporary")
    channel.sync()
    node.connect(vhost="a")
    assert [each["vhost"] for each in api.get("connections")] == ["a", "b"]
    [name] = [each["name"].replace(" ", "%20") for each in limited.get("connections")]
    assert api.get(f"connections/{name}/channels")[0]["user"] == "own"
    assert limited.request("GET", "queues/a").status == 401
    assert api.get("users/own/preview")["counts"] == {
        "ready": 1,
        "queues": 1,
        "permissions": 1,
        "connections": 1,
    }
    assert api.request("DELETE", "users/own?if-at-most=0").status == 412
    with connection.fails(320):
        api.delete(f"connections/{name}")
    for vhost in ("a", "%2F", "b"):
        api.put(f"queues/{vhost}/q", {"durable": True})
    job = api.post("queues/a/q/replay")["id"]
    assert [each["id"] for each in api.get("jobs")] == [api.get(f"jobs/{job}")["id"]] == [job]

    whole, paged, cursor = api.get("audit")["entries"], [], ""
    while cursor is not None:
        page = api.get(f"audit?limit=2&cursor={cursor}")
        paged, cursor = paged + page["entries"], page["cursor"]
    assert sorted(each["id"] for each in paged) == sorted({each["id"] for each in whole})
    created = [each["vhost"] for each in paged if each["action"] == "queue.created"]
    assert created == ["b", "/", "a"]


def test_events_and_links_cross_shards(make_node):
    node = make_node("--event-exchange=a", "--metrics-port=0").start()
    for name in "ab":
        node.api.put(f"vhosts/{name}")
    source = node.connect(vhost="b").channel(confirm=True)
    source.queue({"x-queue-type": "quorum"}, name="out", durable=True)
    channel = node.connect(vhost="a").channel()
    channel.bind(channel.queue(name="events", durable=True), "amq.rabbitmq.event", "user.created")
    channel.bind("events", "amq.rabbitmq.event", "exchange.created")
    node.api.add_user("ann", "")
    node.api.put("exchanges/b/x", {"type": "direct"})
    assert {each.headers["name"] for each in channel.take("events", 2)} == {"ann", "x"}
    ends = {"src-uri": "amqp:///b", "src-queue": "out", "dest-uri": "amqp:///a", "dest-queue": "in"}
    node.api.put("parameters/shovel/%2F/s", {"value": ends})
    eventually(lambda: node.api.get("shovels")[0]["state"] == "running", "the shovel")
    move(node.api, "a", 2)
    source.put("out", "across")
    node.api.add_user("bob", "")
    channel = node.connect(vhost="a").channel()
    carried = channel.fetch("in")
    assert (carried.text, channel.fetch("events").headers["name"]) == ("across", "bob")
    assert carried.properties.get("delivery_mode") == 2  # As its source had stored it.
    scraper = Management(node.metrics_port, None)
    assert "\nrabbitmq_queues 3\n" in scraper.get("/metrics")
    assert scraper.get("health/checks/leader") == scraper.get("health/checks/in-sync")


def test_a_link_on_any_shard_has_a_fixed_site_name_and_its_certificate_checked(node, tmp_path):
    assert node.api.get("global-parameters/cluster_name")["value"].startswith("leveret@")
    files, _ = login_by_certificate(tmp_path, "app")
    uri = f"amqps://127.0.0.1:{node.port}?certfile={files['tls_cert']}"
    ends = {"src-uri": "amqp:///a", "src-queue": "q", "dest-uri": uri, "dest-queue": "q"}
    node.api.put("parameters/shovel/a/s", {"value": ends})
    check = "health/checks/certificate-expiration/9999/years"
    eventually(lambda: node.api.request("GET", check).status == 503, "the link's certificate")


def test_the_commands_back_up_restore_check_and_move(node, make_node, tmp_path):
    def put(vhost, body):
        channel = node.connect(vhost=vhost).channel(confirm=True)
        channel.put(channel.queue(name="q", durable=True), body, delivery_mode=2)

    def run(*words):
        done = leveret(*words, LEVERET_URL=node.management_url, LEVERET_DATA_DIR=node.data_dir)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for vhost in "/ab":
        put(vhost, "first")
    run("backup", full := tmp_path / "full")
    assert "is on shard 2" in run("vhosts", "move", "a", 2)
    put("a", "second")
    run("backup", later := tmp_path / "later", "--since", full)
    assert run("rabbitmqctl", "-s", "list_queues", "-p", "a").split() == ["q", "2"]
    (tmp_path / "cut").write_bytes(full.read_bytes().rpartition(b"LEVERETB")[0])
    copy = make_node()
    refused = leveret("data", "restore", tmp_path / "cut", "--data-dir", copy.data_dir)
    assert "shard 2 is empty" in refused.stderr
    assert not copy.data_dir.exists()
    assert "4 messages in 3 queues" in run(
        "data", "restore", full, later, "--data-dir", copy.data_dir
    )
    assert run("data", "check", "--data-dir", copy.data_dir).count("No damage") == 3
    assert await_settled(copy.start().api, "a")["shard"] == 2
    found = [copy.connect(vhost=vhost).channel().drain("q") for vhost in "/ab"]
    assert found == [["first"], ["first", "second"], ["first"]]
