"""Pack files: pages of messages, then a table of those pages, then a footer that finds the table.

A pack is written once and never changed. A spill file is a pack of transient messages, which is
not synced and is deleted on restart. Everything here waits for the disk, so it runs on a worker.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Final, NamedTuple

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.message import (
    Message,
    body_bytes,
    decode_message,
    decode_messages,
    encode_messages,
)
from leveret.storage.formats.states import RECOVERED, SETTLED, after_restart
from leveret.storage.sizes import MIB

_CHECKSUM_BYTES: Final = 8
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
    source: list[Message | None] | Extent


def _checksum(content: bytes, offset: int) -> bytes:
    return xxh3_64_intdigest(content, offset).to_bytes(_CHECKSUM_BYTES, "little")


def read_pages(disk: Disk, extents: Sequence[Extent]) -> list[list[Message | None]]:
    pages = []
    for run in _runs(extents):
        first, last = run[0], run[-1]
        data = _read(disk, first.name, first.offset, last.offset + last.size - first.offset)
        for extent in run:
            start = extent.offset - first.offset + _CHECKSUM_BYTES
            content = data[start : start + extent.size - _CHECKSUM_BYTES]
            if data[start - _CHECKSUM_BYTES : start] != _checksum(content, extent.offset):
                raise CorruptionError(
                    disk.path(first.name), extent.offset, "a page's checksum fails"
                )
            pages.append(decode_messages(content, extent.slots))
    return pages


def _runs(extents: Sequence[Extent]) -> Iterator[list[Extent]]:
    """Group neighbours, so that they are read at once."""
    run: list[Extent] = []
    for extent in extents:
        if run and (extent.name, extent.offset) != (run[-1].name, run[-1].offset + run[-1].size):
            yield run
            run = []
        run.append(extent)
    if run:
        yield run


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
    """Read a damaged pack from the front: its leading whole pages, and its table if that is whole.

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
    # Queues that hold the very same messages, as after a fan-out, share a page.
    places: dict[object, tuple[int, int]] = {}
    with closing(disk.open(name)) as file:
        chunks, chunks_offset, offset = [files.HEADER], 0, len(files.HEADER)
        for image in images:
            messages = _live_messages(disk, image)
            source = image.source
            key = tuple(source) if isinstance(source, list) else (source, image.states)
            if key not in places:
                content = encode_messages(messages)
                chunks += [_checksum(content, offset), content]
                places[key] = offset, _CHECKSUM_BYTES + len(content)
                offset += _CHECKSUM_BYTES + len(content)
            entries.append(_describe(image, messages, *places[key]))
            if offset - chunks_offset >= MIB:
                file.write(chunks_offset, chunks)
                chunks, chunks_offset = [], offset
        table = msgspec.msgpack.encode(entries)
        file.write(chunks_offset, [*chunks, table, _FOOTER.pack(offset, xxh3_64_intdigest(table))])
        if sync:
            file.sync()
    return entries


def _live_messages(disk: Disk, image: Image) -> list[Message | None]:
    if isinstance(image.source, list):
        return image.source
    [stored] = read_pages(disk, [image.source])
    return [message if state else None for message, state in zip(stored, image.states, strict=True)]


def _describe(image: Image, messages: list[Message | None], offset: int, size: int) -> Entry:
    states = after_restart(image.states)
    live = len(states) - image.states.count(SETTLED)
    return Entry(
        lane=image.lane,
        first_seq=image.first_seq,
        slots=len(states),
        states=states if states.count(RECOVERED) < len(states) else b"",
        body_bytes=body_bytes(messages, states),
        first_ms=image.first_ms,
        min_ttl_ms=image.min_ttl_ms,
        offset=offset,
        size=size,
        overhead_bytes=(size - body_bytes(messages, image.states)) // live,
    )
