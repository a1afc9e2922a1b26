"""The management API, as the commands see it. Whatever goes wrong becomes one helpful line."""

import json
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

import click

from leveret.protocol.content.strings import printable, to_bytes

DEFAULT_URL = "http://localhost:15672"
DEFAULT_VHOST = "/"
_GUEST = "guest"
_TIMEOUT_S = 120

Headers = Mapping[str, str] | None
_IF_ABSENT = {"If-None-Match": "*"}
IF_PRESENT = {"If-Match": "*"}
REPORT = {"Prefer": "return=representation"}


class Refused(click.ClickException):
    """The broker has answered, and said no."""


class ConditionFailed(Refused):
    """The broker changed nothing, because things are not as the request required."""


class NotFound(Refused):
    pass


class NoAnswer(click.ClickException):
    pass


class Api:
    """It uses no proxy and follows no redirect, so the password goes only where the URL says."""

    login_advice = "check --user and LEVERET_PASSWORD, and the user's tags and permissions"
    trust_option = "--ca-file"
    absence_advice = "start one with `leveret serve`, or name another with --url or LEVERET_URL"

    def __init__(
        self,
        url: str = DEFAULT_URL,
        user: str | None = None,
        password: str | None = None,
        vhost: str | None = None,
        ca_file: Path | None = None,
        token: str | None = None,
    ) -> None:
        self._url = _parse_url(url)
        self.address = f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}"
        """Fit to be shown: it has no password in it."""
        self.user = user or unquote(self._url.username or _GUEST)
        self.password = password or unquote(self._url.password or "")
        if not self.password and self.user == _GUEST:
            self.password = _GUEST
        self.token = (token or "").strip()
        """If there is one, it is sent in place of the user and the password."""
        if not (self.token.isascii() and self.token.isprintable()):
            raise click.UsageError("the token must be one line of ASCII, as the provider gave it")
        self.chosen_vhost = vhost
        self.vhost = vhost or DEFAULT_VHOST
        self.timeout_s: float = _TIMEOUT_S
        self._ca_file = ca_file

    def get(self, *path: str, **query: object) -> Any:
        return self._request("GET", path, query=query)

    def listing(self, collection: str, **query: object) -> Any:
        """Those of the chosen virtual host, or else of all."""
        return self.get(collection, *filter(None, [self.chosen_vhost]), **query)

    def filtered(self, collection: str) -> list[Any]:
        """The same, for a collection that the broker does not list by virtual host."""
        return [each for each in self.get(collection) if self.chosen_vhost in (None, each["vhost"])]

    def put(self, *path: str, body: object, headers: Headers = None) -> Any:
        return self._request("PUT", path, body=body, headers=headers)

    def create(self, *path: str, body: object) -> bool:
        """Says whether it did. Something that is there already is left as it is."""
        try:
            self.put(*path, body=body, headers=_IF_ABSENT)
        except ConditionFailed:
            return False
        return True

    def set(self, *path: str, body: object) -> str:
        """Add or replace something, and say which: "Added" or "Replaced"."""
        if self.create(*path, body=body):
            return "Added"
        self.put(*path, body=body)
        return "Replaced"

    def post(self, *path: str, body: object, headers: Headers = None, **query: object) -> Any:
        return self._request("POST", path, query=query, body=body, headers=headers)

    def delete(self, *path: str, headers: Headers = None, **query: object) -> Any:
        return self._request("DELETE", path, query=query, headers=headers)

    @contextmanager
    def stream(
        self, *path: str, body: object = None, **query: object
    ) -> Iterator[Callable[[int], bytes]]:
        """GET, or POST a body. Gives a way to read the answer, which is short only at its end."""

        def read(size: int) -> bytes:
            try:
                return response.read(size)
            except (HTTPException, OSError) as error:
                cause = "fell silent" if isinstance(error, TimeoutError) else "hung up"
                raise NoAnswer(f"the broker at {self.address} {cause} in mid-answer") from error

        with self._answer("GET" if body is None else "POST", path, query, body, None) as response:
            yield read

    def _request(
        self,
        method: str,
        path: tuple[str, ...],
        *,
        query: dict[str, object] | None = None,
        body: object = None,
        headers: Headers = None,
    ) -> Any:
        with self._answer(method, path, query, body, headers) as response, self._talking():
            content = response.read()
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise self._not_the_api() from None

    @contextmanager
    def _answer(
        self,
        method: str,
        path: tuple[str, ...],
        query: dict[str, object] | None,
        body: object,
        more: Headers,
    ) -> Iterator[HTTPResponse]:
        """One that is a success, with its content unread."""
        if "" in path:  # The path would name the collection, and not one of its members.
            raise click.UsageError("a name must not be empty")
        segments = [quote(to_bytes(segment), safe="") for segment in path]
        target = "/".join([self._url.path.rstrip("/"), "api", *segments])
        if query:
            target += "?" + urlencode(query)
        text = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"Authorization": self._authorization(), "Content-Type": "application/json"}
        encoded = {name: to_bytes(printable(value)) for name, value in (more or {}).items()}
        with ExitStack() as stack:
            with self._talking():
                connection = stack.enter_context(closing(self._connect()))
                connection.request(method, target, text, {**headers, **encoded})
                response = connection.getresponse()
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise self._refusal(response.status, response.read())
            yield response

    def _authorization(self) -> str:
        if self.token:
            return f"Bearer {self.token}"
        return f"Basic {b64encode(to_bytes(f'{self.user}:{self.password}')).decode()}"

    def _refusal(self, status: int, content: bytes) -> click.ClickException:
        reason = _reason(status, content)
        if status == HTTPStatus.UNAUTHORIZED and self.token:
            return Refused(
                f"{self.address} refused the token ({reason}); check its expiry and scopes"
            )
        if status == HTTPStatus.UNAUTHORIZED:
            return Refused(
                f"{self.address} refused user '{self.user}' ({reason}); {self.login_advice}"
            )
        if status == HTTPStatus.PRECONDITION_FAILED:
            return ConditionFailed(reason)
        return (NotFound if status == HTTPStatus.NOT_FOUND else Refused)(reason)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise click.ClickException(
                f"cannot trust {self.address}: {error.verify_message}; "
                f"name its certificate's authority with {self.trust_option}"
            ) from None
        except (HTTPException, ssl.SSLError, ConnectionResetError):
            raise self._not_the_api() from None
        except OSError as error:
            raise self._no_answer(error) from error

    def _connect(self) -> HTTPConnection:
        host = self._url.netloc.rpartition("@")[2]
        if self._url.scheme == "http":
            return HTTPConnection(host, timeout=self.timeout_s)
        try:
            context = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise click.ClickException(f"cannot use {self._ca_file}: {error.strerror}") from None
        return HTTPSConnection(host, timeout=self.timeout_s, context=context)

    def _no_answer(self, error: OSError) -> click.ClickException:
        return NoAnswer(
            f"no broker answers at {self.address} ({error.strerror or error}); "
            + self.absence_advice
        )

    def _not_the_api(self) -> click.ClickException:
        return click.ClickException(
            f"{self.address} did not answer as a management API does; "
            "check the port (15672 by default) and whether it takes http or https"
        )


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            HTTPConnection(parts.hostname.encode("idna").decode(), 1)  # It checks the name.
            return parts._replace(path=quote(parts.path, safe="/%"))
    except (ValueError, HTTPException):
        pass
    # It is not quoted, as it may hold a password.
    raise click.UsageError(f"the broker's URL must be its management port's, like {DEFAULT_URL}")


def _reason(status: int, content: bytes) -> str:
    try:
        refusal = json.loads(content)
        return str(refusal["detail" if "detail" in refusal else "reason"])
    except (ValueError, LookupError, TypeError):
        return f"HTTP status {status}, and not from a management API"
