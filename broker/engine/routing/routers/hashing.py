"""Sharding: each message goes to one binding, chosen by a hash.

The choice depends only on names and weights, never on the order of binding, so a key keeps its
queue across restarts. Only a message's first key counts: CC and BCC send no copies to other shards.
"""

import math
from bisect import bisect_left, insort
from typing import ClassVar, Final, final

from xxhash import xxh3_64_intdigest

from leveret.broker.engine.arguments.rules import text
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.base import Router
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.strings import short_string, to_bytes
from leveret.protocol.content.tables import Table

_MAX_WEIGHT: Final = 1_000_000


def _identity(binding: Binding) -> bytes:
    destination = binding.destination
    names = short_string(destination.name) + short_string(destination.kind)
    return names + short_string(binding.key) + binding.sorted_arguments


@final
class ConsistentHashRouter(Router):
    """Rendezvous hashing: every binding draws a number for the key, and the lowest wins.

    Draws are exponential with the weight as their rate, so shares are exactly as the weights, and
    a binding that comes or goes moves only the keys that it wins.
    """

    chooses_one: ClassVar[bool] = True

    def __init__(self, arguments: Table) -> None:
        self._header = text(arguments, "hash-header")
        self._property = text(arguments, "hash-property")
        self._shards: dict[Binding, tuple[int, int]] = {}  # Each has a seed and a weight.

    def add(self, binding: Binding) -> None:
        key = binding.key
        if not (key.isascii() and key.isdigit() and 0 < int(key) <= _MAX_WEIGHT):
            raise precondition_failed(
                f"binding key '{key}' must be a weight: an integer from 1 to {_MAX_WEIGHT}"
            )
        self._shards[binding] = xxh3_64_intdigest(_identity(binding)), int(key)

    def remove(self, binding: Binding) -> None:
        del self._shards[binding]

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        if found:
            return 0
        # Hashed twice, as XXH3's seeds alone give short keys draws that are not independent.
        digest = xxh3_64_intdigest(self._subject(key, lazy)).to_bytes(8, "little")
        winner, lowest = None, math.inf
        for binding, (seed, weight) in self._shards.items():
            draw = -math.log((xxh3_64_intdigest(digest, seed) + 1) / 2.0**64) / weight
            if draw < lowest:
                winner, lowest = binding, draw
        if winner is not None:
            found.append(winner)
        return 4 * len(self._shards)

    def _subject(self, key: str, lazy: LazyProperties) -> bytes:
        value: object = key
        if self._header is not None:
            value = lazy.open().header(self._header)
        elif self._property is not None:
            value = lazy.open().get(self._property)
        return to_bytes(value if isinstance(value, str) else repr(value))


@final
class ModulusHashRouter(Router):
    """The key's hash, modulo the number of bindings. Binding keys mean nothing."""

    chooses_one: ClassVar[bool] = True

    def __init__(self) -> None:
        self._bindings: list[Binding] = []

    def add(self, binding: Binding) -> None:
        insort(self._bindings, binding, key=_identity)

    def remove(self, binding: Binding) -> None:
        first = bisect_left(self._bindings, _identity(binding), key=_identity)
        del self._bindings[self._bindings.index(binding, first)]

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        if self._bindings and not found:
            found.append(self._bindings[xxh3_64_intdigest(to_bytes(key)) % len(self._bindings)])
        return 0
