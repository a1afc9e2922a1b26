"""A lane: messages in the order they came, numbered from zero. A queue has one for each priority.

A message keeps its slot from `append` to `settle`, so one that is taken and returned is back in
its original place. Persistent and transient messages share a lane; only the former are logged.
"""

from typing import Final, final

from mypy_extensions import i64

from leveret.storage.formats.journal import Journal
from leveret.storage.formats.message import COPY_LIMIT_BYTES, NO_TTL, Message
from leveret.storage.formats.states import DURABLE, OUT, READY, RECOVERED, SEEN, SETTLED
from leveret.storage.lanes.draft import Draft
from leveret.storage.lanes.page import Page
from leveret.storage.lanes.pager import READ_AHEAD_PAGES, Pager
from leveret.storage.sizes import Sizes

_KEPT_WHILE_OUT: Final = DURABLE | SEEN


@final
class Lane:
    def __init__(self, id: int, journal: Journal, pager: Pager, sizes: Sizes) -> None:  # noqa: A002
        self.id = id
        self.durable = True
        self.in_demand = False
        """Set by the owner while it is likely to read from the front soon."""
        self.pages: list[Page] = []
        self.next_seq = 0
        self.logged_seq = 0
        """`next_seq` as the log alone would have it, which is all that another node can know."""
        self.ready: i64 = 0
        self.ready_bytes: i64 = 0
        self.failures: dict[int, int] = {}
        """Failed deliveries by sequence number, for the owners that count them."""
        self.releases: dict[int, int] | None = None
        """How many of those were releases, which AMQP 1.0 does not call failures. Not stored."""
        self.deferred: dict[int, int] = {}
        """When some of the failed messages are due again, by sequence number."""
        self.known_front = -1, 0, 0
        """For the owner: a message's number, time and TTL, should its page leave memory."""
        self._journal = journal
        self._pager = pager
        self._page_slots: i64 = sizes.page_slots
        self._page_bytes: i64 = sizes.page_bytes
        self._head: i64 = 0  # No page before this index has a ready slot.
        self._tail: Page | None = None  # The page that takes new messages.
        self._tail_bytes: i64 = 0
        self._draft: Draft | None = None  # For `archive`, in place of a tail.
        self._counted_failures = 0

    def append(self, message: Message, *, durable: bool) -> None:
        if durable:
            self._journal.append(self.id, self.next_seq, message)
            self.logged_seq = self.next_seq + 1
        self._put(message, DURABLE | READY if durable else READY, None)

    def archive(self, message: Message, *, durable: bool, encode: bool) -> None:
        """Append to a lane whose messages are seldom read, and never taken out.

        `encode` says whether a page that begins here should copy its messages, and not share them.
        """
        if durable:
            self._journal.append(self.id, self.next_seq, message)
            self.logged_seq = self.next_seq + 1
        draft = self._draft_for(message, encode=encode)
        self._put(message, DURABLE | READY if durable else READY, draft)

    def append_again(self, message: Message, failures: int, *, durable: bool) -> None:
        """Append a message that has been delivered before."""
        self.append(message, durable=durable)
        page = self.pages[-1]
        page.states[-1] |= SEEN
        self.set_failures(page, page.slots() - 1, failures)

    def append_as(self, seq: int, message: Message, state: int) -> None:
        """Append a message that has this number and state in another store."""
        self.skip_to(seq)
        self.append(message, durable=state & DURABLE != 0)
        if state & (SEEN | OUT):
            self.pages[-1].states[-1] |= SEEN
        self.retire_filled()

    def skip_to(self, seq: int) -> None:
        """Leave unused the numbers from `next_seq` up to this one."""
        tail = self._tail
        if tail is not None and seq < tail.first_seq + self._page_slots:
            for _ in range(self.next_seq, seq):
                tail.messages.append(None)
                tail.states.append(SETTLED)
        else:
            self._tail = None
        self.next_seq = seq

    def front(self) -> Page:
        """The page of the first ready message, which must exist.

        Unless the page is evicted, its cursor is at that message.
        """
        page = self.pages[self._head]
        while page.ready == 0:
            self._head += 1
            page = self.pages[self._head]
        if page.messages:
            while not page.states[page.cursor] & READY:
                page.cursor += 1
        return page

    def take(self, page: Page, slot: i64, size: i64) -> None:
        """Mark a ready message, whose body has this size, as out."""
        page.states[slot] = page.states[slot] & _KEPT_WHILE_OUT | OUT
        page.ready -= 1
        page.ready_bytes -= size
        page.out_bytes += size
        self.ready -= 1
        self.ready_bytes -= size

    def restore(self, page: Page, slot: int, size: int) -> None:
        """Make a message that was out ready again."""
        page.states[slot] = page.states[slot] & DURABLE | READY | SEEN
        page.cursor = min(page.cursor, slot)
        page.ready += 1
        page.ready_bytes += size
        page.out_bytes -= size
        self.ready += 1
        self.ready_bytes += size
        if page.ready == 1:
            self._head = min(self._head, self.find(page.first_seq))

    def settle(self, page: Page, slot: i64, size: i64) -> None:
        """Be done with a message that was out."""
        if page.states[slot] & DURABLE:
            self._journal.settle(self.id, page.first_seq + slot, 1)
        page.out_bytes -= size
        self._clear(page, slot)
        if page.live == 0:
            self._remove(self.find(page.first_seq))

    def remove(self, page: Page, slot: int) -> Message:
        """Take and settle a ready message that the page `has`, to put it in another lane."""
        self.note_move(page)
        message = page.message(slot)
        self.take(page, slot, len(message.body))
        self.settle(page, slot, len(message.body))
        return message

    def settle_run(self, seq: int, count: int) -> None:
        """Settle messages unread, in a lane that has none out. Sizes on disk are only guessed."""
        if self.durable:
            self._journal.settle(self.id, seq, count)
        self.replay_settle(seq, count)

    def retire(self, first_seq: int, end_seq: int) -> None:
        """These messages are unlikely to be read, so their pages may be flushed early."""
        index = self.find(first_seq)
        while index < len(self.pages) and self.pages[index].first_seq < end_seq:
            if self.pages[index] is not self._tail:
                self._pager.retire(self.pages[index])
            index += 1

    def retire_filled(self) -> None:
        """After an `append` that nobody waits for, retire the page before, if it has begun one."""
        if len(self.pages) > 1 and len(self.pages[-1].states) == 1:
            self._pager.retire_backlog(self.pages[-2])

    def note_move(self, page: Page) -> None:
        """What is about to be settled here must not outlast a crash before what it leads to."""
        self._pager.moved_by = self._journal.start + 1  # Any position in this unit will do.
        if page.pack is not None:
            page.pack.moved_by = self._pager.moved_by

    def set_failures(self, page: Page, slot: int, failures: int) -> None:
        seq = page.first_seq + slot
        self.failures[seq] = failures
        self._recount_failures()
        if page.states[slot] & DURABLE:
            self._journal.count(self.id, seq, failures)

    def count_releases(self, seq: int) -> int:
        return 0 if self.releases is None else self.releases.get(seq, 0)

    def add_releases(self, seq: int, count: int) -> None:
        if count:
            self.releases = self.releases or {}
            self.releases[seq] = self.count_releases(seq) + count

    def defer(self, page: Page, slot: int, due_ms: int) -> None:
        """Note when a failed message is due again. The owner removes the note when it is."""
        self.deferred[page.first_seq + slot] = due_ms
        if page.states[slot] & DURABLE:
            self._journal.defer(self.id, page.first_seq + slot, due_ms)

    def purge(self) -> None:
        """Settle every ready message. Only pages with a message out are walked slot by slot."""
        kept, gone = [], []
        for page in self.pages:
            if page.ready == page.live:
                if self.durable:
                    self._journal.settle(self.id, page.first_seq, page.slots())
                gone.append(page)
            else:
                self._settle_ready(page)
                kept.append(page)
        self._discard_all(gone)
        self.pages = kept
        self._head = self.ready = self.ready_bytes = 0
        self.forget_stale_failures()

    def clear(self) -> None:
        """Let go of every message, out or not, and tell the log nothing."""
        self._discard_all(self.pages)
        self.pages = []
        self.failures, self.releases, self.deferred = {}, None, {}
        self._recount_failures()
        self._head = self.ready = self.ready_bytes = 0

    def find(self, seq: int) -> int:
        """The index of the last page that starts at or before `seq`, or else 0."""
        low, high = 0, len(self.pages)
        while high - low > 1:
            middle = (low + high) >> 1
            if self.pages[middle].first_seq <= seq:
                low = middle
            else:
                high = middle
        return low

    def state(self, seq: int) -> int:
        if not self.pages:
            return SETTLED
        page = self.pages[self.find(seq)]
        slot = seq - page.first_seq
        return page.state(slot) if 0 <= slot < page.slots() else SETTLED

    def holds(self, seq: int) -> bool:
        return self.state(seq) != SETTLED

    def forget_stale_failures(self) -> None:
        counted = self.failures.items() if self.pages else ()
        self.failures = {seq: failures for seq, failures in counted if self.holds(seq)}
        self.deferred = {seq: ms for seq, ms in self.deferred.items() if seq in self.failures}
        if self.releases is not None:
            self.releases = {seq: n for seq, n in self.releases.items() if seq in self.failures}
        self._recount_failures()

    def seal(self, page: Page) -> None:
        """Append no more to a page, as it is being written."""
        if page is self._tail:
            self._tail = None

    def is_about_to_read(self, page: Page) -> bool:
        return self.in_demand and 0 <= self.find(page.first_seq) - self._head < READ_AHEAD_PAGES

    def replay_append(self, seq: int, message: Message) -> None:
        """Repeat a logged `append`. Any slots skipped held transient messages."""
        if seq < self.next_seq:
            raise ValueError(f"message {seq} of lane {self.id} is out of order")
        self.skip_to(seq)
        self.logged_seq = seq + 1
        self._put(message, RECOVERED, None)

    def replay_settle(self, seq: int, count: int) -> None:
        """Repeat a logged settlement. Pages that are not resident are left to be `recount`ed."""
        first = index = self.find(seq)  # The pages from the one to the other are to go.
        while index < len(self.pages) and self.pages[index].first_seq < seq + count:
            page = self.pages[index]
            start, end = (
                max(0, seq - page.first_seq),
                min(page.slots(), seq + count - page.first_seq),
            )
            if end - start < page.slots():
                self._replay_slots(page, start, end)
            if end - start == page.slots() or page.live == 0:
                self.ready -= page.ready
                self.ready_bytes -= page.ready_bytes
            elif first < index:
                break
            else:
                first += 1
            index += 1
        if first < index:
            self._discard_all(self.pages[first:index])
            del self.pages[first:index]
            self._head -= max(0, min(self._head, index) - first)

    def recount(self, page: Page, ready_bytes: int) -> None:
        self.ready_bytes += ready_bytes - page.ready_bytes
        page.ready_bytes = ready_bytes

    def _replay_slots(self, page: Page, start: int, end: int) -> None:
        if page.pack is None and start < end and not page.is_resident():
            self._pager.decode(page)
        page.thaw()
        for slot in range(start, end):
            if page.states[slot] != SETTLED:
                guess = page.ready_bytes // page.ready
                self.take(page, slot, len(page.message(slot).body) if page.has(slot) else guess)
                self._clear(page, slot)
        page.out_bytes = 0

    def _put(self, message: Message, state: int, draft: Draft | None) -> None:
        if draft is not None:
            page = draft.page
            self._pager.unwritten_bytes += draft.add(message, durable=state & DURABLE != 0)
        else:
            stored_bytes = message.stored_bytes()
            self._tail_bytes += stored_bytes
            tail = self._tail
            if (
                tail is None
                or len(tail.states) == self._page_slots
                or self._tail_bytes > self._page_bytes
            ):
                tail = self._tail = self._add_page(message)
                self._tail_bytes = stored_bytes
            page = tail
            page.messages.append(message)
            self._pager.hold(message)
        page.states.append(state)
        if message.ttl_ms != NO_TTL and not 0 <= page.min_ttl_ms <= message.ttl_ms:
            page.min_ttl_ms = message.ttl_ms
        page.first_ms = min(page.first_ms, message.time_ms)
        page.live += 1
        page.ready += 1
        page.ready_bytes += len(message.body)
        self.next_seq += 1
        self.ready += 1
        self.ready_bytes += len(message.body)

    def _draft_for(self, message: Message, *, encode: bool) -> Draft | None:
        """The last page is filled first, whichever kind it is, so that pages do not get small."""
        if len(message.body) > COPY_LIMIT_BYTES:
            return None
        draft, room_bytes = self._draft, self._page_bytes - message.stored_bytes()
        if draft is not None and draft.is_open and draft.page.live:
            slots = self.next_seq - draft.page.first_seq
            is_last = slots == len(draft.page.states)
            if is_last and slots < self._page_slots and draft.size_bytes() <= room_bytes:
                return draft
        has_tail = self._tail is not None and len(self._tail.states) < self._page_slots
        if not encode or (has_tail and self._tail_bytes <= room_bytes):
            return None
        self._tail, self._draft = None, self._pager.begin_draft(self._add_page(message), draft)
        return self._draft

    def _add_page(self, first: Message) -> Page:
        page = Page(self, self.next_seq, first.time_ms)
        self.pages.append(page)
        self._pager.add(page)
        return page

    def _settle_ready(self, page: Page) -> None:
        for slot in range(len(page.states) if page.ready else 0):
            if page.states[slot] & READY:
                if page.states[slot] & DURABLE:
                    self._journal.settle(self.id, page.first_seq + slot, 1)
                self._clear(page, slot)
        page.ready = page.ready_bytes = 0

    def _clear(self, page: Page, slot: i64) -> None:
        page.states[slot] = SETTLED
        page.live -= 1
        if len(self.failures):
            self.failures.pop(page.first_seq + slot, None)
            if self.releases is not None:
                self.releases.pop(page.first_seq + slot, None)
            self._recount_failures()
        if page.pack is None:
            self._pager.release(page.message(slot))
        else:
            self._pager.touched[page] = None
        if page.messages:
            page.messages[slot] = None

    def _recount_failures(self) -> None:
        self._pager.failure_count += len(self.failures) - self._counted_failures
        self._counted_failures = len(self.failures)

    def _remove(self, index: int) -> None:
        page = self.pages.pop(index)
        self._empty(page)
        self._pager.forget(page)
        if index < self._head:
            self._head -= 1

    def _discard_all(self, pages: list[Page]) -> None:
        for page in pages:
            self._empty(page)
        self._pager.discard(pages)

    def _empty(self, page: Page) -> None:
        self.seal(page)
        page.live = 0
