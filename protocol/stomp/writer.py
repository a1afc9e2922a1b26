"""Writing frames into a buffer that leaves in one write."""

import re
from typing import Final, final

from leveret.protocol.content.buffer import OutputBuffer
from leveret.protocol.stomp.frames import Headers

VERSIONS: Final = (b"1.0", b"1.1", b"1.2")

_SPECIAL: Final = re.compile(rb"[\\\n\r:\0]")
_NUL: Final = (b"\0", "\N{REPLACEMENT CHARACTER}".encode())
_ESCAPES: Final[dict[bytes, list[tuple[bytes, bytes]]]] = {
    # Where a version has no escape for it, a byte still may not end a header or a frame.
    b"1.0": [(b"\n", b"\\n"), _NUL],
    b"1.1": [(b"\\", b"\\\\"), (b"\n", b"\\n"), (b":", b"\\c"), _NUL],
    b"1.2": [(b"\\", b"\\\\"), (b"\n", b"\\n"), (b":", b"\\c"), (b"\r", b"\\r"), _NUL],
}


@final
class FrameWriter(OutputBuffer):
    """A frame is `begin`, its headers, and `end`."""

    def __init__(self) -> None:
        super().__init__()
        self.version = VERSIONS[0]

    def heartbeat(self) -> None:
        self._buffer.write(b"\n")
        self._mark_end()

    def frame(self, command: bytes, headers: Headers, body: bytes = b"") -> None:
        self.begin(command)
        for name, value in headers.items():
            self.header(name, value)
        self.end(body)

    def begin(self, command: bytes) -> None:
        self._buffer.write(command)
        self._buffer.write(b"\n")

    def header(self, name: bytes, value: bytes) -> None:
        self._buffer.write(self.line(name, value))

    def line(self, name: bytes, value: bytes) -> bytes:
        """A header, for `raw`."""
        if _SPECIAL.search(name + value) is not None:
            for plain, escaped in _ESCAPES[self.version]:
                name, value = name.replace(plain, escaped), value.replace(plain, escaped)
            name = name.replace(b":", b"\\c")
        return b"".join([name, b":", value, b"\n"])

    def end(self, body: bytes) -> None:
        if body:
            self._buffer.write(b"content-length:")
            self._buffer.write(str(len(body)).encode())
            self._buffer.write(b"\n")
        self._buffer.write(b"\n")
        self.body(body)
        self._buffer.write(b"\0\n")
        self._mark_end()

    def _mark_end(self) -> None:
        if self.marks_ends:
            self.attach(b"")
