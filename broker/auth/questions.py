"""Rights that only a backend can confirm.

The core never waits for one. A check raises `Unanswered` before its operation has changed anything,
and the caller tries the whole operation again once the answer has come.
"""

from collections.abc import Callable
from typing import NamedTuple, final

from leveret.protocol.content.errors import ChannelError, Reply


class Question(NamedTuple):
    vhost: str
    kind: str = "vhost"
    """Or "queue", "exchange" or "topic"."""
    name: str = ""
    """The queue's, or the exchange's."""
    right: str = ""
    routing_key: str = ""


@final
class Waiters:
    """Those who wait for one answer."""

    def __init__(self) -> None:
        self.is_answered = False
        self.retries: list[Callable[[], None]] = []


class Unanswered(ChannelError):
    """The backend is being asked. To a caller that cannot wait, it is a refusal."""

    def __init__(self, user: str, waiters: Waiters) -> None:
        super().__init__(Reply.ACCESS_REFUSED, f"the rights of user '{user}' are not known yet")
        self._waiters = waiters

    def then(self, retry: Callable[[], None]) -> None:
        """Call it once the answer has come. That is never so before the event loop has run."""
        if self._waiters.is_answered:
            retry()
        else:
            self._waiters.retries.append(retry)


@final
class Survey:
    """Many checks of names, whose questions are all asked at once. Call `finish` after them."""

    def __init__(self, check: Callable[[str], bool]) -> None:
        self._check = check
        self._known: dict[str, bool] = {}
        self._last: Unanswered | None = None

    def allows(self, name: str) -> bool:
        if name not in self._known:
            try:
                self._known[name] = self._check(name)
            except Unanswered as unanswered:
                self._known[name], self._last = False, unanswered
        return self._known[name]

    def finish(self) -> None:
        if self._last is not None:
            raise self._last


def allowed(names: list[str], check: Callable[[str], bool]) -> list[str]:
    survey = Survey(check)
    found = [name for name in names if survey.allows(name)]
    survey.finish()
    return found
