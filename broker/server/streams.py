"""A base for protocols that read their socket as a stream."""

import asyncio


class StreamProtocol(asyncio.StreamReaderProtocol):
    def __init__(self, buffer_bytes: int) -> None:
        self._reader = asyncio.StreamReader(buffer_bytes)
        super().__init__(self._reader)

    def connection_lost(self, exc: Exception | None) -> None:
        """Only the reader is told why. The base would also tell a future that nobody awaits,
        which the garbage collector may then log as a bug.
        """
        if exc is not None:
            self._reader.set_exception(exc)
        super().connection_lost(None)
