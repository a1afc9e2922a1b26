"""Reading the frames that come once per message, without building method objects.

Each function takes a frame's payload as `data[start:end]`. Property tests hold them equal to pamqp.
"""

from typing import Final

from librt.strings import read_u16_be, read_u64_be
from mypy_extensions import i64

from leveret.protocol.amqp.frames import BASIC_CLASS, CONTENT_PREFIX_BYTES
from leveret.protocol.content.errors import ConnectionFault, Reply, syntax_error
from leveret.protocol.content.strings import skip, skip_short

# The last octet of basic.publish, and of basic.ack and basic.nack, holds these flags.
MANDATORY: Final = 1
IMMEDIATE: Final = 2
MULTIPLE: Final = 1
NACK_REQUEUE: Final = 2
REJECT_REQUEUE: Final = 1


def publish_address(data: bytes, start: i64, end: i64) -> bytes:
    """The exchange and routing key of a basic.publish, as `strings.make_address` joins them."""
    exchange = skip(start, 6, end)
    after = skip_short(data, skip_short(data, exchange, end), end)
    if after + 1 != end:
        raise syntax_error("the frame does not match the fields of basic.publish")
    return data[exchange:after]


def delivery_tag(data: bytes, start: i64, end: i64) -> int:
    """The tag in a basic.ack, basic.nack or basic.reject."""
    if end - start != 13:
        raise syntax_error("the frame does not hold a delivery tag and its flags")
    return int(read_u64_be(data, start + 4))


def body_size(data: bytes, start: i64, end: i64) -> int:
    """The size that a content header announces. Its properties follow CONTENT_PREFIX_BYTES."""
    skip(start, CONTENT_PREFIX_BYTES, end)
    class_id = int(read_u16_be(data, start))
    if class_id != BASIC_CLASS:
        raise ConnectionFault(
            Reply.UNEXPECTED_FRAME,
            f"expected content header for class 60, got one for class {class_id} instead",
        )
    return int(read_u64_be(data, start + 4))
