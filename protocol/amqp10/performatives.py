"""The frames that a client sends, each read from its fields in the specification's order."""

from typing import Final, final

from mypy_extensions import mypyc_attr

from leveret.protocol.amqp10 import descriptors, encoding
from leveret.protocol.amqp10.errors import condition_of, malformed
from leveret.protocol.amqp10.fields import read_table
from leveret.protocol.amqp10.values import ABSENT, MAP, NO_VALUES, NULL, Values
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import clipped, to_text

SERIAL_MASK: Final = 0xFFFF_FFFF
"""Ids and counts wrap around."""

# How a sender settles.
UNSETTLED: Final = 0
SETTLED: Final = 1
MIXED: Final = 2

_SETTLES_SECOND: Final = 1


def distance(earlier: int, later: int) -> int:
    """Between two serial numbers. It is negative if they are the other way round."""
    return ((later - earlier + 0x8000_0000) & SERIAL_MASK) - 0x8000_0000


def encode_error(error: AmqpError | None) -> bytes:
    if error is None:
        return encoding.NULL
    condition, reason = condition_of(error), clipped(error.reason)
    return encoding.composite(
        descriptors.ERROR, encoding.symbol(condition), encoding.string(reason)
    )


@final
class SaslInit:
    def __init__(self, fields: Values) -> None:
        self.mechanism = to_text(fields.next_text() or b"")
        self.response = to_text(fields.next_binary())


@final
class Open:
    def __init__(self, fields: Values) -> None:
        self.container_id = to_text(fields.next_text() or b"")
        self.hostname = to_text(fields.next_text() or b"")
        self.frame_max = fields.next_number(SERIAL_MASK)
        self.channel_max = fields.next_number(0xFFFF)
        self.idle_timeout_ms = fields.next_number(0)
        fields.skip(5)  # Locales and capabilities, and on to the properties.
        self.properties = read_table(fields)


@final
class Begin:
    def __init__(self, fields: Values) -> None:
        if fields.next_number() != ABSENT:
            raise malformed("a begin names a remote channel, but the broker begins no session")
        self.next_outgoing_id = fields.required_number("next-outgoing-id")
        self.incoming_window = fields.required_number("incoming-window")
        fields.skip(1)
        self.handle_max = fields.next_number(SERIAL_MASK)


@final
class Terminus:
    """A source or a target. Only a source has a distribution mode, filters and outcomes."""

    def __init__(self, value: Values) -> None:
        self.kind = value.descriptor
        self.raw = value.raw()
        is_known = self.kind in (descriptors.SOURCE, descriptors.TARGET)
        fields = value.items() if is_known else NO_VALUES
        address = fields.next_text()
        self.address = None if address is None else to_text(address)
        fields.skip(3)  # Its durability and its expiry, as links are never resumed.
        self.is_dynamic = fields.next_flag()
        fields.skip(1)
        self.copies = False
        self.filters = encoding.NULL
        self.outcomes: list[str] = []
        if self.kind == descriptors.SOURCE:
            self.copies = fields.next_text() == b"copy"
            fields.advance()
            self.filters = fields.raw()
            fields.skip(1)
            self.outcomes = fields.next_symbols()
        self.capabilities = fields.next_symbols()


@final
class Attach:
    def __init__(self, fields: Values) -> None:
        self.name = to_text(fields.next_text() or b"")
        self.handle = fields.required_number("handle")
        self.is_receiver = fields.next_flag()
        """The client's role."""
        self.settle_mode = fields.next_number(MIXED, MIXED)
        self.settles_second = fields.next_number() == _SETTLES_SECOND
        fields.advance()
        self.source = Terminus(fields)
        fields.advance()
        self.target = Terminus(fields)
        has_unsettled = fields.next_items(MAP).left > 0
        self.resumes = fields.next_flag() or has_unsettled
        self.initial_delivery_count = fields.next_number(0)
        self.max_message_bytes = fields.next_number(0, 2**64)
        fields.skip(3)  # Capabilities, and on to the properties.
        self.properties = read_table(fields)


@final
@mypyc_attr(acyclic=True)
class Flow:
    def __init__(self, fields: Values) -> None:
        self.next_incoming_id = fields.next_number(0)
        self.incoming_window = fields.required_number("incoming-window")
        fields.skip(2)
        self.handle = fields.next_number()
        self.delivery_count = fields.next_number(0)
        self.credit = fields.next_number()
        fields.skip(1)
        self.drain = fields.next_flag()
        self.echo = fields.next_flag()


@final
@mypyc_attr(acyclic=True)
class Transfer:
    def __init__(self, fields: Values) -> None:
        self.handle = fields.required_number("handle")
        self.delivery_id = fields.next_number()
        fields.advance()
        self.message_format = fields.next_number(0)
        self.settled = fields.next_flag()
        self.more = fields.next_flag()
        self.aborted = False
        self.unsupported = ""
        """What it asks for that the broker does not do."""
        if fields.left:
            self._read_rest(fields)

    def _read_rest(self, fields: Values) -> None:
        if fields.next_number() == _SETTLES_SECOND and not self.settled:
            self.unsupported = "rcv-settle-mode second"
        fields.advance()
        if fields.type != NULL:
            self.unsupported = "transactions"
        if fields.next_flag():
            self.unsupported = "resuming a link"
        self.aborted = fields.next_flag()


@final
@mypyc_attr(acyclic=True)
class Disposition:
    def __init__(self, fields: Values) -> None:
        self.is_receiver = fields.next_flag()
        self.first = fields.required_number("first")
        self.last = fields.next_number(self.first)
        self.settled = fields.next_flag()
        fields.advance()
        self.state = fields.descriptor
        self.raw_state = b"" if self.settled else fields.raw()
        # For `modified`.
        self.has_failed = False
        self.is_undeliverable = False
        self.annotations = b""
        if self.state == descriptors.MODIFIED:
            modified = fields.items()
            self.has_failed = modified.next_flag()
            self.is_undeliverable = modified.next_flag()
            if modified.next_items(MAP).left:
                self.annotations = modified.raw()


@final
class Detach:
    def __init__(self, fields: Values) -> None:
        self.handle = fields.required_number("handle")
        self.closed = fields.next_flag()
