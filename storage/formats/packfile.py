"""Pack files: blocks of messages, then a table of the pages among them, then a footer.

A pack is written once and never changed. A spill file is a pack of transient messages, which is
not synced and is deleted on restart. Everything here waits for the disk, so it runs on a worker.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from typing import Final, NamedTuple

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk, File
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.blocks import (
    Block,
    EncodedPage,
    PageEncoder,
    Place,
    StoredPage,
    assemble,
    decode_block,
    referenced_places,
)
from leveret.storage.formats.message import (
    FIXED_BYTES,
    Message,
    body_bytes,
    decode_message,
    head_bytes,
)
from leveret.storage.formats.states import RECOVERED, SETTLED, after_restart
from leveret.storage.sizes import MIB

_CHECKSUM_BYTES: Final = 8
_LARGE_BYTES: Final = MIB
"""Larger than any page of several messages."""
_FOOTER: Final = struct.Struct("<QQ")  # the table's offset and checksum


class Entry(msgspec.Struct, array_like=True, gc=False):
    """A row of the table. It counts only durable messages, as only those matter to a restart."""

    lane: int
    first_seq: int
    slots: int
    states: bytes
    """Empty if every slot holds a durable message."""
    body_bytes: int
    first_ms: int
    min_ttl_ms: int
    offset: int
    size: int
    overhead_bytes: int
    """What a message takes here beyond its body, on average."""
    message_bytes: int = 0
    """What its messages take, shared ones included. Format 1 has none, and leaves this out."""


class Extent(NamedTuple):
    """Where a page lies."""

    name: str
    offset: int
    size: int
    slots: int


class Image(NamedTuple):
    """A page as it stood at one moment, which a worker can write while the page moves on."""

    lane: int
    first_seq: int
    states: bytes
    first_ms: int
    min_ttl_ms: int
    source: list[Message | None] | EncodedPage | Extent


def _checksum(chunks: Sequence[bytes | memoryview], offset: int) -> bytes:
    hasher = xxh3_64(seed=offset)
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.intdigest().to_bytes(_CHECKSUM_BYTES, "little")


def read_pages(disk: Disk, extents: Sequence[Extent]) -> list[list[Message | None]]:
    return [page.messages for page in _read_pages(disk, extents)]


def _read_pages(disk: Disk, extents: Sequence[Extent]) -> Iterator[StoredPage]:
    for name, group in groupby(extents, attrgetter("name")):
        wanted = list(group)
        pages = _read_blocks(disk, name, {(each.offset, each.size) for each in wanted})
        places = {place for page in pages.values() for place in referenced_places(page)}
        shared = _read_blocks(disk, name, places)
        for each in wanted:
            yield assemble(pages[each.offset, each.size], each.slots, shared, name)


def _read_blocks(disk: Disk, name: str, places: set[Place]) -> dict[Place, Block]:
    blocks = {}
    for run in _runs(sorted(places)):
        start, end = run[0][0], sum(run[-1])
        if run[0][1] > _LARGE_BYTES and (block := _read_large(disk, name, *run[0])):
            blocks[run[0]] = block
            continue
        data = _read(disk, name, start, end - start)
        for offset, size in run:
            first, last = offset - start + _CHECKSUM_BYTES, offset - start + size
            stated = data[first - _CHECKSUM_BYTES : first]
            if stated != _checksum([memoryview(data)[first:last]], offset):
                raise CorruptionError(disk.path(name), offset, "a page's checksum fails")
            blocks[offset, size] = decode_block(data, first, last)
    return blocks


def _runs(places: list[Place]) -> Iterator[list[Place]]:
    """Group small neighbours, so that they are read at once."""
    run: list[Place] = []
    for offset, size in places:
        if run and (offset != sum(run[-1]) or max(size, run[-1][1]) > _LARGE_BYTES):
            yield run
            run = []
        run.append((offset, size))
    if run:
        yield run


def _read_large(disk: Disk, name: str, offset: int, size: int) -> Block | None:
    """A block of one message, whose body is read by itself and so not copied. None if damaged."""
    start = _CHECKSUM_BYTES + 2
    fixed = _read(disk, name, offset, start + FIXED_BYTES)
    head = _read(disk, name, offset, min(size, start + head_bytes(fixed, start)))
    body = _read(disk, name, offset + len(head), size - len(head))
    if head[:_CHECKSUM_BYTES] != _checksum([head[_CHECKSUM_BYTES:], body], offset):
        return None
    return {
        int.from_bytes(head[_CHECKSUM_BYTES:start], "little"): decode_message(head, start, body)
    }


def _read(disk: Disk, name: str, offset: int, size: int) -> bytes:
    try:
        return disk.read(name, offset, size)
    except OSError as error:
        raise CorruptionError(disk.path(name), offset, f"{error.strerror}") from error


def read_table(disk: Disk, name: str) -> list[Entry]:
    path = disk.path(name)
    files.check_header(path, _read(disk, name, 0, len(files.HEADER)))
    end = max(0, disk.size(name) - _FOOTER.size)
    offset, checksum = _FOOTER.unpack(_read(disk, name, end, _FOOTER.size))
    if offset > end:
        raise CorruptionError(path, end, "the footer does not lead to a table")
    table = _read(disk, name, offset, end - offset)
    if xxh3_64_intdigest(table) != checksum:
        raise CorruptionError(path, offset, "the checksum of the table of pages fails")
    return msgspec.msgpack.decode(table, type=list[Entry])


def find_pages(data: bytes) -> tuple[list[dict[int, Message]], list[Entry] | None]:
    """Read a damaged pack from the front: its leading whole blocks, and its table if that is whole.

    A page ends with the message that makes its checksum come right.
    """
    pages, offset = [], len(files.HEADER)
    while found := _page_at(data, offset):
        page, offset = found
        pages.append(page)
    if len(data) >= _FOOTER.size:
        stated_offset, checksum = _FOOTER.unpack(data[-_FOOTER.size :])
        for table in (data[start : -_FOOTER.size] for start in (offset, stated_offset)):
            if xxh3_64_intdigest(table) == checksum:
                return pages, msgspec.msgpack.decode(table, type=list[Entry])
    return pages, None


def _page_at(data: bytes, start: int) -> tuple[dict[int, Message], int] | None:
    """A page's messages by slot, and the offset after it."""
    page, hasher, offset = {}, xxh3_64(seed=start), start + _CHECKSUM_BYTES
    checksum = int.from_bytes(data[start:offset], "little")
    while True:
        try:
            message = decode_message(data, offset + 2)
        except IndexError:
            return None
        page[int.from_bytes(data[offset : offset + 2], "little")] = message
        end = offset + 2 + message.stored_bytes()
        hasher.update(data[offset:end])
        if hasher.intdigest() == checksum:
            return page, end
        offset = end


