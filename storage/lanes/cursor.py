"""A place in a lane, for those who go through its messages while it changes."""

from typing import final

from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page


@final
class LaneCursor:
    """It is only a sequence number, so it keeps no page in memory."""

    def __init__(self, lane: Lane, seq: int = 0) -> None:
        self.lane = lane
        self.seq = seq
        self.end_seq = lane.next_seq
        """Later messages are left out, so that a walk ends however fast the lane grows."""

    def page(self) -> Page | None:
        """The page with the slot at `seq`, which first moves past any that are gone."""
        index = self.lane.find(self.seq)
        for page in self.lane.pages[index : index + 2]:
            self.seq = max(self.seq, page.first_seq)
            if self.seq >= self.end_seq:
                break
            if self.seq < page.first_seq + page.slots():
                return page
        return None

    def leave(self, page: Page) -> range:
        """Move past a page, and return the slots of it that were still ahead."""
        end_seq = min(self.end_seq, page.first_seq + page.slots())
        slots = range(self.seq - page.first_seq, end_seq - page.first_seq)
        self.seq = end_seq
        return slots
