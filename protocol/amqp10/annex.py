"""How a message of AMQP 1.0 is kept, so that its bare message is never altered.

The broker holds it as it holds any other: as properties of AMQP 0-9-1, and a body. Beside those
goes its *annex*, with all of its bytes that are not in that body:

    "x", u32       the size of what follows, so that the whole is a byte array of a table
    u32            the XXH32 of the properties, as they were before the broker added any header
    u32, u32, u32  where the bare message, its body and the gaps begin, within the annex
    annotations    their section, as a map32
    bare message   and any footer, with a gap for each part of the body
    gaps           where each is, and its size: u32, u32

The header section is made anew for each delivery. Headers that the broker adds, such as x-death,
are delivered as annotations.
"""

from collections.abc import Container
from typing import Final, final

from librt.strings import BytesWriter, read_u32_be, write_u32_be
from mypy_extensions import mypyc_attr
from xxhash import xxh32_intdigest

from leveret.protocol.amqp10 import encoding, from_amqp091
from leveret.protocol.amqp10.errors import Fault
from leveret.protocol.amqp10.fields import MAX_KEPT_BYTES, too_large
from leveret.protocol.amqp10.from_amqp091 import Annotations
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.to_amqp091 import COPIES, ROUTING_ANNOTATIONS, to_properties
from leveret.protocol.amqp10.values import NO_VALUES, Values
from leveret.protocol.content.properties import Properties

_CHECKSUM: Final = 5
_OFFSETS: Final = 9
_ANNOTATIONS: Final = 21
_ENTRIES: Final = 33
_GAP_BYTES: Final = 8
_FROM_HEADER_SECTION: Final = ("headers", "delivery_mode", "priority", "expiration")


@final
class Entries:
    """Those of a map of annotations."""

    def __init__(self, content: bytes = b"", count: int = 0) -> None:
        self.content = content
        self.count = count
        """Of keys and values together."""

    def updated(self, annotations: Annotations) -> "Entries":
        """An empty value only removes its key."""
        kept = _kept_entries(Values(self.content, 0, len(self.content)), annotations)
        added = [
            encoding.symbol(name.decode()) + value for name, value in annotations.items() if value
        ]
        return Entries(kept.content + b"".join(added), kept.count + 2 * len(added))

    def write_section(self, into: BytesWriter, more: "Entries") -> None:
        into.write(b"\x00\x53\x72\xd1")
        write_u32_be(into, 4 + len(self.content) + len(more.content))
        write_u32_be(into, self.count + more.count)
        into.write(self.content)
        into.write(more.content)


NO_ENTRIES: Final = Entries()


def make_annex(sections: Sections, properties: bytes) -> bytes:
    """`properties` are what the sections convert to. Raises Fault if the two are too large."""
    entries = _kept_entries(sections.annotations(), ROUTING_ANNOTATIONS)
    bare = _ENTRIES + len(entries.content)
    gaps = bare + sections.end - sections.bare_start - sections.body_bytes
    size = gaps + _GAP_BYTES * len(sections.spans)
    if size + len(properties) > MAX_KEPT_BYTES:
        raise too_large()

    annex = BytesWriter()
    annex.write(b"x")
    write_u32_be(annex, size - _CHECKSUM)
    write_u32_be(annex, xxh32_intdigest(properties))
    write_u32_be(annex, bare)
    write_u32_be(annex, bare + sections.body_start - sections.bare_start)
    write_u32_be(annex, gaps)
    entries.write_section(annex, NO_ENTRIES)
    offset = sections.bare_start
    for start, end in sections.spans:
        annex.write(sections.data[offset:start])
        offset = end
    if offset < sections.end:
        annex.write(sections.data[offset : sections.end])
    shift = bare - sections.bare_start
    for start, end in sections.spans:
        write_u32_be(annex, start + shift)
        write_u32_be(annex, end - start)
        shift -= end - start
    return annex.getvalue()


