"""Cutting a client's bytes into frames, however they were split into reads."""

import re
from io import BytesIO
from typing import Final, TypeAlias, final

from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.strings import to_text

Headers: TypeAlias = dict[bytes, bytes]

SEND: Final = 0
ACK: Final = 1
NACK: Final = 2
SUBSCRIBE: Final = 3
UNSUBSCRIBE: Final = 4
BEGIN: Final = 5
COMMIT: Final = 6
ABORT: Final = 7
DISCONNECT: Final = 8
CONNECT: Final = 9
STOMP: Final = 10
NAMES: Final = (
    *("SEND", "ACK", "NACK", "SUBSCRIBE", "UNSUBSCRIBE", "BEGIN", "COMMIT", "ABORT"),
    *("DISCONNECT", "CONNECT", "STOMP"),
)

MAX_HEAD_BYTES: Final = 64 * 1024
MAX_HEADERS: Final = 256
UNANNOUNCED: Final = -1

_COMMANDS: Final = {name.encode(): number for number, name in enumerate(NAMES)}
_BETWEEN_FRAMES: Final = re.compile(rb"[\r\n\0]*")
_CR: Final = 0x0D
_MAX_DIGITS: Final = 18


@final
class Frame:
    def __init__(self, command: int) -> None:
        self.command = command
        self.headers: Headers = {}
        """Of two with one name, the first."""
        self.body = b""
        self.head_bytes = 0
        self.header_count = 0

    def require(self, name: bytes) -> bytes:
        value = self.headers.get(name)
        if value is None:
            raise invalid(f"{NAMES[self.command]} must have the header '{name.decode()}'")
        return value

    def flag(self, name: bytes, *, default: bool) -> bool:
        value = self.headers.get(name)
        return default if value is None else to_flag(name, value)


def invalid(problem: str) -> ConnectionFault:
    """For a frame that is well formed, but makes no sense."""
    return ConnectionFault(Reply.COMMAND_INVALID, problem)


def quoted(value: bytes) -> str:
    return f"'{to_text(value[:300])}'"


def to_flag(name: bytes, value: bytes) -> bool:
    if value.lower() not in (b"true", b"false"):
        raise invalid(f"the header {quoted(name)} must be true or false, not {quoted(value)}")
    return value.lower() == b"true"


def to_count(name: bytes, value: bytes) -> int:
    if not value.isdigit() or len(value) > _MAX_DIGITS:
        raise invalid(f"the header {quoted(name)} must be a whole number, not {quoted(value)}")
    return int(value)


@final
class FrameReader:
    """It keeps only what has come, whatever size a frame announces."""

    def __init__(self, max_body_bytes: int) -> None:
        self.max_body_bytes = max_body_bytes
        self.has_escapes = True
        """Version 1.0 has none, and its clients may put spaces before a value."""
        self.frame: Frame | None = None
        """The one that has begun."""
        self.body_bytes = UNANNOUNCED
        self._data = b""
        self._offset = 0
        self._line = b""
        self._body: BytesIO | None = None
        self._is_in_body = False

    def feed(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def has_more(self) -> bool:
        """Whether the client has sent anything but line breaks since the last whole frame."""
        return self.partial_bytes() > 0 or self._data[self._offset :].strip() != b""

    def is_in_body(self) -> bool:
        return self._is_in_body

    def partial_bytes(self) -> int:
        head_bytes = 0 if self.frame is None else self.frame.head_bytes
        return head_bytes + len(self._line) + (0 if self._body is None else self._body.tell())

    def advance(self) -> Frame | None:
        """The next frame, or None once all that was fed is used. Raises ConnectionFault."""
        while not self._is_in_body:
            line = self._read_line()
            if line is None:
                break
            self._take_line(line)
        frame = self.frame
        if frame is None or not self._is_in_body or not self._read_body(frame):
            self.feed(b"")
            return None
        self.frame, self._is_in_body = None, False
        return frame

    def _read_line(self) -> bytes | None:
        data, start, frame = self._data, self._offset, self.frame
        if frame is None and not self._line and start < len(data) and data[start] <= _CR:
            gap = _BETWEEN_FRAMES.match(data, start)
            start = start if gap is None else gap.end()
        end = data.find(b"\n", start)
        size = len(self._line) + (len(data) if end < 0 else end + 1) - start
        if size + (0 if frame is None else frame.head_bytes) > MAX_HEAD_BYTES:
            raise _malformed(f"a frame's command and headers take over {MAX_HEAD_BYTES} bytes")
        if end < 0:
            self._line += data[start:]
            return None
        line = self._line + data[start:end] if self._line else data[start:end]
        self._line, self._offset = b"", end + 1
        if frame is not None:
            frame.head_bytes += size
        return line[:-1] if line and line[-1] == _CR else line

    def _take_line(self, line: bytes) -> None:
        frame = self.frame
        if frame is None:
            if line not in _COMMANDS:
                raise _malformed(f"{quoted(line[:40])} is no command of a STOMP client")
            self.frame = Frame(_COMMANDS[line])
            self.frame.head_bytes = len(line) + 1
        elif line:
            self._take_header(frame, line)
        else:
            length = frame.headers.get(b"content-length")
            if length is not None and not (length.isdigit() and len(length) <= _MAX_DIGITS):
                raise _malformed(f"{quoted(length)} is no content-length")
            self.body_bytes = UNANNOUNCED if length is None else int(length)
            self._check_size(self.body_bytes)
            self._is_in_body = True

    def _take_header(self, frame: Frame, line: bytes) -> None:
        frame.header_count += 1
        colon = line.find(b":")
        if colon < 0:
            raise _malformed(f"the header {quoted(line)} has no colon")
        if frame.header_count > MAX_HEADERS:
            raise _malformed(f"a frame has over {MAX_HEADERS} headers")
        name, value = line[:colon], line[colon + 1 :]
        if not self.has_escapes:
            value = value.lstrip(b" ")
        elif frame.command != CONNECT and line.find(b"\\") >= 0:
            name, value = _unescape(name), _unescape(value)
        if name not in frame.headers:
            frame.headers[name] = value

    def _read_body(self, frame: Frame) -> bool:
        data, start = self._data, self._offset
        received_bytes = 0 if self._body is None else self._body.tell()
        if self.body_bytes == UNANNOUNCED:
            end = data.find(b"\0", start)
            end = len(data) if end < 0 else end
            self._check_size(received_bytes + end - start)
        else:
            end = min(start + self.body_bytes - received_bytes, len(data))
        if end == len(data):
            self._body = self._body or BytesIO()
            self._body.write(memoryview(data)[start:])
            return False
        if data[end] != 0:
            raise _malformed(f"the body is longer than its content-length of {self.body_bytes}")
        frame.body, self._offset = data[start:end], end + 1
        if self._body is not None:
            self._body.write(frame.body)
            frame.body, self._body = self._body.getvalue(), None
        return True

    def _check_size(self, body_bytes: int) -> None:
        if body_bytes > self.max_body_bytes:
            raise _malformed(f"the body is larger than the limit of {self.max_body_bytes} bytes")


def _unescape(text: bytes) -> bytes:
    parts = [
        part.replace(b"\\n", b"\n").replace(b"\\r", b"\r").replace(b"\\c", b":")
        for part in text.split(b"\\\\")
    ]
    if any(b"\\" in part for part in parts):
        raise _malformed(f"{quoted(text)} has a backslash that begins no escape")
    return b"\\".join(parts)


def _malformed(problem: str) -> ConnectionFault:
    return ConnectionFault(Reply.FRAME_ERROR, problem)