def write_pack(disk: Disk, name: str, images: Sequence[Image], *, sync: bool) -> list[Entry]:
    """Write a pack and return its table, which has an entry for each image in turn."""
    entries = []
    # Queues that hold the very same messages, as after a fan-out, share even the page.
    places: dict[object, Place] = {}
    with closing(disk.open(name)) as file:
        writer = _Writer(file)
        encoder = PageEncoder(writer.add_block)
        for image in images:
            source = image.source
            if isinstance(source, EncodedPage):
                place = writer.add_block([source.block])
                sizes = len(source.block), source.body_bytes, source.durable_body_bytes
                entries.append(_describe(image, place, *sizes))
                continue
            page = _live_messages(disk, source, image.states)
            key = tuple(source) if isinstance(source, list) else (source, image.states)
            if not page.shared and isinstance(source, list):
                place = encoder.add(page)
            elif key in places:
                place = places[key]
            else:
                place = places[key] = encoder.add(page)
            entries.append(_describe(image, place, *_measure(page, image.states)))
        table = msgspec.msgpack.encode(entries)
        writer.write([table, _FOOTER.pack(writer.offset, xxh3_64_intdigest(table))])
        if sync:
            file.sync()
    return entries


class _Writer:
    def __init__(self, file: File) -> None:
        self.offset = len(files.HEADER)
        self._file = file
        self._chunks = [files.HEADER]
        self._written = 0

    def add_block(self, chunks: list[bytes]) -> Place:
        place = self.offset, _CHECKSUM_BYTES + sum(map(len, chunks))
        self._chunks += [_checksum(chunks, self.offset), *chunks]
        self.offset += place[1]
        if self.offset - self._written >= MIB:
            self.write([])
        return place

    def write(self, tail: list[bytes]) -> None:
        self._file.write(self._written, self._chunks + tail)
        self._chunks, self._written = [], self.offset


def _live_messages(disk: Disk, source: list[Message | None] | Extent, states: bytes) -> StoredPage:
    if isinstance(source, list):
        page = StoredPage(source)
        page.share_held()
    else:
        [page] = _read_pages(disk, [source])
        page.keep(states)
    return page


def _measure(page: StoredPage, states: bytes) -> tuple[int, int, int]:
    """What its messages take, their bodies, and the bodies of the durable ones."""
    durable_bytes = body_bytes(page.messages, after_restart(states))
    return page.stored_bytes(), body_bytes(page.messages, states), durable_bytes


def _describe(
    image: Image, place: Place, message_bytes: int, all_body_bytes: int, durable_body_bytes: int
) -> Entry:
    states = after_restart(image.states)
    live = len(states) - image.states.count(SETTLED)
    return Entry(
        lane=image.lane,
        first_seq=image.first_seq,
        slots=len(states),
        states=states if states.count(RECOVERED) < len(states) else b"",
        body_bytes=durable_body_bytes,
        first_ms=image.first_ms,
        min_ttl_ms=image.min_ttl_ms,
        offset=place[0],
        size=place[1],
        overhead_bytes=(message_bytes - all_body_bytes) // live,
        message_bytes=message_bytes,
    )
