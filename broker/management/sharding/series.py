"""One page of metrics from those of several shards."""

from collections.abc import AsyncIterator

from leveret.broker.management.pacing import paced

_SHARED = (
    *(b"rabbitmq_alarms_", b"rabbitmq_build_", b"rabbitmq_certificate_", b"rabbitmq_disk_"),
    *(b"rabbitmq_erlang_uptime_", b"rabbitmq_identity_", b"rabbitmq_process_max_tcp_"),
    b"rabbitmq_unreachable_",
)
"""The families in which each shard tells of the same thing. All others add up."""
_OF_EACH_SHARD = b"rabbitmq_cluster_node_"
_LINES_PER_CHUNK = 1000


async def merge_series(pages: dict[int, bytes]) -> AsyncIterator[bytes]:
    """`pages` is by shard, and is emptied."""
    families: dict[bytes, tuple[dict[bytes, None], dict[bytes, float]]] = {}
    for shard in list(pages):
        name = b""
        async for line in paced(pages.pop(shard).splitlines()):
            if line.startswith(b"#"):
                name = line.split(b" ", 3)[2]
                families.setdefault(name, ({}, {}))[0][line] = None
                continue
            series, _, text = line.rpartition(b" ")
            if name.startswith(_OF_EACH_SHARD):
                series = b'%b,shard="%d"}' % (series.removesuffix(b"}"), shard)
            values, value = families[name][1], int(text) if text.isdigit() else float(text)
            combine = max if name.startswith(_SHARED) else sum
            values[series] = combine([values[series], value]) if series in values else value
    for comments, values in families.values():
        lines = list(comments)
        async for series, value in paced(values.items()):
            lines.append(b"%b %a" % (series, value))
            if len(lines) >= _LINES_PER_CHUNK:
                yield b"\n".join([*lines, b""])
                lines = []
        yield b"\n".join([*lines, b""])
