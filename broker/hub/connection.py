"""A client's connection, whatever its protocol: its pace, its errors and its end.

It stops reading while any of these holds, so that none of its buffers grows without bound:
  - it has used its allowance for this turn, with input left in hand;
  - it waits for a backend to say who its client is, with more than a little input in hand;
  - the disk is behind with what it published;
  - there is no memory for the large body that it has announced;
  - its waiting channels have a full backlog;
  - its client is not reading the replies.
"""

from __future__ import annotations

import logging
from collections import deque
from typing import TYPE_CHECKING, Final, NamedTuple

from leveret.broker.auth.login import Peer
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.counters import Churn
from leveret.broker.engine.core.events import BROKER, Actor
from leveret.broker.engine.core.failures import is_fatal
from leveret.broker.engine.core.memory import CONNECTION_BYTES, TLS_BYTES, table_bytes
from leveret.broker.engine.core.parties import make_party
from leveret.broker.engine.node.clients import Client
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.operations.transaction import Transaction
from leveret.broker.hub.authentication import Authentication
from leveret.broker.hub.client_events import connection_event
from leveret.broker.hub.limits import BACKLOG_BYTES, SMALL_WRITE_BYTES
from leveret.broker.hub.outbox import Outbox, Transport
from leveret.broker.hub.watchdog import Watchdog
from leveret.protocol.content.buffer import OutputBuffer
from leveret.protocol.content.errors import AmqpError, ChannelError, ConnectionFault, Reply
from leveret.protocol.content.strings import printable
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel
    from leveret.broker.hub.hub import Hub

log: Final = logging.getLogger("leveret.connection")

OPENING: Final = 0
RUNNING: Final = 1
DRAINING: Final = 2
"""The client has asked to close, and its channels are finishing what it sent before."""
CLOSING: Final = 3
"""The broker has asked to close, and ignores all but the answer."""
READ_CLOSED: Final = 4
"""Nothing more is read: the stream is broken, or the last word has been said."""
CLOSED: Final = 5

_QUIET_BYTES: Final = 2048
"""A connection with less input than this goes before the others."""


class Negotiated(NamedTuple):
    """What a connection has agreed with its client, for an operator to see."""

    protocol: str
    mechanism: str
    client_properties: Table
    heartbeat_s: int
    channel_max: int = 0
    frame_max: int = 0
    container_id: str | None = None


