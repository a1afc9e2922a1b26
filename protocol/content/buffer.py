"""Output that gathers during a turn, and leaves in one write."""

from librt.strings import BytesWriter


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

    def _seal(self) -> None:
        if len(self._buffer):
            self._chunk_bytes += len(self._buffer)
            self._chunks.append(self._buffer.getvalue())
            self._buffer = BytesWriter()  # A new one, so that idle connections hold no memory.
