"""A client of AMQP 1.0 that sends any frame. Qpid Proton encodes and decodes its values."""

import socket
import struct
from itertools import count
from types import SimpleNamespace

from proton import Data, Described, symbol, ubyte, uint, ulong, ushort

from leveret.broker.amqp10.connection import Connection
from support.amqp_client import TIMEOUT

SASL_HEADER, AMQP_HEADER = b"AMQP\3\1\0\0", b"AMQP\0\1\0\0"
_SESSION_FLOW = "next_incoming_id incoming_window next_outgoing_id outgoing_window"
_TERMINUS = "address durable expiry_policy timeout dynamic node_properties"
_COMPOSITES = {
    "open": (0x10, "container_id hostname frame_max channel_max idle_ms _ _ offered _ properties"),
    "begin": (0x11, "remote_channel next_outgoing_id incoming_window outgoing_window handle_max"),
    "attach": (
        0x12,
        (
            "name handle role settle_mode receiver_mode source target unsettled incomplete "
            "initial_delivery_count max_message_size offered _ properties"
        ),
    ),
    "flow": (0x13, f"{_SESSION_FLOW} handle delivery_count credit available drain echo"),
    "transfer": (0x14, "handle id tag format settled more receiver_mode state resume aborted"),
    "disposition": (0x15, "role first last settled state"),
    "detach": (0x16, "handle closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "error": (0x1D, "condition description"),
    "accepted": (0x24, ""),
    "rejected": (0x25, "error"),
    "released": (0x26, ""),
    "modified": (0x27, "failed undeliverable annotations"),
    "source": (0x28, f"{_TERMINUS} mode filters default_outcome outcomes capabilities"),
    "target": (0x29, f"{_TERMINUS} capabilities"),
    "coordinator": (0x30, ""),
    "transactional": (0x34, "id"),
    "mechanisms": (0x40, "offered"),
    "init": (0x41, "mechanism response"),
    "outcome": (0x44, "code"),
    "header": (0x70, "durable priority ttl first_acquirer delivery_count"),
    "properties": (
        0x73,
        (
            "message_id user_id to subject reply_to correlation_id content_type content_encoding "
            "expiry_time creation_time group_id group_sequence reply_to_group_id"
        ),
    ),
}
_KINDS = {code: kind for kind, (code, _) in _COMPOSITES.items()}
_WIDTHS = dict.fromkeys(("settle_mode", "receiver_mode", "priority"), ubyte)
_WIDTHS |= {"channel_max": ushort, "max_message_size": ulong, "message_id": ulong}
_SYMBOLS = ("mechanism", "mode", "expiry_policy", "content_type", "content_encoding")
_SECTIONS = {0x70: "header", 0x72: "annotations", 0x73: "properties", 0x74: "application"}


def encode(value):
    data = Data()
    data.put_object(value)
    return bytes(data.encode())


def decode(raw):
    """The first value, and its size."""
    data = Data()
    size = data.decode(bytes(raw))
    data.rewind()
    data.next()
    return _plain(data.get_object()), size


def _plain(value):
    """A composite becomes a namespace, with its `kind`."""
    if isinstance(value, Described) and value.descriptor in _KINDS:
        kind = _KINDS[value.descriptor]
        names = _COMPOSITES[kind][1].split()
        fields = dict(zip(names, map(_plain, value.value), strict=False))
        return SimpleNamespace(kind=kind, **dict.fromkeys(names) | fields)
    if isinstance(value, Described):
        return Described(value.descriptor, _plain(value.value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return bytes(value) if isinstance(value, memoryview) else value


def composite(kind, **fields):
    code, names = _COMPOSITES[kind]
    assert fields.keys() <= set(names.split()), fields
    values = [_typed(name, fields.get(name)) for name in names.split()]
    while values and values[-1] is None:
        values.pop()
    return Described(ulong(code), values)


def _typed(name, value):
    if type(value) is int:
        return _WIDTHS.get(name, uint)(value)
    return symbol(value) if name in _SYMBOLS and value is not None else value


def symbolic(table):
    return {symbol(key): value for key, value in table.items()}


def section(code, value):
    return encode(Described(ulong(code), value))


def bare(body=b"", application=None, **properties):
    """A body that is not bytes goes as a value."""
    raw = encode(composite("properties", **properties)) if properties else b""
    raw += section(0x74, application) if application else b""
    return raw + section(0x75 if isinstance(body, bytes) else 0x77, body)


def message(body=b"", annotations=None, durable=True, priority=None, ttl=None, **properties):
    raw = encode(composite("header", durable=durable, priority=priority, ttl=ttl))
    raw += section(0x72, symbolic(annotations)) if annotations else b""
    return raw + bare(body, **properties)


def read_message(raw):
    """With `bare`, which is all the bytes that follow the annotations."""
    found = SimpleNamespace(header=None, annotations={}, properties=None, application={}, bare=b"")
    bodies = []
    while raw:
        (value, size), code = decode(raw), raw[2]
        if code >= 0x73 and not found.bare:
            found.bare = raw
        if code in _SECTIONS:
            setattr(found, _SECTIONS[code], value.value if code in (0x72, 0x74) else value)
        elif code != 0x78:
            bodies.append(value.value)
        raw = raw[size:]
    found.body = bodies[0] if len(bodies) == 1 else bodies
    return found


def frame(kind, payload=b"", channel=0, **fields):
    body = encode(composite(kind, **fields)) + payload
    return struct.pack(">IBBH", 8 + len(body), 2, kind == "init", channel) + body


def take_frames(unread):
    frames = []
    while len(unread) >= 8:
        size = 8 if unread.startswith(b"AMQP") else int.from_bytes(unread[:4], "big")
        if len(unread) < size:
            break
        if size == 8:
            frames.append(SimpleNamespace(kind=bytes(unread[:8]) if unread[0] else "heartbeat"))
        else:
            found, used = decode(unread[8:size])
            found.payload, found.size = bytes(unread[8 + used : size]), size
            frames.append(found)
        del unread[:size]
    return frames


def opening(user="guest", password="guest", mechanism="PLAIN", **fields):
    login = frame("init", mechanism=mechanism, response=f"\0{user}\0{password}".encode())
    return SASL_HEADER + login + AMQP_HEADER + frame("open", container_id="test", **fields)


def begin_frame(window=2**31 - 1, **fields):
    fields = {"next_outgoing_id": 0, "incoming_window": window, "outgoing_window": 2**31} | fields
    return frame("begin", **fields)


class Client:
    """One session, on channel 0. A subclass says how bytes come and go."""

    def __init__(self):
        self.frames, self.unread = [], bytearray()
        self.received = self.sent = 0
        """Transfers."""
        self.window = 2**31 - 1
        self.counts = {}
        """The deliveries that each link has had."""
        self._handles, self._ids, self._management = count(), count(), None

    def write(self, data):
        raise NotImplementedError

    def read(self):
        """Add at least a byte to `unread`, or fail."""
        raise NotImplementedError

    def open(self, window=2**31 - 1, first_id=0, **fields):
        self.write(opening(**fields))
        self.greeting = self.next("open")
        return self.begin(window, first_id)

    def begin(self, window=2**31 - 1, first_id=0):
        self.window, self.sent, self._ids, self._management = (
            window,
            first_id,
            count(first_id),
            None,
        )
        self.write(begin_frame(window, next_outgoing_id=first_id))
        self.received = self.next("begin").next_outgoing_id
        return self

    def send(self, kind, payload=b"", **fields):
        self.write(frame(kind, payload, **fields))

    def gather(self):
        for each in take_frames(self.unread):
            self.frames.append(each)
            if each.kind == "transfer":
                self.received += 1
                self.counts[each.handle] += not each.more

    def next(self, *kinds, **fields):
        """The first frame of one of these kinds, with these fields. Others stay."""
        while True:
            self.gather()
            for index, each in enumerate(self.frames):
                if each.kind in kinds and fields.items() <= vars(each).items():
                    return self.frames.pop(index)
            self.read()

    def error(self):
        """What has ended, and the condition."""
        found = self.next("detach", "end", "close")
        self.reason = found.error.description
        return found.kind, found.error.condition

    def attach(self, role, terminus, **fields):
        handle, key = next(self._handles), "source" if role else "target"
        ends = {"source": composite("source"), "target": composite("target"), key: terminus}
        fields = {"name": f"link-{handle}", "initial_delivery_count": 0} | ends | fields
        self.counts[handle] = 0
        self.send("attach", handle=handle, role=role, **fields)
        return handle

    def sender(self, address, **fields):
        handle = self.attach(False, composite("target", address=address), **fields)
        self.next("flow", handle=handle)
        return handle

    def receiver(self, address, credit=100, filters=None, **fields):
        source = composite("source", address=address, filters=filters and symbolic(filters))
        handle = self.attach(True, source, **fields)
        self.attached = self.next("attach", handle=handle)
        assert self.attached.source, self.next("detach")
        self.counts[handle] = self.attached.initial_delivery_count
        self.flow(handle, credit)
        return handle

    def flow(self, handle=None, credit=None, **fields):
        self.gather()
        session = self.received % 2**32, self.window, self.sent % 2**32, 2**31
        link = {"handle": handle, "credit": credit}
        link["delivery_count"] = None if handle is None else self.counts[handle] % 2**32
        self.send("flow", **dict(zip(_SESSION_FLOW.split(), session, strict=True)) | link | fields)

    def transfer(self, handle, raw, piece=100_000, **fields):
        """Returns the delivery's id."""
        number = next(self._ids) % 2**32
        for start in range(0, len(raw) or 1, piece):
            self.sent += 1
            given = {"id": number, "tag": b"t", "format": 0, "more": start + piece < len(raw)}
            self.send("transfer", raw[start : start + piece], handle=handle, **given | fields)
        return number

    def publish(self, handle, raw, **fields):
        """Returns the outcome."""
        return self.next("disposition", first=self.transfer(handle, raw, **fields)).state

    def put(self, address, *raws):
        handle = self.sender(address)
        assert [self.publish(handle, raw).kind for raw in raws] == ["accepted"] * len(raws)
        self.detach(handle)

    def delivery(self, **fields):
        """The next whole message, with the `id` and the flag `settled` of its transfer."""
        pieces = [self.next("transfer", **fields)]
        while pieces[-1].more:
            pieces.append(self.next("transfer", handle=pieces[0].handle))
        found = read_message(b"".join(each.payload for each in pieces))
        found.id, found.settled, found.pieces = pieces[0].id, pieces[0].settled, pieces
        return found

    def settle(self, delivery, outcome="accepted", last=None, **fields):
        ids = {"first": delivery.id, "last": last and last.id}
        self.send("disposition", role=True, settled=True, state=composite(outcome, **fields), **ids)

    def drain(self, handle, credit=100):
        """All the messages that the link is given for that much credit."""
        self.flow(handle, credit, drain=True)
        self.counts[handle] = self.next("flow", handle=handle, credit=0).delivery_count
        found = []
        while any(each.kind == "transfer" and each.handle == handle for each in self.frames):
            found.append(self.delivery(handle=handle))
        return found

    def take_all(self, address, **fields):
        handle = self.receiver(address, 0, **fields)
        found = self.drain(handle, 1000)
        for each in found:
            self.settle(each)
        self.detach(handle)
        return found

    def detach(self, handle):
        self.send("detach", handle=handle, closed=True)
        assert self.next("detach", handle=handle).error is None

    def send_request(self, method, path, body=None):
        if self._management is None:
            pair = {
                "name": "management",
                "settle_mode": 1,
                "properties": symbolic({"paired": True}),
            }
            source, target = (
                composite(each, address="/management") for each in ("source", "target")
            )
            requests = self.attach(False, target, source=source, **pair)
            self._management = requests, self.receiver("/management", target=target, **pair)
        fields = {"message_id": "id", "to": path, "subject": method, "reply_to": "$me"}
        self.flow(self._management[1], 10)
        raw = section(0x77, body) + encode(composite("properties", **fields))
        self.transfer(self._management[0], raw, settled=True)

    def request(self, method, path, body=None):
        """Over the management link. Returns the status and the body."""
        self.send_request(method, path, body)
        reply = self.delivery(handle=self._management[1])
        assert reply.properties.correlation_id == "id"
        return int(reply.properties.subject), reply.body

    def declare(self, name, **arguments):
        """Returns its address. `max_length` stands for x-max-length."""
        table = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        status, body = self.request("PUT", f"/queues/{name}", {"arguments": table})
        assert status in (200, 201), body
        return f"/queues/{name}"


class SocklessClient(Client):
    def __init__(self, broker):
        super().__init__()
        self.socket = broker.dial(Connection)
        self.unread = self.socket.unread

    def write(self, data):
        self.socket.write(data)

    def read(self):
        raise AssertionError(f"nothing more has come, after {self.frames}")

    def kinds(self):
        """Of the frames that have not been taken."""
        self.gather()
        return [each.kind for each in self.frames]

    def open(self, **fields):
        super().open(**fields).frames.clear()
        return self


class SocketClient(Client):
    def __init__(self, address, tls=None):
        super().__init__()
        self.socket = socket.create_connection(address, TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def read(self):
        try:
            data = self.socket.recv(1 << 20)
        except TimeoutError:
            raise AssertionError(f"nothing more has come, after {self.frames[-3:]}") from None
        assert data, f"the broker has closed the connection, after {self.frames}"
        self.unread += data


def dial(port, **fields):
    return SocketClient(("127.0.0.1", port)).open(**fields)


# A bare message and a footer, none of which would outlast a conversion to AMQP 0-9-1 and back.
DELICATE = (
    bare(b"one", {"n": ulong(1), "s": symbol("s")}, message_id=7, subject="s", group_sequence=3)
    + encode(Described(symbol("amqp:data:binary"), b"two"))
    + section(0x78, symbolic({"x-signature": b"\xff"}))
)
DURABLE = encode(composite("header", durable=True))
