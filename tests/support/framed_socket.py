"""A client's real socket, for a protocol whose frames the test writes itself."""

import socket

from support.amqp_client import TIMEOUT


class FramedSocket:
    """`take_frames` removes the whole frames from the front of a bytearray, and returns them."""

    def __init__(self, take_frames, address, tls=None):
        self.socket = socket.create_connection(address, TIMEOUT)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address[0])
        self._take_frames, self._unread, self._frames = take_frames, bytearray(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def ask(self, data):
        self.socket.sendall(data)
        return self.next()

    def next(self):
        while not self._frames:
            data = self.socket.recv(65536)
            assert data, "the broker has closed the connection"
            self._unread += data
            self._frames = self._take_frames(self._unread)
        return self._frames.pop(0)
