"""Conditional requests: `If-None-Match: *` only creates, and `If-Match` changes only what was read.

An ETag stands for a thing's definition, and not for the figures that are shown with it. So it stays
the same under traffic, and across a restart or a failover.
"""

import hashlib
from typing import NamedTuple

from aiohttp import ETag, web

from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import encode, precondition_failed, reply

_ANY = "*"


class Current(NamedTuple):
    """What a request's path names, as it is now."""

    subject: str
    """Such as "user 'ann'"."""
    definition: object
    """None if there is no such thing."""

    @property
    def is_absent(self) -> bool:
        return self.definition is None

    @property
    def etag(self) -> str:
        return hashlib.blake2b(encode(self.definition), digest_size=12).hexdigest()

    def show(self, described: object) -> web.Response:
        response = reply(described)
        response.etag = self.etag
        return response

    def check(self, call: Call) -> None:
        """Refuse a change whose conditions do not hold. Make it with no `await` in between."""
        required, forbidden = call.request.if_match, call.request.if_none_match
        if required is not None and self.is_absent:
            raise precondition_failed(f"{self.subject} does not exist")
        if required is not None and not any(self._is(tag) and not tag.is_weak for tag in required):
            raise precondition_failed(f"{self.subject} was changed since you read it")
        if forbidden is not None and any(map(self._is, forbidden)):
            raise precondition_failed(f"{self.subject} exists already")

    def _is(self, tag: ETag) -> bool:
        return not self.is_absent and tag.value in (_ANY, self.etag)
