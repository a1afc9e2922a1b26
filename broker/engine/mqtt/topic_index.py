"""Numbers by topic, for very many topics, in little more memory than their bytes.

The topics are divided into blocks by their order, so those with a common prefix are found together.
A block joins its topics into one string, each between two NULs, which no topic can hold.
"""

from array import array
from bisect import bisect_right
from typing import Final, final

from leveret.protocol.content.topics import matches

MISSING: Final = -1

_BLOCK_TOPICS: Final = 128
_BLOCK_BYTES: Final = 400
_TOPIC_BYTES: Final = 10
_WITH_WASTE: Final = 120
"""In per cent. Blocks that grow leave gaps in the heap."""


@final
class _Block:
    def __init__(self, entries: list[tuple[bytes, int]]) -> None:
        self.topics = b"".join([b"\0", *[topic + b"\0" for topic, _ in entries]])
        self.numbers: array[int] = array("q", [number for _, number in entries])

    def find(self, topic: bytes) -> int:
        start = self.topics.find(b"\0" + topic + b"\0")
        return MISSING if start < 0 else self.topics.count(b"\0", 0, start)

    def entries(self) -> list[tuple[bytes, int]]:
        return list(zip(self.topics[1:].split(b"\0"), self.numbers, strict=False))


@final
class TopicIndex:
    def __init__(self) -> None:
        self.count = 0
        self._topic_bytes = 0
        self._starts = [b""]  # No topic in a block is before its start.
        self._blocks = [_Block([])]

    def memory_bytes(self) -> int:
        own_bytes = (self._topic_bytes + self.count * _TOPIC_BYTES) * _WITH_WASTE // 100
        return own_bytes + (len(self._blocks) - 1) * _BLOCK_BYTES

    def get(self, topic: bytes) -> int:
        block = self._blocks[self._position(topic)]
        index = block.find(topic)
        return MISSING if index == MISSING else block.numbers[index]

    def put(self, topic: bytes, number: int) -> int:
        """Returns the number that it had."""
        position = self._position(topic)
        block = self._blocks[position]
        index = block.find(topic)
        if index != MISSING:
            old, block.numbers[index] = block.numbers[index], number
            return old
        block.topics += topic + b"\0"
        block.numbers.append(number)
        self.count += 1
        self._topic_bytes += len(topic)
        if len(block.numbers) > _BLOCK_TOPICS:
            entries, half = sorted(block.entries()), _BLOCK_TOPICS // 2
            self._blocks[position : position + 1] = [_Block(entries[:half]), _Block(entries[half:])]
            self._starts.insert(position + 1, entries[half][0])
        return MISSING

    def pop(self, topic: bytes) -> int:
        position = self._position(topic)
        block = self._blocks[position]
        index = block.find(topic)
        if index == MISSING:
            return MISSING
        block.topics = block.topics.replace(b"\0" + topic + b"\0", b"\0")
        self.count -= 1
        self._topic_bytes -= len(topic)
        if position and len(block.numbers) == 1:
            del self._blocks[position], self._starts[position]
        return block.numbers.pop(index)

    def step(self, search: "Search") -> list[int]:
        """Take a search through one more block, and return the numbers of what it matches there."""
        position = self._position(search.start)
        following = self._starts[position + 1 : position + 2]
        if following and search.has_wildcards and following[0].startswith(search.prefix):
            search.start = following[0]
        else:
            search.is_done = True
        if not search.has_wildcards:
            number = self.get(search.prefix)
            return [] if number == MISSING else [number]
        block = self._blocks[position]
        if block.topics.find(search.clue) < 0:
            return []
        entries = block.entries()
        search.compared += len(entries)
        return [number for topic, number in entries if matches(search.levels, topic)]

    def _position(self, topic: bytes) -> int:
        return bisect_right(self._starts, topic) - 1


@final
class Search:
    """For the topics that a filter matches. The index may change between its steps."""

    def __init__(self, topic_filter: bytes) -> None:
        literals = topic_filter.removesuffix(b"#").split(b"+")
        if topic_filter.endswith(b"/#"):  # That also matches the level above.
            literals[-1] = literals[-1].removesuffix(b"/")
        self.levels = topic_filter.split(b"/")
        self.has_wildcards = literals[0] != topic_filter
        self.prefix = literals[0]
        self.clue = max(literals, key=len)
        """Every match has this in it."""
        self.start = self.prefix
        self.is_done = False
        self.compared = 0
