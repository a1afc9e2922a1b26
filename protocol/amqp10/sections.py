"""The sections of a message: finding them, and checking their order."""

from io import BytesIO
from typing import Final, final

from mypy_extensions import mypyc_attr

from leveret.protocol.amqp10 import values
from leveret.protocol.amqp10.descriptors import (
    APPLICATION_PROPERTIES,
    DATA,
    FOOTER,
    HEADER,
    MESSAGE_ANNOTATIONS,
    PROPERTIES,
    SEQUENCE,
    VALUE,
)
from leveret.protocol.amqp10.errors import Fault, malformed
from leveret.protocol.amqp10.values import NO_VALUES, Values
from leveret.protocol.content.strings import to_text

PROPERTY_NAMES: Final = (
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
)
_MAX_BODY_SECTIONS: Final = 4096


@final
@mypyc_attr(acyclic=True)
class Sections:
    """The message in `data[start:end]`. Only the outline of each section is checked. Raises Fault.

    What other protocols get as its body is the content of its data sections. If the body is a value
    or a sequence, they get those sections as they are encoded, with any footer.
    """

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data = data
        self.start = start
        self.end = end
        self.bare_start = end
        """The bare message is the properties and the body."""
        self.body_start = end
        self.is_encoded = False
        self.spans: list[tuple[int, int]] = []
        """The parts of the data that make up that body."""
        self.body_bytes = 0
        self._header = NO_VALUES
        self._annotations = NO_VALUES
        self._properties = NO_VALUES
        self._application = NO_VALUES

        section, last, count = Values(data, start, end), 0, 0
        while section.advance():
            kind, count = section.descriptor, count + 1
            if not (HEADER <= kind <= FOOTER and _may_follow(kind, last)):
                raise malformed("the message is not a run of sections in their proper order")
            if count > _MAX_BODY_SECTIONS:
                raise malformed(f"a message may have at most {_MAX_BODY_SECTIONS} sections")
            self._note(section)
            last = kind

    def header(self) -> Values:
        return self._header.rewind()

    def annotations(self) -> Values:
        return self._annotations.rewind()

    def properties(self) -> Values:
        return self._properties.rewind()

    def application_properties(self) -> Values:
        return self._application.rewind()

    def property_values(self) -> dict[str, object]:
        """Those that are not null, by name."""
        fields = self.properties()
        found = {name: fields.simple() for name in PROPERTY_NAMES if fields.advance()}
        return {name: value for name, value in found.items() if value is not None}

    def application_values(self) -> dict[str, object]:
        entries, found = self.application_properties(), {}
        while entries.advance():
            name = to_text(entries.content())
            entries.advance()
            found[name] = entries.simple()
        return found

    def body(self) -> bytes:
        if len(self.spans) == 1:
            start, end = self.spans[0]
            return self.data[start:end]
        return b"".join([memoryview(self.data)[start:end] for start, end in self.spans])

    def take_body(self, whole: BytesIO) -> bytes:
        """The same, where `data` is this one's value. Both are used up, and no memory is added."""
        self.data, size_bytes = b"", 0
        self._header = self._annotations = self._properties = self._application = NO_VALUES
        with whole.getbuffer() as view:
            for start, end in self.spans:
                view[size_bytes : size_bytes + end - start] = view[start:end]
                size_bytes += end - start
        whole.truncate(size_bytes)
        return whole.getvalue()

    def _note(self, section: Values) -> None:
        kind, offset = section.descriptor, int(section.first)
        if kind >= PROPERTIES:
            self.bare_start = min(self.bare_start, offset)
        if kind >= DATA:
            self.body_start = min(self.body_start, offset)
        if kind == DATA:
            if section.type != values.BINARY:
                raise malformed("a data section does not hold a binary")
            self._add_span(section.start, section.end)
        elif kind == HEADER:
            self._header = section.items()
        elif kind == MESSAGE_ANNOTATIONS:
            self._annotations = section.items(values.MAP)
        elif kind == PROPERTIES:
            self._properties = section.items()
        elif kind == APPLICATION_PROPERTIES:
            self._application = section.items(values.MAP)
        elif kind in (SEQUENCE, VALUE) and not self.is_encoded:
            self.is_encoded = True
            self._add_span(offset, self.end)

    def _add_span(self, start: int, end: int) -> None:
        self.spans.append((start, end))
        self.body_bytes += end - start


def _may_follow(kind: int, last: int) -> bool:
    if DATA <= last <= VALUE:
        return kind == FOOTER or (kind == last and kind != VALUE)
    return kind > last


def least_size(data: bytes, start: int, end: int) -> int:
    """How large the message that begins with these bytes says that it is, as far as they tell."""
    section = Values(data, start, end)
    try:
        for _ in range(FOOTER - HEADER):
            section.advance()
    except Fault:
        return max(section.reach, end) - start
    return end - start
