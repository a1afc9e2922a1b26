"""Output that gathers during a turn, and leaves in one write."""

from typing import Final

from librt.strings import BytesWriter

COPY_LIMIT_BYTES: Final = 8192
"""A larger body goes to the socket as it is, and is not copied into the buffer."""
_SLICE_BYTES: Final = 128 * 1024


class OutputBuffer:
    """Each protocol's writer extends it."""

    def __init__(self) -> None:
        self._buffer = BytesWriter()
        self._chunks: list[bytes | memoryview] = []
        self._chunk_bytes = 0
        self.bodies: list[bytes] = []
        """What `attach` has been given parts of, since the last `take`."""
        self.marks_ends = False
        """If so, an empty chunk follows each frame, for a transport that must keep them apart."""

    def size(self) -> int:
        return self._chunk_bytes + len(self._buffer)

    def take(self) -> list[bytes | memoryview]:
        """Everything written since the last call."""
        self._seal()
        chunks = self._chunks
        self._chunks = []
        self._chunk_bytes = 0
        if self.bodies:
            self.bodies = []
        return chunks

    def take_front(self, size_bytes: int) -> list[bytes | memoryview]:
        """The first chunks, up to the one that reaches this size."""
        self._seal()
        count, left_bytes = 0, self._chunk_bytes - size_bytes
        while count < len(self._chunks) and (
            self._chunk_bytes > left_bytes or not len(self._chunks[count])
        ):
            self._chunk_bytes -= len(self._chunks[count])
            count += 1
        chunks, self._chunks = self._chunks[:count], self._chunks[count:]
        return chunks

    def rest_of_frame(self) -> list[bytes | memoryview]:
        """If it `marks_ends`, what `take_front` has left of the frame that it cut."""
        return self._chunks[: self._chunks.index(b"")]

    def raw(self, data: bytes) -> None:
        self._buffer.write(data)

    def attach(self, data: bytes | memoryview) -> None:
        """Like `raw`, but without a copy."""
        self._seal()
        self._chunks.append(data)
        self._chunk_bytes += len(data)

    def body(self, body: bytes) -> None:
        """For a protocol that does not cut one into frames."""
        if len(body) > COPY_LIMIT_BYTES:
            self.bodies.append(body)
            for start in range(0, len(body), _SLICE_BYTES):
                self.attach(memoryview(body)[start : start + _SLICE_BYTES])
        else:
            self._buffer.write(body)

    def move_to(self, other: "OutputBuffer") -> None:
        other.bodies += self.bodies
        for chunk in self.take():
            other.attach(chunk)

    def _seal(self) -> None:
        if len(self._buffer):
            self._chunk_bytes += len(self._buffer)
            self._chunks.append(self._buffer.getvalue())
            self._buffer = BytesWriter()  # A new one, so that idle connections hold no memory.
