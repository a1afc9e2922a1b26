"""What a client may expect of the broker, going only by the frames that it sent and received.

Messages are numbered as they are published. Each queue that one is routed to has a *copy* of it.
A queue that drops messages dead-letters them to `GRAVE`, and a move takes them to its `siding`. So
a copy is in its queue or in one of those, and the model need not know when it left.

The rule is that every confirmed copy is accounted for: it is delivered, or still held, or is one of
those that a purge or a deletion said it took.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from simulation.stream_model import StreamModel

GRAVE = "grave"
DELAYED, DUE = "later", "due"
"""An exchange that holds copies for a while, and the one queue that they are bound for."""
LEASE_MS = 200_000
"""Longer than a life of the broker, and shorter than it may be down for."""
UNSURE = "unsure"
DEAD_LETTERS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": GRAVE}


def siding(queue):
    return f"{queue}.moved"


def is_siding(place):
    return place.endswith(".moved")


def is_aside(place):
    """Whether the copies there have left their own queue."""
    return place == GRAVE or is_siding(place)


class Kind(NamedTuple):
    """How a queue is declared."""

    arguments: dict
    durable: bool = True
    dead_letters_by_policy: bool = False

    @property
    def is_quorum(self):
        return self.arguments.get("x-queue-type") == "quorum"

    @property
    def max_priority(self):
        return 31 if self.is_quorum else self.arguments.get("x-max-priority", 0)

    @property
    def retry_ms(self):
        return self.arguments.get("x-retry-delay", 0)

    @property
    def dead_letters(self):
        return self.dead_letters_by_policy or "x-dead-letter-exchange" in self.arguments


@dataclass(eq=False)
class Copy:
    queue: str
    kind: Kind
    number: int
    body: bytes
    persistent: bool
    priority: int
    places: set
    """The queues that a restart may find it in."""
    confirmed: bool = False
    released: bool = False
    """The client has done something that may remove it."""
    consumed: bool = False
    has_left: bool = False
    """It is aside, or bound for the grave, whatever becomes of its queue."""
    is_in_move: bool = False
    has_expiration: bool = False
    header_key: str = ""
    orphaned: bool = False
    out: bool = False
    seen_in: set = field(default_factory=set)
    """The queues that must mark it as redelivered."""
    failures: int = 0
    safe_failures: int = 0
    not_before_ms: int = 0
    """The end of its delay, or of its wait for a retry."""

    @property
    def is_logged(self):
        return self.kind.durable and (self.persistent or self.kind.is_quorum)

    @property
    def is_kept(self):
        """Whether it outlasts a crash once it is synced."""
        return self.is_logged and self.is_owed

    @property
    def is_owed(self):
        return not self.released and not self.may_just_expire

    @property
    def may_just_expire(self):
        """A move leaves a message its own expiration, and a siding has no dead-letter exchange."""
        return self.has_expiration and self.is_in_move

    @property
    def may_leave(self):
        return self.kind.dead_letters or self.is_in_move

    def __repr__(self):
        return f"message {self.number} of {self.queue}"


class Found(NamedTuple):
    """A message that the broker holds."""

    place: str
    queue: str
    body: bytes
    failures: int


class Clearing(NamedTuple):
    """A purge or a deletion, which took some of these copies and said how many."""

    copies: list
    count: int

    def check(self, is_missing):
        kept = [copy for copy in self.copies if not (copy.consumed or copy.may_just_expire)]
        missing = [copy for copy in kept if is_missing(copy)]
        assert len(missing) <= self.count, f"{self.count} were to go, but all these did: {missing}"


class Atomic(NamedTuple):
    """Changes that a crash must keep all of, or none."""

    added: list
    removed: list = ()


def number_of(body):
    return int(body.partition(b":")[0])


class Model:
    def __init__(self):
        self.queues = {}
        self.definitions = set()
        """("queue", name), ("exchange", name) and ("binding", exchange, queue)."""
        self.proposed = set()
        """What `definitions` will be once the request in flight is answered."""
        self.copies = {}
        self.atomics = []
        self.clearings = []
        self.windows = {}
        """By queue and de-duplication key, the copy that has used the key up, or UNSURE."""
        self.stream = StreamModel()
        self._published = 0
        self._newest = {}

    def route(self, exchange, key):
        if not exchange:
            return [key]
        return sorted(each[2] for each in self.definitions if each[:2] == ("binding", exchange))

    def publish(self, queues, filler, *, persistent, priority):
        """Returns the body to send, and its copies."""
        self._published += 1
        body = b"%d:%s" % (self._published, filler)
        copies = []
        for name in queues:
            kind = self.queues[name]
            level = min(priority, kind.max_priority)
            copy = Copy(name, kind, self._published, body, persistent, level, set())
            if copy.is_logged:
                copy.places = {name, GRAVE} if kind.dead_letters else {name}
            self.copies[name, copy.number] = copy
            copies.append(copy)
        return body, copies

    def copies_of(self, queue):
        """Its copies, less the dead letters of any earlier queue of that name."""
        return [copy for copy in self.copies.values() if copy.queue == queue and not copy.orphaned]

    def owed(self):
        """The copies that a broker which has not crashed must still deliver."""
        return [copy for copy in self.copies.values() if copy.is_owed]

    def check_drained(self):
        assert self.owed() == [], f"never delivered: {self.owed()}"
        for clearing in self.clearings:
            clearing.check(lambda copy: True)

    def deliver(self, found, now_ms, *, redelivered):
        copy = self._identify(found)
        assert not copy.out, f"{copy} is delivered twice at once"
        assert not copy.consumed, f"{copy} is delivered after it was removed"
        assert redelivered == (found.place in copy.seen_in), f"{copy} has redelivered wrong"
        if found.place == GRAVE:
            assert copy.kind.dead_letters, f"{copy} is dead-lettered by a queue that does not"
        elif is_siding(found.place):
            assert copy.is_in_move, f"{copy} is moved by nobody"
        else:
            assert found.failures == copy.failures, f"{copy} has the wrong delivery count"
            assert now_ms >= copy.not_before_ms, f"{copy} is early"
            if not redelivered and copy.queue != DUE:
                lane = copy.queue, copy.priority
                assert self._newest.get(lane, 0) < copy.number, f"{copy} is out of order"
                self._newest[lane] = copy.number
        copy.out = True
        copy.seen_in.add(found.place)
        return copy

    def recover(self, definitions, messages, stream):
        """Check what a restart found, and go on from it."""
        allowed = [self._lasting(self.definitions), self._lasting(self.proposed)]
        assert definitions in allowed, f"definitions are {definitions}, not one of {allowed}"
        survivors = {self._identify(found): found for found in messages}
        assert len(survivors) == len(messages), f"duplicates: {Counter(messages).most_common(1)}"
        for copy in self.copies.values():
            if copy.confirmed and copy.is_kept:
                assert copy in survivors, f"{copy} was confirmed, and is missing"
        for atomic in self.atomics:
            done = {copy in survivors for copy in atomic.added if copy.is_kept}
            done |= {copy not in survivors for copy in atomic.removed}
            assert len(done) < 2, f"only part of {atomic} happened"
        for clearing in self.clearings:
            clearing.check(lambda copy: copy.is_logged and copy.confirmed and copy not in survivors)
        lanes = defaultdict(list)
        for copy, found in survivors.items():
            assert found.place in copy.places, f"{copy} has come back in {found.place}"
            if not is_aside(found.place):
                assert copy.safe_failures <= found.failures <= copy.failures, f"{copy}: bad count"
            if not is_aside(found.place) and found.place not in (DELAYED, DUE):
                lanes[copy.queue, copy.priority].append(copy.number)
        assert all(lane == sorted(lane) for lane in lanes.values()), f"out of order: {lanes}"
        self.stream.recover(*stream)
        self._review_windows(survivors)
        self._restart(definitions, survivors)

    def _review_windows(self, survivors):
        """A key survives if its message was stored, and is free again if that was not."""
        for window in self.windows.values():
            for key, copy in list(window.items()):
                if copy is UNSURE or copy.confirmed or copy in survivors:
                    continue
                if copy.released:
                    window[key] = UNSURE
                else:
                    del window[key]

    def _restart(self, definitions, survivors):
        self.definitions = self.proposed = definitions
        self.atomics, self.clearings = [], []
        self.queues = {n: kind for n, kind in self.queues.items() if ("queue", n) in definitions}
        self.copies = {(copy.queue, copy.number): copy for copy in survivors}
        for copy, found in survivors.items():
            copy.confirmed = True
            copy.released = copy.consumed = copy.out = False
            copy.seen_in = {found.place}
            if found.failures < copy.failures:
                copy.not_before_ms = 0  # A wait is logged with its failure, and lost with it.
            copy.failures = copy.safe_failures = found.failures
            copy.has_left = copy.is_in_move = is_aside(found.place)
            copy.orphaned |= copy.queue not in self.queues
            copy.has_expiration &= found.place != GRAVE
            if copy.has_left:
                copy.places = {found.place}

    def _lasting(self, definitions):
        transient = {name for name, kind in self.queues.items() if not kind.durable}
        return {each for each in definitions if each[-1] not in transient}

    def _identify(self, found):
        copy = self.copies.get((found.queue, number_of(found.body)))
        assert copy is not None, f"{found} was never published there, or was gone"
        assert found.body == copy.body, f"{copy} is altered"
        return copy
