"""HAProxy's PROXY protocol, versions 1 and 2: a header that says whom a proxy is calling for.

A listed address must send one, and any other must not. So nothing is guessed from a client's first
bytes, and only a proxy can speak for another address.
"""

import asyncio
import ipaddress
import socket
import struct
from typing import NamedTuple

Address = tuple[str, int]

_V1 = b"PROXY"
_V1_MAX_BYTES = 107
_V1_FAMILIES = {"TCP4": ipaddress.IPv4Address, "TCP6": ipaddress.IPv6Address}
_V2 = b"\r\n\r\n\0\r\nQUIT\n"
_V2_REST = struct.Struct(">7sBBH")  # the signature's end, command, family, size of what follows
_V2_MAX_BYTES = 4096
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_FAMILIES = {0x11: struct.Struct(">4s4sHH"), 0x21: struct.Struct(">16s16sHH")}


class Origin(NamedTuple):
    """Where a client is, and what it dialled."""

    remote: Address
    local: Address
    is_loopback: bool


class HeaderError(OSError):
    """A listed address did not begin with a valid header."""


def is_loopback(host: str) -> bool:
    return _unmapped(host).is_loopback


def _unmapped(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


class Proxies:
    def __init__(self, listed: str = "") -> None:
        """Takes addresses and networks, separated by commas. Raises ValueError."""
        self._networks = [ipaddress.ip_network(each) for each in listed.replace(",", " ").split()]

    def __bool__(self) -> bool:
        return bool(self._networks)

    def __contains__(self, host: str) -> bool:
        return any(_unmapped(host) in network for network in self._networks)


def header_for(remote: Address, local: Address) -> bytes:
    family = "TCP6" if ":" in remote[0] else "TCP4"
    return f"PROXY {family} {remote[0]} {local[0]} {remote[1]} {local[1]}\r\n".encode()


async def read_origin(client: socket.socket, timeout_s: float) -> Origin:
    """Take the header off a non-blocking socket, and not a byte more. Raises OSError."""
    proxy = client.getpeername()
    try:
        async with asyncio.timeout(timeout_s):
            start = await _read(client, len(_V1))
            if start not in (_V1, _V2[: len(_V1)]):
                raise HeaderError("it is listed in proxy_from, but sent no PROXY header")
            ends = await (_read_v1(client) if start == _V1 else _read_v2(client))
    except TimeoutError:
        raise HeaderError("it sent no whole PROXY header in time") from None
    except (ValueError, LookupError, struct.error):
        raise HeaderError("its PROXY header is malformed") from None
    if ends is None:  # A health check, or a client that the proxy cannot name.
        return Origin(proxy, client.getsockname(), is_loopback=False)
    # The loopback of a proxy on another machine is not ours.
    return Origin(*ends, is_loopback=is_loopback(proxy[0]) and is_loopback(ends[0][0]))


async def _read_v1(client: socket.socket) -> tuple[Address, Address] | None:
    line = _V1
    while not line.endswith(b"\r\n"):
        if len(line) == _V1_MAX_BYTES:
            raise ValueError
        line += await _read(client, 1)
    _, family, *fields = line[:-2].decode("ascii").split(" ")
    if family == "UNKNOWN":
        return None

    def address(host: str, port: str) -> Address:
        if not (port.isdigit() and int(port) < 1 << 16) or "%" in host:  # A zone is free text.
            raise ValueError
        return str(_V1_FAMILIES[family](host)), int(port)

    source, target, source_port, target_port = fields
    return address(source, source_port), address(target, target_port)


async def _read_v2(client: socket.socket) -> tuple[Address, Address] | None:
    signature, command, family, size = _V2_REST.unpack(await _read(client, _V2_REST.size))
    if not _V2.endswith(signature) or command not in (_V2_LOCAL, _V2_PROXY) or size > _V2_MAX_BYTES:
        raise ValueError
    content = await _read(client, size)
    if command == _V2_LOCAL or family not in _V2_FAMILIES:
        return None
    source, target, source_port, target_port = _V2_FAMILIES[family].unpack_from(content)
    return (
        (str(ipaddress.ip_address(source)), source_port),
        (str(ipaddress.ip_address(target)), target_port),
    )


async def _read(client: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        try:
            chunk = client.recv(size - len(data))  # Awaiting costs a turn, even if it is there.
        except BlockingIOError:
            chunk = await asyncio.get_running_loop().sock_recv(client, size - len(data))
        if not chunk:
            raise ConnectionResetError("it hung up")
        data += chunk
    return data