class ClientConnection(Client):
    def __init__(self, hub: Hub, transport: Transport, peer: Peer, output: OutputBuffer) -> None:
        self.hub = hub
        self.transport = transport
        self.peer = peer
        self.state = OPENING
        self.session: Session | None = None
        self.actor: Actor = BROKER
        self.since_ms = hub.node.scheduler.now_ms
        self.received_bytes = 0
        self.reads = 0
        self.outbox = Outbox(transport, output, hub.node.memory)
        self.scheduler = hub.node.scheduler
        """While its input is being handled, the budget here is this connection's allowance."""
        self.memory = hub.node.memory
        self.backlog_bytes = 0
        """The input that its waiting channels keep."""
        self.unfinished_bytes = 0
        """What has come of the messages that its channels are still receiving."""
        self.is_authenticating = False
        """Whether it waits for a backend, and handles no input meanwhile."""
        self.authentication = Authentication(self)
        self._allowance = hub.read_share
        self._was_costly = False
        self._unhandled_bytes = 0
        self._counted_bytes = 0
        self._wanted_bytes = 0  # Of large bodies that it has announced, and is yet to be read for.
        self._admitted_bytes = 0
        self._chunks: list[bytes] = []
        self._in_hand = False
        self._released: deque[ClientChannel] | None = None  # An empty one takes 760 bytes.
        self._touched = False
        self._runnable = False
        self._throttled = False
        self._reading = True
        self._watchdog = Watchdog(hub, self)
        self._fixed_bytes = CONNECTION_BYTES + (TLS_BYTES if peer.is_tls else 0)
        self.memory.client_bytes += self._fixed_bytes
        hub.connections[self] = None
        self._is_one_too_many = hub.census.count(len(hub.connections)) > hub.limits.max_connections
        self._churn = Churn() if peer.is_greeted() else hub.node.churn
        self._churn.connection_created += 1

    # What a protocol supplies.

    def describe(self) -> Negotiated:
        raise NotImplementedError

    def protocol_name(self) -> str:
        """One word, for the audit log."""
        raise NotImplementedError

    def list_channels(self) -> list[ClientChannel]:
        raise NotImplementedError

    def feed(self, chunk: bytes) -> None:
        """Take the next read. All of the one before has been handled."""
        raise NotImplementedError

    def handle_input(self) -> bool:
        """Handle what was fed, for as long as `may_handle`. True once all of it is used."""
        raise NotImplementedError

    def partial_bytes(self) -> int:
        """The memory that is kept of input that has been used, as for an unfinished frame."""
        raise NotImplementedError

    def discard_input(self) -> None:
        raise NotImplementedError

    def abandon_channels(self) -> None:
        raise NotImplementedError

    def write_close(self, error: AmqpError) -> bool:
        """Tell the client why, if that can be done, and say whether it will answer."""
        raise NotImplementedError

    def write_close_ok(self) -> None:
        """Answer the client's own close, if the protocol has an answer."""

    def write_heartbeat(self) -> None:
        """Unless the protocol leaves heartbeats to the client."""

    def silence_limit_ms(self, beat_s: int) -> int:
        """How long a client that has promised such a beat may stay silent."""
        return 2000 * beat_s

    def write_silence_notice(self, problem: str) -> None:
        """It is about to be dropped for that."""

    def write_blocked(self, reason: str) -> None:
        """Tell of an alarm, or with no reason of its end, if the protocol can."""

    def reads_ahead(self) -> bool:
        """Whether to read on while frames wait. An end of input that is met then voids them."""
        return True

    # What the shell calls.

    def receive(self, data: bytes) -> None:
        """Raises a bug that must stop the broker."""
        self._watchdog.silent_beats = 0
        self.received_bytes += len(data)
        self.reads += 1
        if self.state < READ_CLOSED and data:
            self._allowance -= len(data) // costs.SOCKET_BYTES_PER_UNIT
            self._unhandled_bytes += len(data)
            if self._in_hand:
                self._chunks.append(data)
            else:
                self.feed(data)
                self._in_hand = True
                self._work()

    def pause_writing(self) -> None:
        self.outbox.is_full = True

    def resume_writing(self) -> None:
        self.outbox.drained()
        self.touch()

    def lost(self) -> None:
        if self.state == RUNNING:
            log.warning("%s: the client went away without closing", self.peer.name)
        self.state = CLOSED
        self._watchdog.stop()
        self.hub.connections.pop(self, None)
        self.hub.census.count(len(self.hub.connections))
        self._churn.connection_closed += 1
        self._leave_engine()
        connection_event("connection.closed", self)
        if self.session is not None:
            self.session.vhost.past_octets.received += self.received_bytes
            self.session.vhost.past_octets.sent += self.outbox.sent_bytes
        # The cycle collector counts objects, not bytes, so it may leave these for a long time.
        self.outbox.buffer.take()
        self._chunks.clear()
        self.discard_input()
        self.outbox.forget()
        self._count_input(0)
        self.memory.client_bytes -= self._fixed_bytes

    def withdraw(self) -> None:
        """Before it has read anything, leave its socket to a connection of another protocol."""
        self.lost()
        self._churn.connection_created -= 1
        self._churn.connection_closed -= 1

    def close(self, error: AmqpError) -> None:
        """Close from the broker's side."""
        if self.state >= CLOSING:
            return
        log.warning("%s: closing the connection: %s", self.peer.name, printable(str(error)))
        if error.reply != Reply.CONNECTION_FORCED:
            self.hub.note_error(self.peer.name, 0, str(error))
        self._leave_engine()
        if self.write_close(error):
            self.state = CLOSING
            self._watchdog.closing()
        else:
            self.hang_up()

    def drop(self, reason: str) -> None:
        """End it at once, without a word to the client."""
        if self.state < CLOSING:
            log.warning("%s: dropping the connection: %s", self.peer.name, reason)
        self.state = READ_CLOSED
        self.transport.abort()
        self._leave_engine()

    # What the engine calls.

    def evict(self, error: AmqpError) -> None:
        for channel in self.list_channels():
            channel.evicted = True
        self.close(error)

    def review(self) -> None:
        assert self.session is not None
        self.session.drop_forbidden_bindings()
        for channel in self.list_channels():
            channel.review()

    # What the hub calls.

    def carry_on(self) -> None:
        self._runnable = False
        self.touch()
        if self._may_work():
            self._work()

    def flush(self) -> None:
        self._touched = False
        if self.state >= READ_CLOSED:
            if self.state != CLOSED:  # Or its outbox would be counted again, and for ever.
                self.outbox.send(even_if_full=True)
            return
        self.outbox.send()
        self._allowance = self.hub.read_share
        if not self._throttled:
            self.review_throttle()
        has_input = (self._in_hand or bool(self._released)) and self._may_work()
        if (has_input or self.outbox.has_more()) and not self._runnable:
            self._runnable = True
            if self._is_quiet():
                self.hub.runnable.appendleft(self)
            else:
                self.hub.runnable.append(self)
        self._update_reading()

    def review_throttle(self) -> None:
        """Pause a publisher that outruns the disk. Under an alarm its channels wait instead."""
        is_ahead = self.session is not None and self.session.producer.is_ahead_of_disk()
        was_throttled = self._throttled
        self._throttled = is_ahead and not self.hub.alarms.reason and self.state == RUNNING
        if self._wanted_bytes and not self._admit_bodies():
            self._throttled = True
        if self._throttled:
            self.hub.throttled.append(self)
        elif was_throttled:
            self.touch()

    def unblock(self) -> None:
        self.write_blocked("")
        for channel in self.list_channels():
            channel.backlog.unblock()

    # What its protocol and its channels call.

    def client_name(self) -> str:
        """What its client calls it, if anything."""
        name = self.describe().client_properties.get("connection_name")
        return name if isinstance(name, str) else ""

    def start_authenticating(self) -> None:
        self.is_authenticating = True
        if self.state == OPENING:
            self._watchdog.await_backend()

    def end_authenticating(self) -> None:
        self.is_authenticating = False
        if self.state == OPENING:
            self._watchdog.await_handshake()
        if self.state < READ_CLOSED:
            self.touch()

    def open(self, vhost: str, client_beat_s: int, own_beat_s: int) -> Session | None:
        """Let the user who has logged in enter a virtual host. Raises ConnectionFault.

        Each side may stay silent for as many seconds as its beat, or for ever if that is zero.
        If None, it `is_authenticating`: call this again once that has ended.
        """
        node, user = self.hub.node, self.authentication.principal
        assert user is not None
        if self.peer.handover is not None:
            self.outbox.send(even_if_full=True)
            self.peer.handover.on_open(vhost)
            if self.peer.is_greeted():
                self.start_authenticating()
                return None
        if self._is_one_too_many:
            problem = f"node connection limit ({self.hub.limits.max_connections}) is reached"
            raise ConnectionFault(Reply.NOT_ALLOWED, f"connection refused: {problem}")
        if vhost in node.vhosts and node.vhosts[vhost].is_closed:
            raise ConnectionFault(Reply.CONNECTION_FORCED, f"vhost {vhost} is moving")
        if not node.owns(vhost):
            raise ConnectionFault(Reply.NOT_ALLOWED, f"vhost {vhost} not found")
        try:
            session = Session(node.vhosts[vhost], user)
        except Unanswered as unanswered:
            unanswered.then(self.end_authenticating)
            self.start_authenticating()
            return None
        except ChannelError as refusal:
            raise ConnectionFault(Reply.NOT_ALLOWED, refusal.reason) from None
        self.memory.check_client("a connection")
        node.clients.add(self, user, session.vhost)
        unusual_bytes = max(0, table_bytes(self.describe().client_properties) - CONNECTION_BYTES)
        self._fixed_bytes += unusual_bytes
        self.memory.client_bytes += unusual_bytes
        session.access.client_id = self.peer.client_id
        session.producer.party = make_party(user.name, self.peer.name, self.client_name())
        session.producer.only_queue = self.peer.only_queue
        session.producer.grants.are_kept = True
        self.session, self.state = session, RUNNING
        via = self.protocol_name() if self.peer.user is None else "link"
        address = self.peer.name.partition(" -> ")[0]
        self.actor = Actor(user.name, via, address, user.backend, is_client=True)
        self._watchdog.opened(client_beat_s, own_beat_s)
        connection_event("connection.created", self)
        log.info("%s: user %r opened vhost %r", self.peer.name, user.name, vhost)
        return session

    def may_handle(self) -> bool:
        return self.scheduler.budget > 0 and self.state < READ_CLOSED and not self.is_authenticating

    def expect_body(self, size_bytes: int) -> None:
        """One over LARGE_BODY_BYTES is announced. Call `end_body` once it has come, or will not."""
        self._wanted_bytes += size_bytes
        if not self._admit_bodies():
            self.scheduler.budget = 0
            self._allowance = 0

    def end_body(self, size_bytes: int) -> None:
        unwanted_bytes = min(size_bytes, self._wanted_bytes)
        self._wanted_bytes -= unwanted_bytes
        self._admitted_bytes -= size_bytes - unwanted_bytes
        self.memory.note_body_end(size_bytes - unwanted_bytes)

    def awaits_memory(self) -> bool:
        return self._wanted_bytes > 0

    def memory_bytes(self) -> int:
        """What it takes for as long as its client neither reads, nor finishes what it has begun."""
        return (
            sum([each.memory_bytes() for each in self.open_transactions()])
            + self._counted_bytes
            + max(self.unfinished_bytes, self._admitted_bytes)
            + self.outbox.memory_bytes()
        )

    def spooled_bytes(self) -> int:
        """What its open transactions keep in the store's files."""
        return sum([each.size_bytes for each in self.open_transactions() if each.is_spooled()])

    def open_transactions(self) -> list[Transaction]:
        return [each for channel in self.list_channels() for each in channel.open_transactions()]

    def has_unacknowledged(self) -> bool:
        return any(each.deliveries.unacked for each in self.list_channels())

    def touch(self) -> None:
        """See that it is flushed at the end of this turn."""
        if not self._touched:
            self._touched = True
            self.scheduler.budget -= costs.SOCKET_WRITE
            self.hub.touched.append(self)

    def block(self) -> None:
        if self not in self.hub.blocked:
            self.hub.blocked[self] = None
            self.write_blocked(self.hub.alarms.reason)

    def resume(self, channel: ClientChannel) -> None:
        """Go on with a channel's backlog, in this turn or the next."""
        self._released = self._released or deque()
        self._released.append(channel)
        self.touch()

    def is_held_back(self) -> bool:
        """Whether its silence may be the broker's doing."""
        return (self.is_authenticating or not self._reading) and not self.outbox.is_overrun()

    def answer_close(self) -> None:
        """Leave the socket for the client to close, as one that is still writing would be reset."""
        self.write_close_ok()
        self._stop_talking()

    def hang_up(self) -> None:
        """Close the socket once what is written has gone."""
        self._leave_engine()
        self._stop_talking()
        self.transport.close()

    def _stop_talking(self) -> None:
        self.state = READ_CLOSED
        self.outbox.send(even_if_full=True)
        self._watchdog.closing()

    def _work(self) -> None:
        self.touch()
        while self.state < READ_CLOSED:
            try:
                self._use_allowance()
                break
            except AmqpError as error:  # Channels answer their own, so no channel is at fault.
                self.close(error)
                if error.reply == Reply.FRAME_ERROR:
                    self.state = READ_CLOSED
            except Exception as bug:
                if is_fatal(bug):
                    raise
                log.exception("%s: internal error", self.peer.name)
                self.close(ConnectionFault(Reply.INTERNAL_ERROR, "see the broker's log"))
                self.state = READ_CLOSED
        if self.state == DRAINING and not self._has_waiting_channels():
            self._leave_engine()
            self.answer_close()
        self._update_reading()

    def _use_allowance(self) -> None:
        hub, scheduler = self.hub, self.scheduler
        granted = min(self._allowance, hub.allowance(is_quiet=self._is_quiet()))
        others, scheduler.budget = scheduler.budget, granted
        try:
            while self._released and scheduler.budget > 0:
                self._released.popleft().backlog.catch_up()
                self._released = self._released or None
            while self._in_hand and self.handle_input():
                if self._chunks:
                    self.feed(self._chunks.pop(0))
                else:
                    self._in_hand, self._unhandled_bytes = False, 0
        finally:
            self._allowance -= granted - scheduler.budget
            hub.read_budget -= granted - scheduler.budget
            hub.readers += 1
            if granted > 0:
                self._was_costly = granted - scheduler.budget > costs.READ_ALLOWANCE
            scheduler.budget = others
            self._count_input(self._unhandled_bytes + self.partial_bytes())

    def _is_quiet(self) -> bool:
        return self._unhandled_bytes + self.backlog_bytes < _QUIET_BYTES and not self._was_costly

    def _has_waiting_channels(self) -> bool:
        return bool(self._released) or any(each.is_waiting() for each in self.list_channels())

    def _may_work(self) -> bool:
        return not (self._throttled or self.is_authenticating or self.outbox.is_overrun())

    def _may_hold_more(self) -> bool:
        """One that has deliveries is read further, as its acknowledgements may clear an alarm."""
        if self.backlog_bytes and not self.reads_ahead():
            return False
        if self.backlog_bytes < SMALL_WRITE_BYTES:
            return True
        room = self.memory.room_to_hold()
        if self.backlog_bytes < BACKLOG_BYTES and room > 0.5:
            return True
        return room > 0 and self in self.hub.blocked and self.has_unacknowledged()

    def _admit_bodies(self) -> bool:
        """It never waits while one is arriving, as their frames may be mixed."""
        if not self.memory.admit_body(self._wanted_bytes, must=self._admitted_bytes > 0):
            return False
        self._admitted_bytes += self._wanted_bytes
        self._wanted_bytes = 0
        return True

    def _count_input(self, size_bytes: int) -> None:
        self.memory.input_bytes += size_bytes - self._counted_bytes
        self._counted_bytes = size_bytes

    def _update_reading(self) -> None:
        if self.state >= CLOSING:
            wanted = self.state == READ_CLOSED or not self._in_hand
        elif self.is_authenticating:  # So as to notice a client that gives up.
            wanted = self._unhandled_bytes < _QUIET_BYTES
        else:
            wanted = not self._in_hand and self._may_work() and self._may_hold_more()
        if wanted != self._reading and not self.transport.is_closing():
            self._reading = wanted
            if wanted:
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()

    def _leave_engine(self) -> None:
        self.authentication.stop()
        self.is_authenticating = False
        self.abandon_channels()
        self._released = None
        self.hub.blocked.pop(self, None)
        self.hub.node.clients.remove(self)
        if self.session is not None:
            self.session.close()
