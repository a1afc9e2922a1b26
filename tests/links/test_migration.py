"""`leveret migrate`, from another Leveret and, under the marker, from a live RabbitMQ."""

import json
import os
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import trustme

from support.amqp_client import TIMEOUT, eventually, texts, unique
from support.daemon import LEVERET
from support.management import Management
from support.ports import free_ports
from support.rabbitmq import RabbitMQ
from support.sites import BODY_BYTES, Cable, Site

COUNT = int(os.environ.get("LINK_MESSAGES", "1000"))
QUORUM, STREAM = {"x-queue-type": "quorum"}, {"x-queue-type": "stream"}
PATIENCE_S = 3 * TIMEOUT + COUNT / 500  # RabbitMQ counts a queue's messages every five seconds.

from_both = pytest.mark.parametrize(
    "far", ["far", pytest.param("rabbitmq", marks=pytest.mark.rabbitmq)], indirect=True
)


class Run:
    """One run of the command."""

    def __init__(self, words, log):
        self._log = log
        with log.open("w") as stream:
            self.process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stream, text=True
            )

    @property
    def said(self):
        return self._log.read_text()

    def await_saying(self, text):
        pause = threading.Event()
        for _ in range(int(PATIENCE_S / 0.05)):
            if text in self.said or self.process.poll() is not None:
                break
            pause.wait(0.05)
        assert text in self.said

    def result(self, code=0):
        out, _ = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == code, self.said
        assert "Traceback" not in self.said
        return json.loads(out or "null")


@pytest.fixture
def new(far, daemons):
    """The same virtual host at another broker, where the command has yet to make it."""
    with Site(daemons["near"], far.vhost) as site:
        site.api.delete(f"vhosts/{site.path}")
        yield site


@pytest.fixture
def migrate(far, new, tmp_path):
    def start(*options, source=far.broker.management_url, login=()):
        words = [LEVERET, "migrate", source, "--url", new.broker.management_url, "--json", *login]
        words += ["--vhost", far.vhost, "--quiet-period", "0.4", *options]
        run = Run(words, tmp_path / unique("run"))
        runs.callback(run.process.wait)
        runs.callback(run.process.kill)
        return run

    with ExitStack() as runs:
        yield start


def read_stream(site, name, count):
    channel = site.channel()
    assert channel.count(name) == count
    channel.qos(count)
    channel.consume(name, {"x-stream-offset": "first"})
    return channel.deliveries(count)


def assert_tidy(old, new):
    assert new.links() == []
    for site in (old, new):
        for kind in ("policies", "operator-policies"):
            assert "leveret-migrate" not in json.dumps(site.api.get(f"{kind}/{site.path}"))
        users = [user["name"] for user in site.api.get("users")]
        permitted = {each["user"] for each in site.api.get(f"vhosts/{site.path}/permissions")}
        assert not [name for name in permitted & set(users) if name.startswith("leveret-migrate")]


