"""The reason codes of MQTT 5, and the errors that carry them."""

from typing import Final

from leveret.protocol.content.errors import AmqpError, ConnectionFault, Reply

SUCCESS: Final = 0x00
NO_MATCHING_SUBSCRIBERS: Final = 0x10
NO_SUBSCRIPTION_EXISTED: Final = 0x11
UNSPECIFIED: Final = 0x80
"""This and all higher ones are failures."""
MALFORMED_PACKET: Final = 0x81
PROTOCOL_ERROR: Final = 0x82
IMPLEMENTATION_SPECIFIC: Final = 0x83
UNSUPPORTED_VERSION: Final = 0x84
CLIENT_ID_NOT_VALID: Final = 0x85
BAD_CREDENTIALS: Final = 0x86
NOT_AUTHORIZED: Final = 0x87
SERVER_UNAVAILABLE: Final = 0x88
SERVER_SHUTTING_DOWN: Final = 0x8B
BAD_AUTHENTICATION_METHOD: Final = 0x8C
KEEP_ALIVE_TIMEOUT: Final = 0x8D
SESSION_TAKEN_OVER: Final = 0x8E
TOPIC_FILTER_INVALID: Final = 0x8F
TOPIC_NAME_INVALID: Final = 0x90
PACKET_ID_NOT_FOUND: Final = 0x92
RECEIVE_MAXIMUM_EXCEEDED: Final = 0x93
TOPIC_ALIAS_INVALID: Final = 0x94
PACKET_TOO_LARGE: Final = 0x95
QUOTA_EXCEEDED: Final = 0x97
ADMINISTRATIVE_ACTION: Final = 0x98

FAREWELL_BYTES: Final = 7
"""The most that a CONNACK or a DISCONNECT takes beside one reason string."""

_OF_REPLIES: Final = {
    Reply.ACCESS_REFUSED: NOT_AUTHORIZED,
    Reply.CONNECTION_FORCED: ADMINISTRATIVE_ACTION,
    Reply.NOT_ALLOWED: NOT_AUTHORIZED,
    Reply.RESOURCE_ERROR: QUOTA_EXCEEDED,
}
_RETURN_CODES: Final = {
    SUCCESS: 0,
    UNSUPPORTED_VERSION: 1,
    CLIENT_ID_NOT_VALID: 2,
    BAD_CREDENTIALS: 4,
    NOT_AUTHORIZED: 5,
}
_UNAVAILABLE: Final = 3
_ONLY_FOR_DISCONNECT: Final = (
    SERVER_SHUTTING_DOWN,
    KEEP_ALIVE_TIMEOUT,
    SESSION_TAKEN_OVER,
    ADMINISTRATIVE_ACTION,
)


class MqttFault(ConnectionFault):
    def __init__(self, code: int, reason: str, reply: Reply = Reply.COMMAND_INVALID) -> None:
        super().__init__(reply, reason)
        self.code = code


def malformed(problem: str) -> MqttFault:
    return MqttFault(MALFORMED_PACKET, problem, Reply.SYNTAX_ERROR)


def violation(problem: str) -> MqttFault:
    return MqttFault(PROTOCOL_ERROR, problem)


def refusal(code: int, problem: str) -> MqttFault:
    return MqttFault(code, problem, Reply.PRECONDITION_FAILED)


def forced(code: int, problem: str) -> MqttFault:
    """For what is no fault of the client."""
    return MqttFault(code, problem, Reply.CONNECTION_FORCED)


def code_of(error: AmqpError) -> int:
    if isinstance(error, MqttFault):
        return error.code
    return _OF_REPLIES.get(error.reply, IMPLEMENTATION_SPECIFIC)


def connack_code(code: int, *, is_v5: bool) -> int | None:
    """Before version 5, bad input gets no CONNACK."""
    if is_v5:
        return SERVER_UNAVAILABLE if code in _ONLY_FOR_DISCONNECT else code
    if code in (MALFORMED_PACKET, PROTOCOL_ERROR, PACKET_TOO_LARGE, TOPIC_NAME_INVALID):
        return None
    return _RETURN_CODES.get(code, _UNAVAILABLE)
