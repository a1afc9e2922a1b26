"""The codes that say what a described value is. A peer may send the symbol in place of each."""

from typing import Final

NONE: Final = -1
"""The value is not described."""
UNKNOWN: Final = -2

OPEN: Final = 0x10
BEGIN: Final = 0x11
ATTACH: Final = 0x12
FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
DETACH: Final = 0x16
END: Final = 0x17
CLOSE: Final = 0x18
ERROR: Final = 0x1D

RECEIVED: Final = 0x23
ACCEPTED: Final = 0x24
REJECTED: Final = 0x25
RELEASED: Final = 0x26
MODIFIED: Final = 0x27
SOURCE: Final = 0x28
TARGET: Final = 0x29
DELETE_ON_CLOSE: Final = 0x2B
COORDINATOR: Final = 0x30

SASL_MECHANISMS: Final = 0x40
SASL_INIT: Final = 0x41
SASL_OUTCOME: Final = 0x44

HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78

SQL_FILTER: Final = 0x120
PROPERTIES_FILTER: Final = 0x173
APPLICATION_PROPERTIES_FILTER: Final = 0x174
JMS_SELECTOR: Final = 0x468C_0000_0004

# RabbitMQ's have no codes.
STREAM_OFFSET: Final = -3
STREAM_FILTER: Final = -4
STREAM_MATCH_UNFILTERED: Final = -5

OUTCOMES: Final = {
    "amqp:accepted:list": ACCEPTED,
    "amqp:rejected:list": REJECTED,
    "amqp:released:list": RELEASED,
    "amqp:modified:list": MODIFIED,
}
BY_SYMBOL: Final = OUTCOMES | {
    "amqp:open:list": OPEN,
    "amqp:begin:list": BEGIN,
    "amqp:attach:list": ATTACH,
    "amqp:flow:list": FLOW,
    "amqp:transfer:list": TRANSFER,
    "amqp:disposition:list": DISPOSITION,
    "amqp:detach:list": DETACH,
    "amqp:end:list": END,
    "amqp:close:list": CLOSE,
    "amqp:received:list": RECEIVED,
    "amqp:source:list": SOURCE,
    "amqp:target:list": TARGET,
    "amqp:coordinator:list": COORDINATOR,
    "amqp:sasl-init:list": SASL_INIT,
    "amqp:header:list": HEADER,
    "amqp:delivery-annotations:map": DELIVERY_ANNOTATIONS,
    "amqp:message-annotations:map": MESSAGE_ANNOTATIONS,
    "amqp:properties:list": PROPERTIES,
    "amqp:application-properties:map": APPLICATION_PROPERTIES,
    "amqp:data:binary": DATA,
    "amqp:amqp-sequence:list": SEQUENCE,
    "amqp:amqp-value:*": VALUE,
    "amqp:footer:map": FOOTER,
    "amqp:sql-filter": SQL_FILTER,
    "amqp:properties-filter": PROPERTIES_FILTER,
    "amqp:application-properties-filter": APPLICATION_PROPERTIES_FILTER,
    "apache.org:selector-filter:string": JMS_SELECTOR,
    "rabbitmq:stream-offset-spec": STREAM_OFFSET,
    "rabbitmq:stream-filter": STREAM_FILTER,
    "rabbitmq:stream-match-unfiltered": STREAM_MATCH_UNFILTERED,
}
