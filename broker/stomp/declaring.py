"""The queues that frames declare, with their headers for flags and arguments."""

import hashlib
import re
from base64 import urlsafe_b64encode
from typing import Final, final

from leveret.broker.engine.arguments.rules import QUEUE_RULES, Rule
from leveret.broker.engine.operations.session import Pending, Session
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.strings import short_string, to_bytes, to_text
from leveret.protocol.content.tables import Table
from leveret.protocol.stomp.destinations import EXCHANGE, Destination
from leveret.protocol.stomp.frames import Frame, invalid, quoted

_DESCRIBING: Final = frozenset(
    (b"durable", b"exclusive", b"auto-delete", *(name.encode() for name in QUEUE_RULES))
)
_NUMBER: Final = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")
_MOST_REMEMBERED: Final = 100


@final
class NamedQueues:
    """Those under /queue. As in RabbitMQ, only a connection's first description of each counts."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._declared: set[str] = set()

    def needs_declaring(self, name: str, frame: Frame) -> bool:
        if name not in self._session.vhost.queues:
            return True
        return name not in self._declared and not _DESCRIBING.isdisjoint(frame.headers)

    def declare(self, name: str, frame: Frame) -> Pending[Queue]:
        durable = frame.flag(b"durable", default=True)
        declared = self._session.declare_queue(
            _checked(name),
            read_arguments(frame, QUEUE_RULES),
            durable=durable,
            exclusive=frame.flag(b"exclusive", default=not durable),
            auto_delete=frame.flag(b"auto-delete", default=not durable),
        )
        if len(self._declared) == _MOST_REMEMBERED:
            self._declared.pop()
        self._declared.add(name)
        return declared


def is_durable(frame: Frame) -> bool:
    """Of a subscription."""
    return frame.flag(b"durable", default=False) or frame.flag(b"persistent", default=False)


def read_arguments(frame: Frame, rules: dict[str, Rule]) -> Table:
    """Headers are text, so each is read as whatever its rule allows."""
    given = {to_text(name): to_text(value).strip() for name, value in frame.headers.items()}
    return {name: _typed(text, rules[name]) for name, text in given.items() if name in rules}


def declare_for_subscription(
    session: Session, name: str, destination: Destination, frame: Frame
) -> Pending[Queue]:
    """One that no other connection can find is exclusive, so that it never outlasts this one."""
    durable = is_durable(frame)
    is_private = destination.kind == EXCHANGE or not (durable or b"x-queue-name" in frame.headers)
    return session.declare_queue(
        name,
        read_arguments(frame, QUEUE_RULES),
        durable=durable,
        exclusive=frame.flag(b"exclusive", default=is_private and not durable),
        auto_delete=frame.flag(b"auto-delete", default=True),
    )


def subscription_name(destination: Destination, frame: Frame, session_id: bytes) -> str:
    if name := frame.headers.get(b"x-queue-name"):
        return _checked(to_text(name))
    if is_durable(frame):
        return _hashed_name(to_bytes(destination.key), frame.require(b"id"))
    # The same each time, as a backend may be being asked about it.
    return _hashed_name(session_id, frame.headers.get(b"id", b"") + b"\n" + destination.text)


def _checked(name: str) -> str:
    """A declare would drop its line breaks, and messages would then miss the queue."""
    short_string(name)
    if "\n" in name or "\r" in name:
        raise invalid(f"the queue's name {quoted(to_bytes(name))} has a line break")
    return name


def _hashed_name(first: bytes, second: bytes) -> str:
    """RabbitMQ's name, from the pair as an Erlang term, so that a migrated queue is found again."""
    strings = [b"k" + len(s).to_bytes(2, "big") + s if s else b"j" for s in (first, second)]
    digest = hashlib.md5(b"\x83h\x02" + b"".join(strings), usedforsecurity=False).digest()
    return "stomp-subscription-" + urlsafe_b64encode(digest).decode().rstrip("=")


def _typed(text: str, rule: Rule) -> object:
    value: object = text
    if _NUMBER.fullmatch(text):
        value = float(text) if "." in text else int(text)
    elif text in ("true", "false"):
        value = text == "true"
    return value if rule.allows(value) else text
