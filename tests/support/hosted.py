"""A broker in the test's process that, unlike `Broker`, takes any disk and shows its engine."""

import asyncio
from concurrent.futures import FIRST_COMPLETED, Future, wait

from leveret.broker.server.settings import make_settings
from leveret.broker.serving import serve
from leveret.broker.testing.loop_thread import LoopThread
from support.amqp_client import TIMEOUT, Connection


class Hosted:
    """Runs for the length of a `with` block. `ended` is a future of how it ended."""

    def __init__(self, disk=None, **settings):
        self._disk = disk
        self._settings = make_settings(
            {"port": 0, "bind": "127.0.0.1", "management": False, **settings}
        )
        self._started = Future()
        self._connections = []
        self._stop = asyncio.Event()

    def __enter__(self):
        self._thread = LoopThread()
        self.ended = self._thread.submit(self._serve())
        wait([self._started, self.ended], TIMEOUT, FIRST_COMPLETED)
        if not self._started.done():
            self._thread.close()
            self.ended.result()
        self.server = self._started.result()
        return self

    def __exit__(self, *_):
        for connection in self._connections:
            connection.drop()
        try:
            if not self.ended.done():
                self._thread.submit(self._signal_stop())
                self.ended.result(TIMEOUT)
        finally:
            self._thread.close()

    def dial(self, login="guest:guest", vhost="%2F"):
        url = f"amqp://{login}@127.0.0.1:{self.server.settings.port}/{vhost}"
        self._connections.append(Connection(url))
        return self._connections[-1]

    def connect(self, *login):
        return self.dial(*login).handshake()

    def run(self, operation, *arguments, **keywords):
        """Call `operation` with the node as its first argument, on the broker's thread."""

        async def call():
            self.server.runtime.wake()
            return operation(self.server.runtime.node, *arguments, **keywords)

        return self._thread.submit(call()).result(TIMEOUT)

    async def _signal_stop(self):
        self._stop.set()

    async def _serve(self):
        async with serve(self._settings, self._disk) as server:
            self._started.set_result(server)
            endings = [asyncio.create_task(e.wait()) for e in (self._stop, server.runtime.failed)]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
