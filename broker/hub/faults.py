"""Confirms that a test has asked to go wrong. Nothing that a client sends can set these."""

from typing import final


@final
class Faults:
    def __init__(self) -> None:
        self.nacks = 0
        """How many more publishes in confirm mode are to be discarded and nacked."""
        self.withholdings = 0
        """How many after those are to be enqueued, and left unanswered."""
