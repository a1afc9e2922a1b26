"""Prometheus's text format.

It is written here, and not by prometheus-client, so that a scrape of many queues goes in slices.
"""

import re
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from leveret.broker.management.pacing import paced

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LINES_PER_CHUNK = 1000


class Sample(NamedTuple):
    value: float
    labels: dict[str, str] = {}  # noqa: RUF012
    suffix: str = ""


class Metric(NamedTuple):
    name: str
    """Without `rabbitmq_`. One that ends in `_total` is a counter."""
    about: str
    samples: Iterable[Sample]
    kind: str = "gauge"


def one(name: str, about: str, value: float) -> Metric:
    return Metric(name, about, [Sample(value)])


async def exposition(metrics: AsyncIterator[Metric]) -> AsyncIterator[bytes]:
    lines = []
    async for metric in metrics:
        name = f"rabbitmq_{metric.name}"
        kind = "counter" if name.endswith("_total") else metric.kind
        lines += [f"# HELP {name} {metric.about}\n", f"# TYPE {name} {kind}\n"]
        async for value, labels, suffix in paced(metric.samples):
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
            lines.append(f"{name}{suffix}{pairs and '{' + pairs + '}'} {value}\n")
            if len(lines) >= _LINES_PER_CHUNK:
                yield _encode(lines)
                lines = []
    yield _encode(lines)


def _encode(lines: list[str]) -> bytes:
    """A name that is not UTF-8 stays distinct, or Prometheus would find duplicate series."""
    text = "".join(lines)
    return _STRAY_BYTE.sub(lambda match: rf"\\x{ord(match[0]) & 0xFF:02x}", text).encode()