@from_both
def test_definitions_and_messages_arrive_as_they_were(far, new, migrate):
    sender = unique("sender")
    far.api.add_user(sender, "", far.path)
    channel = far.channel(login=f"{sender}:{sender}")
    channel.exchange("topic", name="orders", durable=True)
    kinds = {"tax / é": {"x-max-priority": 5}, "42": QUORUM, "log": STREAM}
    for name, arguments in kinds.items():
        channel.bind(channel.queue(arguments, name=name, durable=True), "orders", "eu.#")
    channel.bind(channel.queue(name="copies", durable=True), "orders", "copy")
    channel.queue(name="untouched", durable=True)
    channel.bind(channel.queue(name="temporary", auto_delete=True), "orders", "none")
    sent = {"delivery_mode": 2, "user_id": sender, "expiration": "600000"}
    headers = {"CC": ["copy", "untouched"]}
    for priority in (1, 5):
        channel.publish("orders", "eu.a", str(priority), priority=priority, headers=headers, **sent)
    operator = {"pattern": "^42$", "definition": {"max-length": 9}, "apply-to": "queues"}
    far.api.put(f"operator-policies/{far.path}/o", operator)
    far.api.put(f"vhost-limits/{far.path}/max-queues", {"value": 77})
    far.api.put(f"user-limits/{sender}/max-channels", {"value": 5})
    far.api.put(f"vhosts/{far.path}", {"default_queue_type": "quorum"})
    far.disconnect()

    result = migrate().result()
    assert (result["stage"], result["losses"]) == ("done", [])
    assert any(note.startswith("Temporary queue 'temporary'") for note in result["notes"])
    assert_tidy(far, new)
    assert new.api.get(f"vhosts/{new.path}")["default_queue_type"] == "quorum"
    assert new.api.get(f"vhost-limits/{new.path}")[0]["value"] == {"max-queues": 77}
    assert new.api.get(f"user-limits/{sender}")[0]["value"] == {"max-channels": 5}
    assert new.api.get(f"queues/{new.path}/42")["operator_policy"] == "o"
    assert new.api.get(f"queues/{new.path}/copies")["type"] == "classic"
    assert sorted(new.queues()) == sorted([*kinds, "copies", "untouched"])

    reader = new.channel(login=f"{sender}:{sender}")
    arrived = {name: reader.take(name, 2) for name in ("tax / é", "42", "copies")}
    arrived["log"] = read_stream(new, "log", 2)
    assert [texts(each) for each in arrived.values()] == [["5", "1"]] * 2 + [["1", "5"]] * 2
    for message in (message for each in arrived.values() for message in each):
        assert (message.exchange, message.routing_key) == ("orders", "eu.a")
        assert sent.items() <= message.properties.items()
        assert message.properties["headers"]["CC"] == headers["CC"]
    assert reader.count("untouched") == far.channel().count("42") == 0

    far.channel().publish("orders", "eu.b", "late")
    far.disconnect()
    migrate().result()
    assert texts(read_stream(new, "log", 3)) == ["1", "5", "late"]
    assert reader.drain("42") == ["late"]


@from_both
def test_a_live_broker_is_migrated_through_interruptions(far, new, migrate):
    """The command is killed, and so is Leveret in full flow, while clients publish and consume."""
    channel = far.channel()
    for name, arguments in {"work": QUORUM, "idle": QUORUM, "plain": {}, "log": STREAM}.items():
        channel.bind(channel.queue(arguments, name=name, durable=True), "amq.topic", "#")
    far.fill("amq.topic", "k", COUNT)
    target, stop, sent, worked = [channel], threading.Event(), [COUNT], set()
    worker = far.channel()
    worker.qos(10)
    worker.consume("work")

    def publish():
        while not stop.wait(0.002):
            assert target[0].publish("amq.topic", "k", str(sent[0]), delivery_mode=2)
            sent[0] += 1

    def work(count):
        for _ in range(count):
            worker.ack(message := worker.delivery())
            worked.add(int(message.body))

    def publish_more():
        goal = sent[0] + 20
        eventually(lambda: sent[0] > goal, "more publishes")

    with ThreadPoolExecutor() as pool, Cable(far.broker.port) as cable:
        publisher = pool.submit(publish)
        try:
            address = "--amqp-uri", f"amqp://127.0.0.1:{cable.port}"
            cable.after(COUNT * BODY_BYTES * 2, new.kill)
            first = migrate(*address)
            assert cable.tripped.wait(PATIENCE_S)
            first.process.kill()
            work(100)
            new.revive()

            second = migrate(*address)
            second.await_saying("safe to switch the consumers")
            assert new.channel().count("work") == 0
            second.process.send_signal(signal.SIGINT)
            second.result(130)
            work(100)
            worker.close()
            eventually(lambda: new.channel().count("work"), "the shovels to carry on alone")

            third = migrate()
            third.await_saying("safe to switch the publishers")
            target[0] = new.channel()
            publish_more()
            far.disconnect()
            assert third.result()["stage"] == "done"
        finally:
            stop.set()
        publisher.result()

    assert_tidy(far, new)
    for name in ("work", "idle", "plain", "log"):
        reader = new.channel()
        count, is_stream = reader.count(name), name == "log"
        reader.qos(1000)
        reader.consume(name, {"x-stream-offset": "first"} if is_stream else None)
        seen = Counter(worked if name == "work" else ())
        for _ in range(count):
            reader.ack(message := reader.delivery())
            seen[int(message.body)] += 1
        print(f"{name}: {sent[0]} sent, {seen.total() - len(seen)} repeated")  # noqa: T201
        assert seen.keys() == set(range(sent[0]))
        assert seen.total() <= sent[0] + 2000, "only what was under way may come twice"


