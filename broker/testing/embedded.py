"""The broker inside another program.

It always has a thread and a loop of its own. No control waits for a client, except `wait_for`, so
a blocking call from the caller's thread or loop cannot deadlock with a client that runs there.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from os import PathLike, fspath
from typing import Any, Self, TypeVar
from urllib.parse import quote

from leveret.broker.engine.history.search import Query
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.operations.looking_back import HistoryEvent
from leveret.broker.server import listeners
from leveret.broker.server.first_user import first_password
from leveret.broker.server.listeners import Listener, client_listener, management_address
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import make_settings
from leveret.broker.server.sockets import format_address, reachable_host
from leveret.broker.testing import controls
from leveret.broker.testing.host import Host
from leveret.broker.testing.inspection import QueuedMessage
from leveret.broker.testing.loop_thread import LoopThread
from leveret.storage.sizes import NEVER

T = TypeVar("T")

# Without a handler, warnings would go to the stderr of a host that has set up no logging.
logging.getLogger("leveret").addHandler(logging.NullHandler())

_DEFAULTS = {"bind": "127.0.0.1", "port": 0, "tls_port": 0}
_DEFAULTS |= {"management": False, "management_port": 0, "management_tls_port": 0}
_OF_CLUSTERS = ("etcd", "cluster_", "node_name", "advertise", "min_in_sync")
_MAX_ADVANCE_S = 100 * 365 * 86400
_MAX_REASON_BYTES = 255


class Broker:
    """A real broker for the length of a `with` or `async with` block.

    It takes the daemon's settings by name, and by default keeps everything in memory and listens
    on a free loopback port. Its methods may be called from any thread.
    """

    def __init__(
        self,
        *,
        data_dir: str | PathLike[str] | None = None,
        definitions: str | PathLike[str] | None = None,
        **settings: object,
    ) -> None:
        _refuse_the_daemons(settings)
        paths = {"data_dir": data_dir, "definitions": definitions}
        settings |= {name: fspath(path) for name, path in paths.items() if path is not None}
        self._settings = make_settings(_DEFAULTS | settings)
        self._running: tuple[LoopThread, Host] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        started = self._launch()
        try:
            await asyncio.shield(asyncio.wrap_future(started))
        except BaseException:
            self.stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._running is not None:
                await asyncio.shield(asyncio.wrap_future(self._submit(Host.stop)))
        finally:
            self.stop()

    def start(self) -> Self:
        """Raises SettingsError or StorageError, and then leaves nothing running."""
        started = self._launch()
        try:
            started.result()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """Close every connection, sync, and let go of everything. Does nothing if stopped."""
        running, self._running = self._running, None
        if running is not None:
            thread, host = running
            try:
                thread.submit(host.stop()).result()
            finally:
                thread.close()

    @property
    def host(self) -> str:
        return reachable_host(client_listener(self._settings).addresses(self._settings))

    @property
    def port(self) -> int:
        """The AMQP port, or 0 if `plain` is off."""
        settings = self._parts()[1].settings
        return settings.port if settings.plain else 0

    @property
    def tls_port(self) -> int:
        """The TLS port, or 0 without `tls_cert`."""
        settings = self._parts()[1].settings
        return settings.tls_port if settings.tls_cert else 0

    @property
    def url(self) -> str:
        """Logs in as the default user, to the default virtual host."""
        settings = self._settings
        scheme, port = ("amqp", self.port) if settings.plain else ("amqps", self.tls_port)
        user, password, vhost = (
            quote(part, safe="")
            for part in (settings.default_user, first_password(settings), settings.default_vhost)
        )
        return f"{scheme}://{user}:{password}@{format_address((self.host, port))}/{vhost}"

    @property
    def management_url(self) -> str | None:
        """Where the HTTP API and the web UI are, given `management=True`."""
        return management_address(self._parts()[1].settings)

    @property
    def mqtt_address(self) -> tuple[str, int]:
        """The host and the port for MQTT, given `mqtt_port` or else `mqtt_tls_port`."""
        return self._address(self._first_on(listeners.MQTT))

    @property
    def web_mqtt_url(self) -> str:
        """The WebSocket for MQTT, given `web_mqtt_port` or else `web_mqtt_tls_port`."""
        return self._websocket(self._first_on(listeners.WEB_MQTT), self._settings.web_mqtt.path)

    @property
    def stomp_address(self) -> tuple[str, int]:
        """The host and the port for STOMP, given `stomp_port` or else `stomp_tls_port`."""
        return self._address(self._first_on(listeners.STOMP))

    @property
    def web_stomp_url(self) -> str:
        """The WebSocket for STOMP, given `web_stomp_port` or else `web_stomp_tls_port`."""
        return self._websocket(self._first_on(listeners.WEB_STOMP), self._settings.web_stomp.path)

    def advance(self, seconds: float) -> None:
        """Move the clock by which messages and queues age, firing in order all that falls due."""
        if not 0 <= seconds <= _MAX_ADVANCE_S:
            raise ValueError(f"the clock moves forward, by 100 years at most, not by {seconds} s")
        self._submit(Host.advance, round(seconds * 1000)).result()

    def messages(
        self, queue: str, *, limit: int | None = None, vhost: str | None = None
    ) -> list[QueuedMessage]:
        """A queue's ready messages, in delivery order, left as they are. Raises LookupError."""
        limit = None if limit is None else _counted(limit)
        return self._submit(Host.messages, self._vhost(vhost), queue, limit).result()

    def history(
        self,
        queue: str | None = None,
        *,
        message_id: str | None = None,
        correlation_id: str | None = None,
        since: int | None = None,
        until: int | None = None,
        vhost: str | None = None,
    ) -> list[HistoryEvent]:
        """What happened in queues that have x-history-age, oldest first. Times are as an event's.

        Raises LookupError if no queue that is asked about keeps a history.
        """
        end_ms = NEVER if until is None else until
        query = Query(message_id, correlation_id, None, queue, since or 0, end_ms)
        return self._submit(Host.history, self._vhost(vhost), query).result()

    def rewind(
        self,
        queue: str,
        *,
        since: int = 0,
        until: int | None = None,
        message_id: str | None = None,
        destination: str | None = None,
        vhost: str | None = None,
    ) -> int:
        """Enqueue copies of the messages that have left a queue, and return how many.

        Raises LookupError if the queue keeps no history, or there is no such destination.
        """
        end_ms = NEVER if until is None else until
        wanted = MessageFilter(message_id=message_id, since_ms=since, until_ms=end_ms)
        return self._submit(Host.rewind, self._vhost(vhost), queue, destination, wanted).result()

    def wait_for(
        self, queue: str, count: int = 1, *, timeout: float = 5, vhost: str | None = None
    ) -> list[QueuedMessage]:
        """Wait for at least `count` ready messages, and return all there are.

        A count of 0 waits until none is ready or unacknowledged. Raises TimeoutError, which says
        what was there. In a coroutine use `wait_for_async`, so that clients on its loop can run.
        """
        __tracebackhide__ = True
        try:
            return self._watch(queue, count, timeout, vhost).result()
        except TimeoutError as error:
            raise error.with_traceback(None) from None

    async def wait_for_async(
        self,
        queue: str,
        count: int = 1,
        *,
        timeout: float = 5,  # noqa: ASYNC109 - it times out with a report
        vhost: str | None = None,
    ) -> list[QueuedMessage]:
        """Like `wait_for`, while the caller's event loop carries on."""
        __tracebackhide__ = True
        try:
            return await asyncio.wrap_future(self._watch(queue, count, timeout, vhost))
        except TimeoutError as error:
            raise error.with_traceback(None) from None

    def report(self) -> str:
        """Queue depths, and the latest unroutable messages and protocol errors."""
        if self._running is None:
            return "The broker is not running."
        return self._submit(Host.report).result()

    def drop_connections(self, *, reset: bool = False) -> None:
        """Close every connection with 320 CONNECTION_FORCED, or with a TCP reset and no word."""
        if reset:
            self._apply(controls.reset_connections)
        else:
            self._apply(Runtime.close_connections, "dropped by the test")

    def block_publishers(self, reason: str = "low on memory") -> None:
        """Raise an alarm: each connection is blocked when it next publishes."""
        if not 0 < len(reason.encode()) <= _MAX_REASON_BYTES:
            raise ValueError(f"the reason must have from 1 to {_MAX_REASON_BYTES} bytes")
        self._apply(controls.block_publishers, reason)

    def unblock_publishers(self) -> None:
        self._apply(controls.block_publishers, "")

    def nack_next(self, count: int = 1) -> None:
        """Discard and nack the next `count` messages that are published in confirm mode."""
        self._apply(controls.nack_next, _counted(count))

    def withhold_confirms(self, count: int = 1) -> None:
        """Enqueue the next `count` messages that are published in confirm mode, and say nothing."""
        self._apply(controls.withhold_confirms, _counted(count))

    def release_confirms(self) -> None:
        """Send the confirms that were withheld, and withhold no more."""
        self._apply(controls.release_confirms)

    def restart(self) -> None:
        """Stop and start on the same port. What is durable stays, and so does the clock."""
        self._submit(Host.restart).result()

    def _first_on(self, twins: tuple[Listener, Listener]) -> Listener:
        for listener in twins:
            if listener.is_on(self._settings):
                return listener
        raise LookupError(f"{twins[0].title} is off: give the broker {twins[0].port_setting}=0")

    def _websocket(self, listener: listeners.Listener, path: str) -> str:
        return f"{'wss' if listener.is_tls else 'ws'}://{format_address(self._address(listener))}{path}"

    def _address(self, listener: Listener) -> tuple[str, int]:
        settings = self._parts()[1].settings
        return reachable_host(listener.addresses(settings)), settings.value(listener.port_setting)

    def _launch(self) -> Future[None]:
        if self._running is not None:
            raise RuntimeError("the broker is already running")
        thread = LoopThread()
        self._running = thread, Host(self._settings, thread.has_input)
        return self._submit(Host.start)

    def _parts(self) -> tuple[LoopThread, Host]:
        if (running := self._running) is None:
            raise RuntimeError("the broker is not running: use `with Broker() as broker:`")
        return running

    def _submit(self, step: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> Future[T]:
        thread, host = self._parts()
        return thread.submit(step(host, *arguments))

    def _apply(self, control: Callable[..., None], *arguments: object) -> None:
        self._submit(Host.apply, control, *arguments).result()

    def _watch(
        self, queue: str, count: int, timeout_s: float, vhost: str | None
    ) -> Future[list[QueuedMessage]]:
        if math.isnan(timeout_s):
            raise ValueError("the timeout must be a number of seconds")
        return self._submit(Host.wait_for, self._vhost(vhost), queue, _counted(count), timeout_s)

    def _vhost(self, name: str | None) -> str:
        return self._settings.default_vhost if name is None else name


def _refuse_the_daemons(names: Iterable[str]) -> None:
    for name in names:
        if name.startswith("log_"):
            raise SettingsError(f"{name} is the daemon's: set up the 'leveret' logger instead")
        if name.startswith(_OF_CLUSTERS):
            raise SettingsError(f"{name} is for a cluster, which only `leveret serve` can join")


def _counted(count: int) -> int:
    if not isinstance(count, int) or count < 0:
        raise ValueError(f"expected a count of 0 or more, got {count!r}")
    return count
