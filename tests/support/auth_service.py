"""A web service for the HTTP backend to ask, which notes every request."""

import asyncio
import threading
from typing import NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web

from leveret.broker.testing.loop_thread import LoopThread
from support.amqp_client import TIMEOUT

KINDS = ("user", "vhost", "resource", "topic")


class Asked(NamedTuple):
    kind: str
    method: str
    fields: dict


def usual(kind, fields):
    """A password is its user's name, or has tags after a colon. No name may have "secret" in it."""
    if kind == "user":
        password, _, tags = fields.get("password", fields["username"]).partition(":")
        return f"allow {tags}" if password == fields["username"] else "deny"
    names = [fields.get(name, "") for name in ("vhost", "name", "routing_key")]
    return "deny" if any("secret" in name for name in names) else "allow"


class AuthService:
    """`decide` gives a body or a response. Requests wait for as long as `holds` is true of them."""

    def __init__(self, tls=None):
        self.decide = usual
        self.holds = lambda kind, fields: False
        self.asked = []
        self.in_flight = self.most_in_flight = 0
        self._tls = tls
        self._closing = threading.Event()

    def __enter__(self):
        self._thread = LoopThread()
        self._thread.submit(self._start()).result(TIMEOUT)
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.submit(self._runner.cleanup()).result(TIMEOUT)
        self._thread.close()

    def url(self, kind):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/{kind}"

    def settings(self, backends="internal,http", **others):
        paths = {f"auth_http_{kind}_path": self.url(kind) for kind in KINDS}
        return {"auth_backends": backends, **paths, **others}

    def flags(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.settings().items()]

    def count(self, kind, **fields):
        asked = [each for each in self.asked if each.kind == kind]
        return sum(fields.items() <= each.fields.items() for each in asked)

    def release(self):
        self.holds = lambda kind, fields: False

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/{kind}", self._answer)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]

    async def _answer(self, request):
        form = (
            await request.text() if request.method == "POST" else request.rel_url.raw_query_string
        )
        kind, fields = request.match_info["kind"], dict(parse_qsl(form, keep_blank_values=True))
        self.asked.append(Asked(kind, request.method, fields))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        while self.holds(kind, fields) and not self._closing.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        self.in_flight -= 1
        answer = self.decide(kind, fields)
        return web.Response(text=answer) if isinstance(answer, str) else answer
