"""A TCP relay on loopback, which stands for a network link that can be cut."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    """Carries connections from `address` to `target`, for as long as `is_cut(caller)` is false.

    `identify` names the caller, given its port. A cut link is silent, as a real one is: nothing
    is refused or reset, and what was sent meanwhile arrives when the link heals.
    """

    def __init__(self, address, target, is_cut, identify=lambda port: None):
        self._listener = socket.create_server(address)
        self.port = self._listener.getsockname()[1]
        self._target, self._is_cut, self._identify = target, is_cut, identify
        self.tap = lambda data: None
        """Is shown all that is carried."""
        self._is_closed = False
        _in_background(self._accept)

    def close(self):
        self._is_closed = True
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, (_, port) = self._listener.accept()
                _in_background(self._carry, near, port)

    def _carry(self, near, port):
        caller = self._identify(port)
        self._wait_for_link(caller)
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = _in_background(self._copy, far, near, caller)
            self._copy(near, far, caller)
            replies.join()

    def _copy(self, source, sink, caller):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                self._wait_for_link(caller)
                self.tap(data)
                sink.sendall(data)
        self._wait_for_link(caller)
        _hang_up(sink)

    def _wait_for_link(self, caller):
        while self._is_cut(caller) and not self._is_closed:
            time.sleep(0.05)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
