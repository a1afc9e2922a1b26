"""Dead letters that must first be read back from the disk, when their way is taken away."""

import pytest

from support.amqp_client import eventually
from support.management import Management

COUNT = 400


def unbind(channel, api):
    channel.call("queue.unbind", queue="dead", exchange="dlx")


def delete_exchange(channel, api):
    channel.call("exchange.delete", exchange="dlx")


def unbind_over_http(channel, api):
    api.delete("bindings/%2F/e/dlx/q/dead/~")


def delete_exchange_over_http(channel, api):
    api.delete("exchanges/%2F/dlx")


def withdraw_policy(channel, api):
    api.delete("policies/%2F/onward")


@pytest.mark.parametrize(
    "remove",
    [unbind, delete_exchange, unbind_over_http, delete_exchange_over_http, withdraw_policy],
)
def test_they_leave_first(make_daemon, remove):
    daemon = make_daemon("--memory-limit", "16MiB", management=True).start()
    channel, api = daemon.connect().channel(confirm=True), Management(daemon.management_port)
    channel.exchange("fanout", name="first")
    channel.exchange("fanout", name="dlx")
    api.put(
        "policies/%2F/onward", {"pattern": "first", "definition": {"alternate-exchange": "dlx"}}
    )
    channel.bind(channel.queue(name="dead"), "dlx", "")
    channel.queue({"x-dead-letter-exchange": "first"}, name="work")
    for _ in range(COUNT):
        channel.put("work", bytes(64 * 1024))
    for _ in range(COUNT):
        channel.get("work", no_ack=False)
    channel.send("basic.nack", delivery_tag=0, multiple=True, requeue=False)
    channel.call("queue.delete", queue="work")
    remove(channel, api)
    eventually(lambda: channel.count("dead") == COUNT, "every dead letter")
