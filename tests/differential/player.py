"""Plays steps on one broker, and notes all that a client can see of each."""

import re
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import NamedTuple

from differential.steps import CONNECTION_OF
from support import amqp_wire as wire
from support.amqp_client import ChannelClosedError, ClosedError, Connection, eventually

SETTLEMENTS = ("basic.ack", "basic.nack", "basic.reject")
_MOST_DRAINED = 100
_PHRASE = re.compile(
    r"no (queue|exchange) '|in exclusive use|in use|not empty|unknown delivery tag|inequivalent arg"
)
"""What clients look for in an error's text. Each broker words the rest in its own way."""
_GENERATED = re.compile(r"amq\.gen-[\w-]{22}|amq\.rabbitmq\.reply-to\..+")


class Closed(NamedTuple):
    what: str
    code: int
    phrase: str | None
    caused_by: tuple


class Held(NamedTuple):
    """A delivery that awaits its outcome. These sort alike on both brokers, as tags need not."""

    step: int
    consumer: str
    tag: int


class Client:
    """One open channel of a script."""

    def __init__(self, channel):
        self.channel = channel
        self.held = []
        self.no_ack = {}
        self.last_queue = ""
        self.confirmed = set()
        self.last_tag = 0

    def take(self, index, *, multiple):
        """Let go of a delivery, and return its tag. A multiple takes whole steps' deliveries."""
        chosen = sorted(self.held)[index % len(self.held)]
        taken = [each for each in self.held if each.step <= chosen.step] if multiple else [chosen]
        self.held = [each for each in self.held if each not in taken]
        return max(each.tag for each in taken)


