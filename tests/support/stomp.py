"""The client's side of STOMP as bytes, written apart from the broker's own code."""

import re
from functools import partial
from typing import NamedTuple

from leveret.broker.stomp.connection import Connection
from leveret.broker.stomp.options import Options
from support.framed_socket import FramedSocket

_UNESCAPED = {"\\n": "\n", "\\r": "\r", "\\c": ":", "\\\\": "\\"}


class Frame(NamedTuple):
    command: str
    headers: dict
    body: bytes


def frame(command, body=b"", **headers):
    """An underscore in a name stands for a hyphen. Nothing is escaped."""
    lines = [command, *(f"{name.replace('_', '-')}:{value}" for name, value in headers.items())]
    return "\n".join([*lines, "", ""]).encode() + body + b"\0"


def connect_frame(version="1.2", **headers):
    return frame(
        "CONNECT", accept_version=version, **{"login": "guest", "passcode": "guest"} | headers
    )


def take_frames(data):
    """Removes the whole frames from the front of a bytearray."""
    frames, offset = [], 0
    while (end := data.find(b"\n\n", offset := _after_line_breaks(data, offset))) >= 0:
        command, *lines = data[offset:end].decode().split("\n")
        pairs = [map(_unescape, line.split(":", 1)) for line in reversed(lines)]
        headers, start = dict(map(tuple, pairs)), end + 2
        end = data.find(b"\0", start + int(headers.get("content-length", 0)))
        if end < 0:
            break
        frames.append(Frame(command, headers, bytes(data[start:end])))
        offset = end + 1
    del data[:offset]
    return frames


def _after_line_breaks(data, offset):
    while data[offset : offset + 1] == b"\n":
        offset += 1
    return offset


def _unescape(text):
    return re.sub(r"\\.", lambda match: _UNESCAPED.get(match[0], match[0]), text)


class StompClient:
    """One of a `SocklessBroker`. Its keyword arguments are those of `Options`."""

    def __init__(self, broker, **options):
        self.socket = broker.dial(partial(Connection, Options(**options)))

    def connect(self, version="1.2", **headers):
        self.socket.write(connect_frame(version, **headers))
        [self.connected] = self.read()
        assert self.connected.command == "CONNECTED", self.connected
        return self

    def send(self, command, body=b"", **headers):
        self.socket.write(frame(command, body, **headers))

    def read(self):
        return take_frames(self.socket.unread)

    def commands(self):
        return [each.command for each in self.read()]

    def bodies(self):
        return [each.body for each in self.read()]

    def error(self):
        [error] = self.read()
        assert error.command == "ERROR"
        return error.body.decode()


SocketClient = partial(FramedSocket, take_frames)
