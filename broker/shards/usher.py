"""The front's end of handing a client to its shard. `reception.py` has the other end."""

import asyncio
import logging
from contextlib import closing, suppress
from functools import partial
from itertools import count

from msgspec.msgpack import Decoder

from leveret.broker.auth.login import Peer
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.splice import Leg
from leveret.broker.cluster.wire import Call, Forward, PeerConnection, PeerError
from leveret.broker.server.tasks import first_of, forever, within
from leveret.broker.shards.messages import Greet, Handed, Placed, Said, Serve
from leveret.broker.shards.processes import Supervised

log = logging.getLogger("leveret.shards")

_ANSWERS: Decoder[Said | Placed] = Decoder(Said | Placed)
_MOST_EARLY_BYTES = 256 * 1024
"""Room for any handshake. What a client has sent beyond that waits in its socket."""
_GREETER_S = 0.5
"""A shard that takes longer to begin is passed over, as it may be frozen."""
_RETRY_S = 0.05


class Usher:
    def __init__(self, ways: list[Forwarder], shards: list[Supervised], handshake_s: float) -> None:
        self._ways = ways
        self._shards = shards
        self._handshake_s = handshake_s
        self._turns = count()

    async def forward(self, client: Leg, door: str, peer: Peer) -> bool:
        """Says whether a shard has taken it."""
        request, news = Forward.of(door, peer), asyncio.Event()
        client.on_news, placed = news.set, None
        with suppress(PeerError, OSError):
            if not (client.early or client.has_ended):  # A health check says nothing.
                await within(self._handshake_s, news.wait())
            if client.early:
                with closing(await self._find_greeter(request)) as greeter:
                    asking, answering = _ask(client, greeter, news), _answer(client, greeter)
                    placed = await first_of(None, asking, answering)
        if placed is None:
            return False
        if placed.shard >= len(self._ways):
            log.error("a client needs shard %d: restart this node with more shards", placed.shard)
            return False
        serve = Serve(request, placed.vhost)
        shortcut = partial(self._hand_over, client, self._shards[placed.shard], serve)
        return await self._ways[placed.shard].forward(client, Call.of(serve), shortcut=shortcut)

    async def _find_greeter(self, request: Forward) -> PeerConnection:
        """They take turns, and one on this node is tried before any other."""
        call, numbers = Call.of(Greet(request)), range(len(self._ways))
        async with asyncio.timeout(self._ways[0].patience_s):
            while True:
                turn = next(self._turns)
                in_turn = sorted(numbers, key=lambda number: (number - turn) % len(numbers))
                for number in sorted(in_turn, key=self._is_ready, reverse=True):
                    if self._ways[number].leader is not None:
                        with suppress(ConnectionError):
                            return await self._ways[number].call(call, _GREETER_S)
                await asyncio.sleep(_RETRY_S)

    def _is_ready(self, number: int) -> bool:
        status = self._shards[number].status
        return status is not None and status.is_leading and status.is_in_touch

    def _hand_over(self, client: Leg, shard: Supervised, serve: Serve) -> bool:
        """Give up the socket itself, if its shard is here and it has no TLS."""
        stream = client.stream
        if serve.client.is_tls or stream.is_closing() or stream.get_write_buffer_size():
            return False
        descriptor = stream.get_extra_info("socket").fileno()
        handed = Handed(serve.client, serve.vhost, client.early)
        return self._is_ready(shard.number) and shard.hand(descriptor, handed)


async def _ask(client: Leg, greeter: PeerConnection, news: asyncio.Event) -> None:
    passed = 0
    while True:
        news.clear()
        if passed < len(client.early):
            greeter.send(Said(client.early[passed:]))
            passed = len(client.early)
        if client.has_ended:
            greeter.send(Said(b""))
            await forever()
        if passed < _MOST_EARLY_BYTES:
            client.stream.resume_reading()
        await news.wait()


async def _answer(client: Leg, greeter: PeerConnection) -> Placed | None:
    while isinstance(answer := await greeter.receive_by(_ANSWERS), Said):
        if not answer.data:
            return None
        if not client.stream.is_closing():
            client.stream.write(answer.data)
    return answer
