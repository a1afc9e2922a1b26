"""Listening sockets, and their addresses."""

import errno
import os
import socket

from leveret.broker.server.setting_types import SettingsError

BACKLOG = 4096


def format_address(address: tuple[str, int]) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reachable_host(bind: str) -> str:
    """The host at which this machine reaches what listens on these addresses."""
    first = bind.split(",", maxsplit=1)[0].strip(" []")
    return {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(first, first)


def bind_sockets(bind: str, port: int) -> list[socket.socket]:
    """A listening socket for each address, all on one port. Raises SettingsError."""
    sockets: list[socket.socket] = []
    try:
        for family, host, optional in _resolve(bind):
            try:
                sockets.append(socket.create_server((host, port), family=family, backlog=BACKLOG))
            except OSError as error:
                if optional and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    continue
                cause = os.strerror(error.errno) if error.errno else str(error)
                raise SettingsError(
                    f"cannot listen on {format_address((host, port))}: {cause}"
                ) from None
            # Accepted sockets inherit it. Without heartbeats, nothing else finds a dead peer.
            sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            port = sockets[-1].getsockname()[1]
    except SettingsError:
        for each in sockets:
            each.close()
        raise
    return sockets


def _resolve(bind: str) -> list[tuple[socket.AddressFamily, str, bool]]:
    """Families and hosts, and for each whether a machine without IPv6 may do without it."""
    found: dict[tuple[socket.AddressFamily, str], bool] = {}
    for name in bind.split(","):
        name = name.strip().strip("[]").lower()  # noqa: PLW2901
        if name in ("localhost", "*"):
            ipv4, ipv6 = ("0.0.0.0", "::") if name == "*" else ("127.0.0.1", "::1")
            found |= {(socket.AF_INET, ipv4): False, (socket.AF_INET6, ipv6): True}
            continue
        try:
            infos = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise SettingsError(f"cannot resolve the bind address {name!r}: {error}") from None
        found |= {(family, str(address[0])): False for family, _, _, _, address in infos}
    return [(family, host, optional) for (family, host), optional in found.items()]
