"""Which method a channel hands to whom. Publishes and acknowledgements take the direct path."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from pamqp import commands

from leveret.broker.amqp import consuming, topology
from leveret.broker.engine.operations.transaction import Transaction
from leveret.protocol.amqp.methods import Method, method_name
from leveret.protocol.content.errors import ConnectionFault, Reply, precondition_failed

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel

log: Final = logging.getLogger("leveret.channel")


def _open(channel: Channel, method: commands.Channel.Open) -> None:
    raise ConnectionFault(Reply.CHANNEL_ERROR, "second 'channel.open' seen")


def _close(channel: Channel, method: commands.Channel.Close) -> None:
    code, text, peer = method.reply_code, method.reply_text, channel.connection.peer.name
    # Some clients open and close a channel for every message.
    level = logging.DEBUG if code in (0, 200) else logging.INFO
    log.log(level, "%s: channel %d closed by the client: %s %r", peer, channel.number, code, text)
    channel.shut()
    channel.send(commands.Channel.CloseOk)
    del channel.amqp.channels[channel.number]


def _flow(channel: Channel, method: commands.Channel.Flow) -> None:
    channel.deliveries.flowing = bool(method.active)
    channel.deliveries.resume_consumers()
    channel.send(commands.Channel.FlowOk, active=method.active)


def _ignore(channel: Channel, method: Method) -> None:
    """Some clients answer the broker's basic.cancel, though it asks for no answer."""


def _confirm_select(channel: Channel, method: commands.Confirm.Select) -> None:
    if channel.transaction is not None:
        raise precondition_failed("cannot switch from tx to confirm mode")
    channel.start_confirms()
    if not method.nowait:
        channel.send(commands.Confirm.SelectOk)


def _tx_select(channel: Channel, method: commands.Tx.Select) -> None:
    if channel.confirms is not None:
        raise precondition_failed("cannot switch from confirm to tx mode")
    if channel.transaction is None:
        channel.transaction = Transaction(channel.session)
    channel.send(commands.Tx.SelectOk)


def _tx_commit(channel: Channel, method: commands.Tx.Commit) -> bool:
    position = channel.commit(_transaction(channel))
    if position is None:
        return False
    channel.send_after(position, commands.Tx.CommitOk)
    return True


def _tx_rollback(channel: Channel, method: commands.Tx.Rollback) -> None:
    channel.roll_back(_transaction(channel))
    channel.send(commands.Tx.RollbackOk)


def _transaction(channel: Channel) -> Transaction:
    if channel.transaction is None:
        raise precondition_failed("channel is not transactional")
    return channel.transaction


# A handler returns False if it must wait for the disk, having arranged the channel's release.
_HANDLERS: Final[dict[type[Method], Callable[[Channel, Any], bool | None]]] = {
    commands.Channel.Open: _open,
    commands.Channel.Close: _close,
    commands.Channel.Flow: _flow,
    commands.Exchange.Declare: topology.exchange_declare,
    commands.Exchange.Delete: topology.exchange_delete,
    commands.Exchange.Bind: topology.exchange_bind,
    commands.Exchange.Unbind: topology.exchange_unbind,
    commands.Queue.Declare: topology.queue_declare,
    commands.Queue.Bind: topology.queue_bind,
    commands.Queue.Unbind: topology.queue_unbind,
    commands.Queue.Purge: topology.queue_purge,
    commands.Queue.Delete: topology.queue_delete,
    commands.Basic.Qos: consuming.qos,
    commands.Basic.Consume: consuming.consume,
    commands.Basic.Cancel: consuming.cancel,
    commands.Basic.CancelOk: _ignore,
    commands.Basic.Get: consuming.get,
    commands.Basic.Recover: consuming.recover,
    commands.Basic.RecoverAsync: consuming.recover,
    commands.Confirm.Select: _confirm_select,
    commands.Tx.Select: _tx_select,
    commands.Tx.Commit: _tx_commit,
    commands.Tx.Rollback: _tx_rollback,
}


def dispatch(channel: Channel, method: Method) -> bool:
    """Returns False if the method must be handled again once the channel is released."""
    handler = _HANDLERS.get(type(method))
    if handler is None:
        problem = f"unexpected method {method_name(method.index)} on channel {channel.number}"
        raise ConnectionFault(Reply.COMMAND_INVALID, problem)
    return handler(channel, method) is not False
