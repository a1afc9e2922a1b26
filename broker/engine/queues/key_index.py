"""A hash table for very many small records, which takes little more memory than their bytes.

A bucket is its records joined into one string. By linear hashing the table grows and shrinks a
bucket at a time, so no insertion waits for a rehash.
"""

from typing import Final, final

KEY_BYTES: Final = 12
_BUCKET_RECORDS: Final = 16
_BUCKET_OBJECT_BYTES: Final = 64
_WITH_WASTE: Final = 130
"""In per cent. Buckets that grow leave gaps in the allocator's pools."""


@final
class KeyIndex:
    def __init__(self, value_bytes: int) -> None:
        self.count = 0
        self._record_bytes = KEY_BYTES + value_bytes
        self._buckets = [b""]
        self._mask = 0  # The fewest low bits that tell all buckets apart.

    def memory_bytes(self) -> int:
        return (
            self.count * self._record_bytes * _WITH_WASTE // 100
            + (len(self._buckets) - 1) * _BUCKET_OBJECT_BYTES
        )

    def get(self, key: bytes) -> bytes | None:
        bucket = self._buckets[self._index(key)]
        start = self._find(bucket, key)
        return None if start < 0 else bucket[start + KEY_BYTES : start + self._record_bytes]

    def put(self, key: bytes, value: bytes) -> None:
        self.remove(key)
        self._buckets[self._index(key)] += key + value
        self.count += 1
        if self.count > _BUCKET_RECORDS * len(self._buckets):
            self._split()

    def remove(self, key: bytes) -> None:
        index = self._index(key)
        bucket = self._buckets[index]
        start = self._find(bucket, key)
        if start >= 0:
            self._buckets[index] = bucket[:start] + bucket[start + self._record_bytes :]
            self.count -= 1
            if 2 * self.count <= _BUCKET_RECORDS * (len(self._buckets) - 1) and self._mask:
                self._merge()

    def _index(self, key: bytes) -> int:
        # Python's hash is keyed, so a publisher cannot aim its keys at one bucket.
        index = hash(key) & self._mask
        return index if index < len(self._buckets) else index & self._mask >> 1

    def _find(self, bucket: bytes, key: bytes) -> int:
        start = bucket.find(key)
        while start > 0 and start % self._record_bytes:
            start = bucket.find(key, start + 1)
        return start

    def _split(self) -> None:
        if len(self._buckets) > self._mask:
            self._mask = 2 * self._mask + 1
        old = len(self._buckets) & self._mask >> 1
        records, self._buckets[old] = self._buckets[old], b""
        self._buckets.append(b"")
        for start in range(0, len(records), self._record_bytes):
            record = records[start : start + self._record_bytes]
            self._buckets[self._index(record[:KEY_BYTES])] += record

    def _merge(self) -> None:
        records = self._buckets.pop()
        self._buckets[len(self._buckets) & self._mask >> 1] += records
        if len(self._buckets) - 1 == self._mask >> 1:
            self._mask >>= 1