class Player:
    """`seen` maps each subject, such as ("deliveries", "c1"), to what the last step did to it."""

    def __init__(self, url):
        self.played = []
        self.seen = {}
        self.last_error = ""
        self.subject = None
        """The queue that the last step named."""
        self.consumers = {}
        """The step that last used each consumer tag, with its queue named."""
        self.declarations = {}
        """The step that made each ("queue", name) and ("exchange", name) that still exists."""
        self._url = url
        self._declared = set()
        self._connections = {}
        self._probes = {}
        self._clients = {}
        self._earlier = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Leave the broker as it was found."""
        for connection in self._connections.values():
            with suppress(ClosedError):
                connection.close()
        janitor = Connection(self._url).handshake()
        for kind, name in sorted(self._declared, reverse=True):
            if name and not (kind == "exchange" and name.startswith("amq.")):
                eventually(lambda k=kind, n=name: _delete(janitor, k, n), f"{name} to be deleted")
        for step in self.played:
            if step.method == "exchange.bind":  # It may be between exchanges that stay.
                with suppress(ChannelClosedError):
                    janitor.channel().call("exchange.unbind", **step.fields)
        janitor.close()

    def play(self, step):
        self.seen = {}
        self.played.append(step)
        self._earlier = dict(self.declarations)
        self.subject = self.queue_of(step)
        client = self._client(step.channel)
        with self._noting_close(step.channel):
            if step.method == "basic.publish":
                fields = dict(step.fields)
                address = fields.pop("exchange", ""), fields.pop("routing_key")
                client.channel.publish(*address, **fields.pop("properties", {}), **fields)
            elif step.method in SETTLEMENTS:
                self._settle(client, step)
            elif step.method == "drain":
                self._drain(client, step.fields["queue"])
            elif step.method.endswith(".close"):
                self._close(step)
            else:
                self._call(client, step)

    def look(self):
        """Bring `seen` up to date, by round trips through the channels, queues and exchanges."""
        for number, client in list(self._clients.items()):
            if number in self._clients:
                with self._noting_close(number):
                    client.channel.sync()
                    self._read_inbox(number)
        for (kind, name), step in list(self.declarations.items()):
            if (
                kind == "queue"
                or step.fields.get("auto_delete")
                or self.played[-1].method.endswith("delete")
            ):
                self._probe(kind, name, CONNECTION_OF[step.channel])
        return deepcopy(self.seen)

    def queues(self, kind=None):
        """The arguments of each queue of one type or any, with those that the last step deleted."""
        found = {
            name: step.fields.get("arguments", {})
            for (what, name), step in (self._earlier | self.declarations).items()
            if what == "queue"
        }
        return {n: a for n, a in found.items() if kind in (None, a.get("x-queue-type", "classic"))}

    def queue_of(self, step):
        """An empty name stands for the channel's last."""
        name = step.fields.get("queue")
        return self._client(step.channel).last_queue if name == "" else name

    def _connection(self, number):
        if number not in self._connections:
            self._connections[number] = Connection(self._url, self._declared).handshake()
        return self._connections[number]

    def _client(self, number):
        if number not in self._clients:
            self._clients[number] = Client(self._connection(CONNECTION_OF[number]).channel())
        return self._clients[number]

    def _note(self, subject, event):
        self.seen.setdefault(subject, []).append(event)

    def _call(self, client, step):
        method, fields = step.method, step.fields
        client.channel.send(method, **fields)
        if method == "basic.consume":
            client.no_ack[fields["consumer_tag"]] = fields.get("no_ack")
            self.consumers[fields["consumer_tag"]] = step._replace(
                fields=fields | {"queue": self.subject}
            )
        if method == "basic.get":
            reply = client.channel.expect("basic.get-ok", "basic.get-empty")
            self._note_get(client, reply, no_ack=fields.get("no_ack"))
        elif not fields.get("nowait"):
            reply = client.channel.expect(f"{method}-ok")
            self._note(("reply",), _masked(vars(reply)))
            if method == "queue.declare":
                client.last_queue = reply.queue
            if method.endswith(".declare") and not fields.get("passive"):
                kind = method.removesuffix(".declare")
                name = getattr(reply, kind, None) or fields[kind]
                self._declared.add((kind, name))
                self.declarations.setdefault((kind, name), step)
        if method == "basic.recover":
            client.held.clear()

    def _note_get(self, client, reply, *, no_ack):
        if reply.name == "basic.get-ok":
            self._note(("got",), _message(reply) | {"message_count": reply.message_count})
            self._hold(client, reply, "", no_ack=no_ack)

    def _hold(self, client, message, consumer, *, no_ack):
        client.last_tag += 1
        assert message.delivery_tag == client.last_tag, "delivery tags must count up from 1"
        if not no_ack:
            client.held.append(Held(len(self.played), consumer, message.delivery_tag))

    def _settle(self, client, step):
        fields = dict(step.fields)
        index = fields.pop("held", None)
        if index is None:
            client.channel.send(step.method, **fields)
            if fields["delivery_tag"] == 0 and fields.get("multiple"):
                client.held.clear()
        elif client.held:
            tag = client.take(index, multiple=fields.get("multiple"))
            client.channel.send(step.method, delivery_tag=tag, **fields)

    def _drain(self, client, queue):
        for _ in range(_MOST_DRAINED):
            reply = client.channel.get(queue, no_ack=True)
            if reply is None:
                return
            self._note_get(client, reply, no_ack=True)

    def _close(self, step):
        if step.method == "channel.close":
            self._clients[step.channel].channel.close()
            del self._clients[step.channel]
        else:
            self._connections[CONNECTION_OF[step.channel]].close()
            self._forget_connection(CONNECTION_OF[step.channel])

    @contextmanager
    def _noting_close(self, number):
        try:
            yield
        except ClosedError as error:
            what = "channel" if isinstance(error, ChannelClosedError) else "connection"
            phrase = _PHRASE.search(error.text)
            self._note(("closed",), Closed(what, error.code, phrase and phrase[0], error.caused_by))
            self.last_error = error.text
            if what == "channel":
                del self._clients[number]
            else:
                self._forget_connection(CONNECTION_OF[number])

    def _forget_connection(self, number):
        self._connections.pop(number).drop()
        self._probes.pop(number, None)
        self._clients = {n: each for n, each in self._clients.items() if CONNECTION_OF[n] != number}

    def _read_inbox(self, number):
        client = self._clients[number]
        while client.channel.inbox:
            method = client.channel.expect()
            if method.name == "basic.deliver":
                tag = method.consumer_tag
                self._note(("deliveries", tag), _message(method))
                self._hold(client, method, tag, no_ack=client.no_ack[tag])
            elif method.name == "basic.return":
                self._note(("returned",), _message(method) | {"reply_text": method.reply_text})
            elif method.name == "basic.cancel":
                self._note(("cancelled", method.consumer_tag), method.nowait)
            else:
                last = method.delivery_tag
                tags = set(range(1 if method.multiple else last, last + 1)) - client.confirmed
                client.confirmed |= tags
                for tag in sorted(tags):
                    self._note(("confirms",), (method.name, tag))

    def _probe(self, kind, name, connection):
        """On the connection that declared it, since a queue may be exclusive."""
        number = CONNECTION_OF.index(connection)
        subject = kind, self._alias(kind, name)
        with self._noting_close(number):
            if connection not in self._probes:
                self._probes[connection] = self._connection(connection).channel()
            try:
                reply = self._probes[connection].call(
                    f"{kind}.declare", passive=True, **{kind: name}
                )
            except ChannelClosedError as error:
                del self._probes[connection]
                if error.code == 404:
                    del self.declarations[kind, name]
                self.seen[subject] = [error.code]
            else:
                self.seen[subject] = [{k: v for k, v in vars(reply).items() if k.endswith("count")}]

    def _alias(self, kind, name):
        return f"amq.gen {id(self.declarations[kind, name])}" if _GENERATED.match(name) else name


def _delete(janitor, kind, name):
    """False for an exclusive queue that has yet to go with its connection."""
    channel = janitor.channel()
    try:
        channel.call(f"{kind}.delete", **{kind: name})
    except ChannelClosedError:
        return False
    return True


def _message(method):
    seen = {
        name: getattr(method, name, None) for name in ("redelivered", "exchange", "routing_key")
    }
    properties = wire.decode_properties(method.raw_properties, typed=True)
    for death in deaths(properties):
        if "time" in death:
            death["time"] = death["time"]._replace(value=0)
    return _masked({"body": method.text, **seen, **properties})


def deaths(properties):
    history = properties.get("headers", {}).get("x-death")
    is_array = history is not None and history.tag == "A"
    return [entry.value for entry in history.value if entry.tag == "F"] if is_array else []


def _masked(value):
    """Without the names that the broker makes up."""
    if isinstance(value, str):
        return _GENERATED.sub("amq.gen", value)
    if isinstance(value, wire.Field):
        return value._replace(value=_masked(value.value))
    if isinstance(value, dict):
        return {name: _masked(each) for name, each in value.items()}
    return [_masked(each) for each in value] if isinstance(value, list) else value
