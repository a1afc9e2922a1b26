"""The little of etcd's v3 API that a cluster needs, through its JSON gateway."""

import asyncio
from base64 import b64decode, b64encode
from typing import Any, NamedTuple

import aiohttp
import msgspec

from leveret.broker.server.certificates import Certificates
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import cancel, spawn
from leveret.broker.server.tls import TlsFiles, client_context

_TIMEOUT = aiohttp.ClientTimeout(total=1)
_LOGIN_TIMEOUT = aiohttp.ClientTimeout(total=5)  # etcd checks a password slowly, on purpose.
_ASK_NEXT_S = 0.25
_MAX_REASON_CHARS = 200


class EtcdError(Exception):
    """etcd did not answer, or refused. A write may have taken effect all the same."""


class _TokenRefused(EtcdError):
    """The server is well, and did nothing."""


class KeyValue(NamedTuple):
    value: bytes
    revision: int


class Put(NamedTuple):
    key: str
    value: bytes
    lease: int = 0


def _encode(data: str | bytes) -> str:
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


class Etcd:
    """A call goes to the server that answered last. If that fails or is slow, the next is asked as
    well, so a server that hangs costs far less than a lease. Only a swap is never sent twice.
    """

    def __init__(self, settings: Settings, certificates: Certificates) -> None:
        self._urls = settings.etcd_urls()
        self._login = {"name": settings.etcd_user, "password": settings.etcd_password}
        self._token = ""
        self._logging_in = asyncio.Lock()
        tls = certificates.context(TlsFiles.of(settings, "etcd_"), client_context)
        connector = aiohttp.TCPConnector(ssl=tls)
        self._session = aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT)

    async def close(self) -> None:
        await self._session.close()

    async def read(self, *keys: str) -> list[KeyValue | None]:
        """Several keys, as of one moment that is no earlier than the call."""
        ranges = [{"request_range": {"key": _encode(key)}} for key in keys]
        reply = await self._call("kv/txn", {"success": ranges})
        found = [each["response_range"].get("kvs") for each in reply["responses"]]
        return [
            KeyValue(b64decode(kvs[0]["value"]), int(kvs[0]["mod_revision"])) if kvs else None
            for kvs in found
        ]

    async def read_folder(self, folder: str) -> dict[str, KeyValue]:
        """All keys that start with `folder` and a slash, by what follows that."""
        keys = {"key": _encode(f"{folder}/"), "range_end": _encode(f"{folder}0")}
        reply = await self._call("kv/range", keys)
        return {
            b64decode(each["key"]).decode(errors="replace").removeprefix(f"{folder}/"): KeyValue(
                b64decode(each.get("value", "")), int(each["mod_revision"])
            )
            for each in reply.get("kvs", [])
        }

    async def swap(self, expected: dict[str, int], *puts: Put) -> int | None:
        """Write if keys have these revisions, 0 meaning absent. Returns the new one, or None."""
        compare = [
            {"key": _encode(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in expected.items()
        ]
        success = [
            {"request_put": {"key": _encode(key), "value": _encode(value), "lease": str(lease)}}
            for key, value, lease in puts
        ]
        reply = await self._call(
            "kv/txn", {"compare": compare, "success": success}, may_repeat=False
        )
        return int(reply["header"]["revision"]) if reply.get("succeeded") else None

    async def grant(self, ttl_s: int) -> int:
        return int((await self._call("lease/grant", {"TTL": ttl_s}))["ID"])

    async def renew(self, lease: int) -> bool:
        """Says whether the lease still exists."""
        reply = await self._call("lease/keepalive", {"ID": str(lease)})
        return int(reply["result"].get("TTL", 0)) > 0

    async def revoke(self, lease: int) -> None:
        await self._call("lease/revoke", {"ID": str(lease)})

    async def _call(self, path: str, request: dict[str, Any], *, may_repeat: bool = True) -> Any:
        token = self._token
        if self._login["name"] and not token:
            token = await self._replace_token(token)
        try:
            return await self._ask(path, request, token, _TIMEOUT, may_repeat=may_repeat)
        except _TokenRefused:  # Tokens expire, and are forgotten when etcd restarts.
            token = await self._replace_token(token)
            return await self._ask(path, request, token, _TIMEOUT, may_repeat=may_repeat)

    async def _replace_token(self, old: str) -> str:
        async with self._logging_in:
            if self._token == old:
                reply = await self._ask("auth/authenticate", self._login, "", _LOGIN_TIMEOUT)
                self._token = reply["token"]
        return self._token

    async def _ask(
        self,
        path: str,
        request: dict[str, Any],
        token: str,
        limit: aiohttp.ClientTimeout,
        *,
        may_repeat: bool = True,
    ) -> Any:
        """The first answer from any server, or else the error of the first that was asked."""
        first = self._urls[0]
        unasked = self._urls.copy() if may_repeat else [first]
        posts: dict[asyncio.Task[Any], str] = {}
        pending: set[asyncio.Task[Any]] = set()
        try:
            while unasked or pending:
                if unasked:
                    url = unasked.pop(0)
                    post = spawn(None, self._post(url, path, request, token, limit))
                    posts[post] = url
                    pending.add(post)
                done, pending = await asyncio.wait(
                    pending, timeout=_ASK_NEXT_S, return_when=asyncio.FIRST_COMPLETED
                )
                for post in done:
                    if isinstance(post.exception(), _TokenRefused | None):
                        self._urls.remove(posts[post])
                        self._urls.insert(0, posts[post])
                        return post.result()
            self._urls.remove(first)
            self._urls.append(first)
            return next(iter(posts)).result()
        finally:
            await cancel(*posts)

    async def _post(
        self, url: str, path: str, request: dict[str, Any], token: str, limit: aiohttp.ClientTimeout
    ) -> Any:
        headers = {"Authorization": token} if token else {}
        try:
            async with self._session.post(
                f"{url}/v3/{path}",
                json=request,
                headers=headers,
                timeout=limit,
                allow_redirects=False,
            ) as response:
                text = await response.text("utf-8", "replace")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise EtcdError(f"{url}: {str(error) or 'no answer in time'}") from None
        try:
            reply = msgspec.json.decode(text, type=dict[str, Any])
        except msgspec.DecodeError:  # The gateway's own refusals, as of a certificate, are text.
            reply = {"error": text.strip()[:_MAX_REASON_CHARS]}
        if response.ok and "error" not in reply:
            return reply
        reason = str(reply.get("message") or reply.get("error") or response.reason)
        raise (_TokenRefused if token and "auth" in reason else EtcdError)(f"{url}: {reason}")
