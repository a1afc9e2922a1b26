"""The conditions that a detach, an end, a close or a rejection carries."""

from typing import Final

from leveret.protocol.content.errors import AmqpError, ChannelError, Reply

DECODE_ERROR: Final = "amqp:decode-error"
FRAME_SIZE_TOO_SMALL: Final = "amqp:frame-size-too-small"
HANDLE_IN_USE: Final = "amqp:session:handle-in-use"
ILLEGAL_STATE: Final = "amqp:illegal-state"
INVALID_FIELD: Final = "amqp:invalid-field"
MESSAGE_SIZE_EXCEEDED: Final = "amqp:link:message-size-exceeded"
NOT_IMPLEMENTED: Final = "amqp:not-implemented"
RESOURCE_DELETED: Final = "amqp:resource-deleted"
RESOURCE_LIMIT_EXCEEDED: Final = "amqp:resource-limit-exceeded"
UNATTACHED_HANDLE: Final = "amqp:session:unattached-handle"
UNAUTHORIZED_ACCESS: Final = "amqp:unauthorized-access"
WINDOW_VIOLATION: Final = "amqp:session:window-violation"

_BY_REPLY: Final = {
    Reply.CONNECTION_FORCED: "amqp:connection:forced",
    Reply.ACCESS_REFUSED: UNAUTHORIZED_ACCESS,
    Reply.NOT_FOUND: "amqp:not-found",
    Reply.RESOURCE_LOCKED: "amqp:resource-locked",
    Reply.PRECONDITION_FAILED: "amqp:precondition-failed",
    Reply.FRAME_ERROR: "amqp:connection:framing-error",
    Reply.SYNTAX_ERROR: DECODE_ERROR,
    Reply.RESOURCE_ERROR: RESOURCE_LIMIT_EXCEEDED,
    Reply.NOT_ALLOWED: "amqp:not-allowed",
    Reply.NOT_IMPLEMENTED: NOT_IMPLEMENTED,
    Reply.INTERNAL_ERROR: "amqp:internal-error",
}


class Fault(ChannelError):
    """It ends the link, the session or the connection: whichever is the first to catch it."""

    def __init__(self, condition: str, reason: str) -> None:
        super().__init__(Reply.PRECONDITION_FAILED, reason)
        self.condition = condition

    def __str__(self) -> str:
        return f"{self.condition} - {self.reason}"


def condition_of(error: AmqpError) -> str:
    if isinstance(error, Fault):
        return error.condition
    return _BY_REPLY.get(error.reply, ILLEGAL_STATE)


def malformed(reason: str) -> Fault:
    return Fault(DECODE_ERROR, reason)


def invalid(reason: str) -> Fault:
    return Fault(INVALID_FIELD, reason)


def unsupported(what: str) -> Fault:
    return Fault(NOT_IMPLEMENTED, f"the broker does not support {what}")