@from_both
@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish-dlx"])
def test_what_does_not_fit_waits_and_uses_up_no_delivery_limit(far, new, migrate, overflow):
    channel = far.channel()
    strict = {"x-delivery-limit": 1, "x-dead-letter-exchange": "amq.topic"}
    channel.queue(QUORUM | strict, name="q", durable=True)
    channel.bind(channel.queue(name="failed", durable=True), "amq.topic", "#")
    far.fill("", "q", 30)
    far.disconnect()
    with Site(new.broker, new.vhost) as here:  # Its queue differs, and is kept.
        reader = here.channel()
        limit = {"x-max-length": 10, "x-overflow": overflow, "x-dead-letter-exchange": "amq.fanout"}
        reader.queue(limit, name="q", durable=True)
        dead = reader.bound_queue("amq.fanout")
        refused = migrate()
        refused.result(2)
        assert "the one that exists is kept" in refused.said
        assert here.links() == []

        for _ in range(2):
            run = migrate("--yes")
            run.await_saying("is full on Leveret")
            run.process.kill()
        assert reader.count("q") == 10
        run = migrate("--yes")
        assert here.collect("q", 30) == Counter(range(30))
        assert run.result()["stage"] == "done"
        assert reader.count(dead) == reader.count("failed") == 0


