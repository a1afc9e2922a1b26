"""Packets that may leave only once the log has all that was done before them.

QoS 2 is exact because of this wait. A client that has had a PUBREL or a PUBCOMP forgets the packet
identifier, and one that has had a PUBLISH remembers it, so a crash must not take the broker back.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core.scheduler import Task
from leveret.protocol.mqtt.writer import PacketWriter

if TYPE_CHECKING:
    from leveret.broker.mqtt.channel import Channel

_MOST_BYTES: Final = 256 * 1024


@final
class LateOutput(Task):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel.scheduler)
        self._channel = channel
        self._open = PacketWriter(is_v5=channel.mqtt.writer.is_v5)
        self._sealed_bytes = 0
        self._is_holding = False

    def describe(self) -> str:
        return f"the output of {self._channel.connection.peer.name}"

    def writer(self) -> PacketWriter:
        self.wake()
        return self._open

    def answer(self, kind: int, packet_id: int, code: int) -> None:
        """The channel waits while too many of these do."""
        self.writer().answer(kind, packet_id, code)
        if self.is_full() and not (self._is_holding or self._channel.is_blocked()):
            self._is_holding = True
            self._channel.hold()

    def is_empty(self) -> bool:
        return self._sealed_bytes + self._open.size() == 0

    def is_full(self) -> bool:
        return self._sealed_bytes + self._open.size() > _MOST_BYTES

    def forget(self) -> None:
        self._open.take()
        self._count(-self._sealed_bytes)

    def run(self) -> None:
        if self._open.size():
            sealed, self._open = self._open, PacketWriter(is_v5=self._open.is_v5)
            store, is_first = self._channel.session.vhost.store, self._sealed_bytes == 0
            self._count(sealed.size())
            position = store.barrier()
            if is_first and position <= store.committed():
                self._send(sealed)
            else:
                self.scheduler.after_commit(position, partial(self._send, sealed))

    def _send(self, sealed: PacketWriter) -> None:
        channel = self._channel
        if channel.is_open:
            self._count(-sealed.size())
            sealed.move_to(channel.mqtt.writer)
            channel.connection.touch()
            channel.outflow.note_room()
            if self._is_holding and not self.is_full():
                self._is_holding = False
                channel.release()

    def _count(self, size_bytes: int) -> None:
        self._sealed_bytes += size_bytes
        self._channel.connection.memory.input_bytes += size_bytes