@final
@mypyc_attr(acyclic=True)
class Annex:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._bare = int(read_u32_be(raw, _OFFSETS))
        self._body = int(read_u32_be(raw, _OFFSETS + 4))
        self._gaps = int(read_u32_be(raw, _OFFSETS + 8))

    def sections(self) -> Sections:
        """Its annotations and properties."""
        return Sections(self._raw, _ANNOTATIONS, self._body)

    def entries(self) -> Entries:
        count = int(read_u32_be(self._raw, _ENTRIES - 4))
        return Entries(self._raw[_ENTRIES : self._bare], count) if count else NO_ENTRIES

    def is_encoded(self) -> bool:
        """Whether the body is a value or a sequence."""
        return self._body == self._gaps < len(self._raw)

    def is_as_published(self, properties: bytes) -> bool:
        return int(read_u32_be(self._raw, _CHECKSUM)) == xxh32_intdigest(properties)

    def changed_annotations(self, properties: bytes) -> Annotations:
        """For the headers that the message has gained, that have changed, or that it has lost."""
        before = set(Properties(to_properties(self.sections())).raw_headers())
        now = Properties(properties)
        added = from_amqp091.annotations_of(
            [each for each in now.raw_headers() if each not in before]
        )
        return added if now.header_items("CC") else added | {COPIES: b""}

    def around(self, body: bytes) -> tuple[bytes, bytes, bytes]:
        """The bare message and any footer, in three parts. The middle one is seldom a copy."""
        raw = self._raw
        if len(raw) - self._gaps == _GAP_BYTES:
            gap = int(read_u32_be(raw, self._gaps))
            return raw[self._bare : gap], body, raw[gap : self._gaps]
        parts: list[bytes | memoryview] = []
        offset, used = self._bare, 0
        for entry in range(self._gaps, len(raw) - _GAP_BYTES + 1, _GAP_BYTES):
            gap, size = int(read_u32_be(raw, entry)), int(read_u32_be(raw, entry + 4))
            parts += [raw[offset:gap], memoryview(body)[used : used + size]]
            offset, used = max(offset, gap), used + size
        return b"", b"".join(parts), raw[offset : self._gaps]

    def with_entries(self, entries: Entries) -> bytes:
        """A copy with other annotations. Raises Fault if a new message could not have those."""
        raw, annex = self._raw, BytesWriter()
        shift = _ENTRIES + len(entries.content) - self._bare
        annex.write(b"x")
        write_u32_be(annex, len(raw) + shift - _CHECKSUM)
        annex.write(raw[_CHECKSUM:_OFFSETS])
        for offset in (self._bare, self._body, self._gaps):
            write_u32_be(annex, offset + shift)
        entries.write_section(annex, NO_ENTRIES)
        annex.write(raw[self._bare : self._gaps])
        for entry in range(self._gaps, len(raw), _GAP_BYTES):
            write_u32_be(annex, int(read_u32_be(raw, entry)) + shift)
            annex.write(raw[entry + 4 : entry + _GAP_BYTES])
        copy = annex.getvalue()
        if len(copy) + len(to_properties(Annex(copy).sections())) > MAX_KEPT_BYTES:
            raise too_large()
        return copy


def is_annex_of(raw: bytes, properties: bytes, body: bytes) -> bool:
    """For one that has been outside the broker. It must say nothing that the properties do not."""
    if len(raw) < _ENTRIES:
        return False
    annex = Annex(raw)
    try:
        whole = b"".join([raw[_ANNOTATIONS : annex._bare], *annex.around(body)])
        sections = Sections(whole, 0, len(whole))
        converted = to_properties(sections)
        again = make_annex(sections, converted)
    except Fault:
        return False
    is_same = again[:_CHECKSUM] == raw[:_CHECKSUM] and again[_OFFSETS:] == raw[_OFFSETS:]
    is_whole = sections.body_bytes == len(body)
    return is_same and is_whole and _bare_part(converted) == _bare_part(properties)


def _bare_part(raw: bytes) -> list[tuple[str, bytes]]:
    properties = Properties(raw)
    fields = [
        each for each in properties.raw_fields().items() if each[0] not in _FROM_HEADER_SECTION
    ]
    headers = [each for each in properties.raw_headers() if not each[0].startswith("x-")]
    return fields + [each for each in headers if each[0] != "CC"]


def _kept_entries(entries: Values, dropped: Container[bytes]) -> Entries:
    if entries is NO_VALUES:
        return NO_ENTRIES
    kept = []
    while entries.advance():
        start, is_dropped = entries.first, entries.is_text() and entries.content() in dropped
        entries.advance()
        if not is_dropped:
            kept.append(entries.data[start : entries.end])
    return Entries(b"".join(kept), 2 * len(kept)) if kept else NO_ENTRIES
