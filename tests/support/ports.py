"""Ports for servers that cannot pick their own."""

import random
import socket
from contextlib import ExitStack, suppress

_BLOCK = 8
_claims = []
"""UDP sockets, one on the first port of each block given out, which keep other test runs off it."""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_ports(count=1):
    """The first of some consecutive free ports, below those the kernel gives to clients."""
    assert count <= _BLOCK
    while True:
        first = random.SystemRandom().randrange(12_000, 30_000, _BLOCK)
        with suppress(OSError), ExitStack() as held:
            claim = held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind(("127.0.0.1", first))
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            _claims.append(claim.dup())
            return first
