"""The recipe in docs/links.md, run as it is written."""

import os
import re
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.amqp_client import eventually, unique
from support.daemon import LEVERET, Daemon
from support.sites import Site

PAGE = Path(__file__).parents[2] / "docs" / "links.md"
QUEUES = {"billing and tax": {}, "42": {"x-queue-type": "quorum"}}


def is_empty(site):
    if isinstance(site.broker, Daemon):
        return not any(queue["messages"] for queue in site.api.get(f"queues/{site.path}"))
    return set(site.broker.ctl("list_queues", "-s", "-p", site.vhost, "messages").split()) == {"0"}


@pytest.mark.parametrize("broker", ["far", pytest.param("rabbitmq", marks=pytest.mark.rabbitmq)])
def test_a_live_broker_is_migrated_without_loss(make_site, make_daemon, tmp_path, broker):
    old = make_site(broker)
    new = Site(make_daemon(management=True).start(), old.vhost)
    sender = unique("sender")
    for site in (old, new):
        site.api.add_user(sender, "", site.path)
    recipe = PAGE.read_text().partition("## Migrating")[2]
    copy, start_shovels, delete_shovels = re.findall(r"```sh\n(.*?)```", recipe, re.DOTALL)
    env = os.environ | {
        "PATH": f"{LEVERET.parent}:{os.environ['PATH']}",
        "OLD_HTTP": f"http://guest:guest@127.0.0.1:{old.broker.management_port}",
        "OLD_AMQP": old.uri(),
        "LEVERET_URL": new.broker.management_url,
        "LEVERET_VHOST": new.vhost,
    }

    def run(script):
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, cwd=tmp_path, check=True)

    channel = old.channel(login=f"{sender}:{sender}")
    channel.exchange("topic", name="orders", durable=True)
    for name, arguments in QUEUES.items():
        channel.bind(channel.queue(arguments, name=name, durable=True), "orders", "#")
    target, stop, sent = [channel], threading.Event(), []

    def publish():
        while not stop.is_set():
            assert target[0].publish("orders", "k", str(len(sent)), delivery_mode=2, user_id=sender)
            sent.append(len(sent))

    def publish_more():
        goal = len(sent) + 50
        eventually(lambda: len(sent) > goal, "more publishes")

    with ThreadPoolExecutor() as pool:
        publisher = pool.submit(publish)
        try:
            publish_more()
            run(copy)
            run(start_shovels)
            publish_more()
            target[0] = new.channel(login=f"{sender}:{sender}")
            publish_more()
        finally:
            stop.set()
        publisher.result()
    eventually(lambda: is_empty(old), "the old queues to empty")
    run(delete_shovels)
    assert new.links() == []
    assert "migration" not in [user["name"] for user in new.api.get("users")]
    for name in QUEUES:
        assert new.channel().count(name) == len(sent)
        reader = new.channel()
        assert reader.fetch(name).properties["user_id"] == sender
        reader.close()
        assert new.collect(name, len(sent)) == Counter(sent)
