"""What a pack is made of: blocks, each a run of numbered messages.

Every page is a block, whose numbers are its slots. A message that several pages hold is stored
once, in a small block of shared messages, and those pages end with a list of references to them.
The list is dressed as one more message, so that all blocks are read alike.
"""

from collections.abc import Callable
from typing import Final, TypeAlias, final

from librt.strings import (
    BytesWriter,
    read_u16_le,
    read_u32_le,
    read_u64_le,
    write_u16_le,
    write_u32_le,
    write_u64_le,
)

from leveret.storage.formats.message import Chunks, Message, decode_message

Block: TypeAlias = dict[int, Message]
Place: TypeAlias = tuple[int, int]
"""A block's offset and size."""

REFERENCES: Final = 0xFFFF
"""The list's number. For each block it has its place u64 u32, a count u8, and the references."""
_RUN_BYTES: Final = 13
_REFERENCE_BYTES: Final = 3  # slot u16, number in the block u8
_SHARED_BYTES: Final = 8192
"""A page that needs one message of a shared block reads it all, so those are small."""


def encode_block(block: Block) -> list[bytes]:
    chunks = Chunks()
    for number, message in block.items():
        write_u16_le(chunks.buffer, number)
        message.encode(chunks)
    return chunks.take()


def decode_block(data: bytes, offset: int, end: int) -> Block:
    block: Block = {}
    while offset < end:
        message = block[int(read_u16_le(data, offset))] = decode_message(data, offset + 2)
        offset += 2 + message.stored_bytes()
    return block


def referenced_places(page: Block) -> list[Place]:
    data, offset, places = _references(page), 0, []
    while offset < len(data):
        places.append(_place_at(data, offset))
        offset += _RUN_BYTES + _REFERENCE_BYTES * data[offset + _RUN_BYTES - 1]
    return places


@final
class EncodedPage:
    """A page's block, made ahead of its flush."""

    def __init__(self, block: bytes, body_bytes: int, durable_body_bytes: int) -> None:
        self.block = block
        self.body_bytes = body_bytes
        self.durable_body_bytes = durable_body_bytes

    def decode(self, slots: int) -> list[Message | None]:
        block = decode_block(self.block, 0, len(self.block))
        return [block.get(slot) for slot in range(slots)]


@final
class StoredPage:
    """A page's messages by slot."""

    def __init__(self, messages: list[Message | None]) -> None:
        self.messages = messages
        self.shared: dict[int, object] = {}
        """By slot, a key that is equal in every page that has the same message."""

    def share_held(self) -> None:
        """For one from memory. `holders` may be changing meanwhile, which costs only room."""
        for slot, message in enumerate(self.messages):
            if message is not None and message.holders > 1:
                self.shared[slot] = message

    def keep(self, states: bytes) -> None:
        """Leave out the slots whose state is zero."""
        for slot in range(len(self.messages)):
            if not states[slot]:
                self.messages[slot] = None
                self.shared.pop(slot, None)

    def stored_bytes(self) -> int:
        """What it would take if it shared nothing."""
        return sum([2 + each.stored_bytes() for each in self.messages if each is not None])


def assemble(page: Block, slots: int, blocks: dict[Place, Block], pack: str) -> StoredPage:
    """Recovery cuts a page short after its last durable message, so some slots may be left out."""
    stored = StoredPage([page.get(slot) for slot in range(slots)])
    data, offset = _references(page), 0
    while offset < len(data):
        place, count = _place_at(data, offset), data[offset + _RUN_BYTES - 1]
        block = blocks[place]
        offset += _RUN_BYTES
        for _ in range(count):
            slot, number = int(read_u16_le(data, offset)), data[offset + 2]
            if slot < slots:
                stored.messages[slot] = block[number]
                stored.shared[slot] = pack, place[0] + number
            offset += _REFERENCE_BYTES
    return stored


@final
class PageEncoder:
    """For the pages of one pack, in turn. `write` adds a block to it."""

    def __init__(self, write: Callable[[list[bytes]], Place]) -> None:
        self._write = write
        self._places: list[Place] = []
        self._stored: dict[object, int] = {}  # By key: its block's index * 256 + its number there.

    def add(self, page: StoredPage) -> Place:
        self._store_shared(page)
        block: Block = {}
        runs: dict[int, list[int]] = {}
        for slot, message in enumerate(page.messages):
            if slot in page.shared:
                stored = self._stored[page.shared[slot]]
                runs.setdefault(stored >> 8, []).append(slot << 8 | stored & 0xFF)
            elif message is not None:
                block[slot] = message
        if runs:
            block[REFERENCES] = Message(b"", b"", self._encode_runs(runs), 0)
        return self._write(encode_block(block))

    def _store_shared(self, page: StoredPage) -> None:
        block: Block = {}
        size = 0
        for slot, key in page.shared.items():
            message = page.messages[slot]
            if message is not None and key not in self._stored:
                size += message.stored_bytes()
                if block and size > _SHARED_BYTES:
                    self._places.append(self._write(encode_block(block)))
                    block, size = {}, message.stored_bytes()
                self._stored[key] = len(self._places) << 8 | len(block)
                block[len(block)] = message
        if block:
            self._places.append(self._write(encode_block(block)))

    def _encode_runs(self, runs: dict[int, list[int]]) -> bytes:
        buffer = BytesWriter()
        for index, references in runs.items():
            write_u64_le(buffer, self._places[index][0])
            write_u32_le(buffer, self._places[index][1])
            buffer.append(len(references))
            for reference in references:
                write_u16_le(buffer, reference >> 8)
                buffer.append(reference & 0xFF)
        return buffer.getvalue()


def _references(page: Block) -> bytes:
    return page[REFERENCES].body if REFERENCES in page else b""


def _place_at(data: bytes, offset: int) -> Place:
    return int(read_u64_le(data, offset)), int(read_u32_le(data, offset + 8))
