"""How many connections the node has, which with several shards is more than one hub knows."""

from typing import final


@final
class Census:
    def __init__(self, counts: memoryview | None = None, shard: int = 0) -> None:
        """`counts` is memory that the node's shards share, with a number for each."""
        self._counts = counts
        self._shard = shard

    def count(self, own: int) -> int:
        """Given this hub's, whenever that changes."""
        if self._counts is None:
            return own
        self._counts[self._shard] = own
        return sum(self._counts.tolist())
