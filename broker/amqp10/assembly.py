"""Putting a message together from several transfers."""

from __future__ import annotations

from collections.abc import Callable
from io import BytesIO
from typing import final

from leveret.broker.engine.core import costs
from leveret.broker.hub.body_deadline import BodyDeadline
from leveret.broker.hub.connection import ClientConnection
from leveret.broker.hub.limits import LARGE_BODY_BYTES
from leveret.protocol.amqp10.errors import MESSAGE_SIZE_EXCEEDED, Fault
from leveret.protocol.amqp10.sections import least_size
from leveret.protocol.content.errors import ChannelError, precondition_failed


def check_size(size_bytes: int, most_bytes: int) -> None:
    if size_bytes > most_bytes:
        problem = f"message size {size_bytes} is larger than max-message-size {most_bytes}"
        raise Fault(MESSAGE_SIZE_EXCEEDED, problem)


@final
class Assembly:
    """Its first transfer usually tells its size. One that outgrows that may be as large as any."""

    def __init__(self, connection: ClientConnection, fail: Callable[[ChannelError], None]) -> None:
        self.whole = BytesIO()
        self._connection = connection
        self._most_bytes = connection.hub.limits.max_message_bytes
        self._size_bytes = 0
        self._expected_bytes = 0
        self._deadline = BodyDeadline(connection, fail)

    def add(self, data: bytes, start: int, end: int) -> None:
        connection, size_bytes = self._connection, self._size_bytes + end - start
        if self._size_bytes == 0:
            self._expect(least_size(data, start, end))
        check_size(size_bytes, self._most_bytes)
        if size_bytes > self._expected_bytes + LARGE_BODY_BYTES:
            self._expect(self._most_bytes)
        if connection.unfinished_bytes + end - start > 2 * self._most_bytes:
            problem = f"this connection's unfinished messages exceed {2 * self._most_bytes} bytes"
            raise precondition_failed(problem)
        self._account(self.whole.write(memoryview(data)[start:end]))
        connection.scheduler.budget -= 1 + (end - start) // costs.SOCKET_BYTES_PER_UNIT
        self._deadline.await_more()

    def stop(self) -> None:
        self._deadline.stop()
        self._account(-self._size_bytes)
        if self._expected_bytes:
            self._connection.end_body(self._expected_bytes)

    def _expect(self, size_bytes: int) -> None:
        check_size(size_bytes, self._most_bytes)
        if size_bytes > LARGE_BODY_BYTES:
            self._connection.expect_body(size_bytes - self._expected_bytes)
            self._expected_bytes = size_bytes

    def _account(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        self._connection.unfinished_bytes += size_bytes
        self._connection.memory.input_bytes += size_bytes
