"""A frame as its channel's backlog keeps it."""

from typing import Final

from pamqp import commands

from leveret.broker.hub.backlog import ACKNOWLEDGEMENT, OTHER, PUBLISH, TRANSACTION_START, Waiting
from leveret.protocol.amqp.frames import METHOD
from leveret.protocol.amqp.methods import BASIC_ACK, BASIC_NACK, BASIC_PUBLISH, BASIC_REJECT

_ROLES: Final[dict[int, int]] = {
    BASIC_PUBLISH: PUBLISH,
    BASIC_ACK: ACKNOWLEDGEMENT,
    BASIC_NACK: ACKNOWLEDGEMENT,
    BASIC_REJECT: ACKNOWLEDGEMENT,
    commands.Tx.Select.index: TRANSACTION_START,
}


def waiting_frame(kind: int, payload: bytes) -> Waiting:
    role = _ROLES.get(int.from_bytes(payload[:4], "big"), OTHER) if kind == METHOD else PUBLISH
    return Waiting((kind, payload), len(payload), role)
