"""Reply codes, and the two severities of error that carry them."""

from enum import IntEnum


class Reply(IntEnum):
    """The code of a close or return method. Its name opens the reply text."""

    SUCCESS = 200
    NO_ROUTE = 312
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541


class AmqpError(Exception):
    """A refusal. Its string is the reply text, such as "NOT_FOUND - no queue 'q' in vhost '/'"."""

    def __init__(self, reply: Reply, reason: str) -> None:
        super().__init__(f"{reply.name} - {reason}")
        self.reply = reply
        self.reason = reason


class ChannelError(AmqpError):
    """Closes the channel on which it arose."""


class ConnectionFault(AmqpError):
    """Closes the whole connection."""


def precondition_failed(reason: str) -> ChannelError:
    return ChannelError(Reply.PRECONDITION_FAILED, reason)


def syntax_error(reason: str) -> ConnectionFault:
    return ConnectionFault(Reply.SYNTAX_ERROR, reason)