@pytest.mark.parametrize(
    ("far", "ending"),
    [
        ("far", "finished"),
        pytest.param("rabbitmq", "finished", marks=pytest.mark.rabbitmq),
        pytest.param("rabbitmq", "stopped", marks=pytest.mark.rabbitmq),
    ],
    indirect=["far"],
)
def test_a_broken_link_drops_no_message_that_is_at_its_delivery_limit(far, new, migrate, ending):
    limits = {"default (a+b)": 20, "by policy": 2, "by operator": 1}
    channel, size = far.channel(), 200_000
    for kind, name in (("policies", "by policy"), ("operator-policies", "by operator")):
        definition = {"delivery-limit": limits[name], "max-length": 9}
        far.api.put(f"{kind}/{far.path}/p", {"pattern": f"^{name}$", "definition": definition})
    for name, limit in limits.items():
        channel.put(channel.queue(QUORUM, name=name, durable=True), name.ljust(size))
        for _ in range(limit):
            channel.reject(channel.fetch(name), requeue=True)

    def under_way():
        return all(channel.count(name) == 0 for name in limits)

    with Cable(far.broker.port) as cable:
        cable.withhold_past(size // 2)
        first = migrate("--amqp-uri", f"amqp://127.0.0.1:{cable.port}")
        first.await_saying("lifts the delivery limit")
        eventually(under_way, "the messages to be sent")
        first.process.kill()
    queues = far.api.get(f"queues/{far.path}?disable_stats=true&sort=name")
    assert [each["effective_policy_definition"]["max-length"] for each in queues[:2]] == [9, 9]
    far.disconnect()

    migrate(*["--stop"] * (ending == "stopped")).result()
    assert_tidy(far, new)
    reader = (far if ending == "stopped" else new).channel()
    for name in limits:
        assert [text.strip() for text in texts(reader.take(name, 1))] == [name]
    assert new.api.get(f"queues/{new.path}/by%20policy")["delivery_limit"] == 2


@from_both
def test_a_limit_that_cannot_be_lifted_needs_a_dead_letter_queue(far, new, migrate):
    channel = far.channel()
    arguments = QUORUM | {"x-delivery-limit": 0, "x-dead-letter-exchange": "amq.direct"}
    channel.put(channel.queue(arguments, name="q", durable=True), "m")
    channel.bind(channel.queue(name="dead", durable=True), "amq.direct", "failed")
    far.disconnect()
    run = migrate()
    run.await_saying("its x-delivery-limit could drop a message")
    assert "Not moved, as x-delivery-limit could drop a message: queue 'q'" in run.said
    assert [link["src_queue"] for link in new.links()] == ["dead"]
    far.policy("^q$", {"dead-letter-routing-key": "failed"})
    assert run.result()["stage"] == "done"
    assert new.channel().drain("q") == ["m"]


def test_a_destination_that_keeps_nothing_on_disk_is_refused(far, migrate, make_daemon):
    channel = far.channel()
    channel.put(channel.queue(name="q", durable=True), "m")
    volatile = make_daemon("--in-memory", "--port", 0, bare=True, management=True).start()
    run = migrate("--url", volatile.management_url)
    run.result(1)
    assert "keeps nothing on disk" in run.said
    assert channel.drain("q") == ["m"]


@pytest.mark.parametrize("kind", ["leveret", pytest.param("rabbitmq", marks=pytest.mark.rabbitmq)])
def test_tls_trusts_the_given_authority_for_messages_too(kind, daemons, make_daemon, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "the ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    amqps = free_ports(2)
    if kind == "leveret":
        ports = "--tls-port", amqps, "--management-tls-port", amqps + 1
        old = make_daemon("--tls-cert", pem, *ports, management=True)
    else:
        lines = [f"listeners.ssl.1 = 127.0.0.1:{amqps}", "ssl_options.verify = verify_none"]
        lines += ["management.ssl.ip = 127.0.0.1", f"management.ssl.port = {amqps + 1}"]
        for group in ("ssl_options", "management.ssl"):
            lines += [f"{group}.certfile = {pem}", f"{group}.keyfile = {pem}"]
        old = RabbitMQ(tmp_path, ["rabbitmq_management"], "\n".join(lines))
    with ExitStack() as stack:
        (stack.enter_context(old) if kind == "rabbitmq" else old).start()
        far = stack.enter_context(Site(old))
        new = stack.enter_context(Site(daemons["near"], far.vhost))
        channel = far.channel()
        channel.put(channel.queue(QUORUM, name="q", durable=True), "m")
        words = [LEVERET, "migrate", f"https://127.0.0.1:{amqps + 1}", "--rabbitmq-ca-file", ca]
        words += ["--url", new.broker.management_url, "--vhost", far.vhost, "--json"]
        run = Run([*words, "--quiet-period", "0.4"], tmp_path / "run")
        stack.callback(run.process.kill)
        run.await_saying("safe to switch the publishers")
        [shovel] = new.api.get(f"parameters/shovel/{new.path}")
        assert shovel["value"]["src-uri"].startswith("amqps://leveret-migrate-")
        far.disconnect()
        assert run.result()["stage"] == "done"
        assert new.channel().drain("q") == ["m"]


@from_both
def test_queues_that_delay_move_last_and_new_queues_are_picked_up(far, new, migrate):
    channel = far.channel()
    delay = {"x-message-ttl": 600_000, "x-dead-letter-exchange": "amq.fanout"}
    channel.put(channel.queue(delay, name="later", durable=True), "delayed")
    channel.put(channel.queue({"x-expires": 60_000}, name="now", durable=True), "due")
    run = migrate()
    run.await_saying("safe to switch the publishers")
    reader = new.channel()
    assert (reader.drain("later"), texts(reader.take("now", 1))) == ([], ["due"])
    channel.put(channel.queue(name="newcomer", durable=True), "new")
    channel.call("queue.delete", queue="now")
    channel.exchange(name="afterthought", durable=True)
    far.disconnect()
    assert run.result()["stage"] == "done"
    assert (reader.drain("later"), reader.drain("newcomer")) == (["delayed"], ["new"])
    assert reader.connection.exists("exchange", "afterthought")


@from_both
def test_it_is_not_done_while_a_message_cannot_move(far, new, migrate):
    channel = far.channel()
    channel.queue(name="temporary", auto_delete=True)
    eventually(lambda: "messages" in far.api.get(f"queues/{far.path}/temporary"), "a count of 0")
    channel.put("temporary", "m")  # RabbitMQ's statistics go on saying 0 for some seconds.
    far.disconnect()
    run = migrate()
    run.await_saying("'temporary' in vhost")
    assert "must be emptied or deleted" in run.said
    assert far.channel().drain("temporary") == ["m"]
    far.disconnect()
    assert run.result()["stage"] == "done"


def test_it_is_not_done_while_a_message_waits_for_a_retry(far, new, migrate):
    channel = far.channel()
    channel.put(channel.queue({"x-retry-delay": 600_000}, name="q", durable=True), "m")
    channel.nack(channel.fetch("q"), requeue=True)
    channel.sync()
    far.disconnect()
    run = migrate()
    run.await_saying("does not yet report that it is empty")
    far.api.delete(f"queues/{far.path}/q/contents")
    assert run.result()["stage"] == "done"


def test_losing_a_broker_halfway_says_how_to_go_on(far, new, migrate):
    channel = far.channel()
    channel.put(channel.queue(name="q", durable=True), "m", delivery_mode=2)
    run = migrate()
    run.await_saying("safe to switch the publishers")
    new.kill()
    try:
        run.result(1)
    finally:
        new.revive()
    assert "run the command again to finish" in run.said
    far.disconnect()
    assert migrate().result()["stage"] == "done"
    assert set(new.channel().drain("q")) == {"m"}


def test_a_wrong_address_is_reported_and_the_migration_can_be_stopped(far, new, migrate, cable):
    channel = far.channel()
    channel.put(channel.queue(name="q", durable=True), "m")
    cable.cut()
    result = migrate("--amqp-uri", f"amqp://127.0.0.1:{cable.port}", "--timeout", "0.3").result(1)
    [row] = result["queues"]
    assert (result["stage"], row["left"], str(cable.port) in row["problem"]) == ("stuck", 1, True)
    [shovel] = new.api.get(f"parameters/shovel/{new.path}")
    assert "guest" not in json.dumps(shovel)
    migrate("--stop").result()
    assert_tidy(far, new)
    assert channel.drain("q") == ["m"]


def test_a_login_in_the_amqp_uri_is_used_as_given(far, new, migrate):
    channel = far.channel()
    channel.put(channel.queue(name="q", durable=True), "m")
    far.disconnect()
    migrate("--amqp-uri", f"amqp://guest:guest@127.0.0.1:{far.broker.port}").result()
    assert new.channel().drain("q") == ["m"]


def test_a_dry_run_changes_nothing_and_links_are_copied_only_if_asked_for(far, new, migrate):
    far.define("federation-upstream", "up", uri="amqp:///elsewhere")
    result = migrate("--dry-run").result()
    assert any("run twice: link 'up'" in note for note in result["notes"])
    assert [each["kind"] for each in result["definitions"]["added"]] == ["vhost", "permission"]
    assert new.api.request("GET", f"vhosts/{new.path}").status == 404
    for options, count in [((), 0), (("--links",), 1)]:
        migrate(*options).result()
        assert len(new.api.get(f"parameters/federation-upstream/{new.path}")) == count


def test_the_login_in_use_is_not_overwritten(far, new, migrate):
    name = unique("admin")
    far.api.add_user(name, "monitoring", far.path)
    new.api.put(f"users/{name}", {"password": "another", "tags": "administrator"})
    far.channel().queue(name="q", durable=True)
    far.disconnect()
    result = migrate("--yes", login=("--user", name, "--password", "another")).result()
    assert result["losses"] == [
        f"User '{name}' is your login here, so it keeps its password and tags."
    ]
    assert Management(new.broker.management_port, f"{name}:another").get("users")


def test_a_definition_that_leveret_refuses_is_reported_and_left_out(far, new, migrate):
    channel = far.channel()
    for name in ("fits", "one too many"):
        channel.bind(channel.queue(name=name, durable=True), "amq.fanout")
    channel.publish("amq.fanout", "", "m")
    far.disconnect()
    with Site(new.broker, new.vhost) as here:
        here.api.put(f"vhost-limits/{new.path}/max-queues", {"value": 1})
        run = migrate("--yes")
        run.await_saying(f"'one too many' in vhost '{far.vhost}': must be emptied or deleted")
        assert "(1) is reached. Nor will its bindings (1)." in run.said
        assert texts(here.channel().take("fits", 1)) == far.channel().drain("one too many") == ["m"]


def test_mistakes_are_named(far, new, migrate):
    port = far.broker.management_port
    for options, source, words in [
        ((), new.broker.management_url, "are the same broker"),
        ((), far.uri(), "must be its management port's"),
        ((), f"http://guest:hunter2@127.0.0.1:{port}", "RABBITMQ_PASSWORD"),
        (("--vhost", "absent"), far.broker.management_url, "has no virtual host 'absent'"),
        (("--amqp-uri", far.uri()), far.broker.management_url, "no virtual host"),
    ]:
        run = migrate(*options, source=source)
        run.process.communicate(timeout=PATIENCE_S)
        assert run.process.returncode != 0
        assert words in run.said
        assert "hunter2" not in run.said


def test_a_queue_that_expires_is_kept_for_its_consumers(far, near):
    channel = far.channel()
    channel.put(channel.queue(name="q", durable=True), "m")
    reader = near.channel()
    reader.queue({"x-expires": 1000}, name="q", durable=True)
    near.shovel(src_uri=far.uri(), src_queue="q", dest_queue="q", migrate=True)
    reader.queue({"x-expires": 1300}, name="clock")
    eventually(lambda: "clock" not in near.queues(), "longer than the queue may be unused")
    assert reader.drain("q") == ["m"]
