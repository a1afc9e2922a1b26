"""Counts of the logins that were accepted and refused, and of the calls to backends."""

from typing import Final, NamedTuple, final

_MAX_SOURCES: Final = 1000
_MAX_NAME_LENGTH: Final = 255


class Source(NamedTuple):
    protocol: str
    host: str
    user: str


@final
class Tally:
    def __init__(self) -> None:
        self.succeeded = 0
        self.failed = 0

    def count(self, *, succeeded: bool) -> None:
        if succeeded:
            self.succeeded += 1
        else:
            self.failed += 1


@final
class BackendTally:
    def __init__(self) -> None:
        self.calls = 0
        self.errors = 0
        self.in_flight = 0


@final
class LoginAttempts:
    def __init__(self) -> None:
        self.by_protocol: dict[str, Tally] = {}
        self.by_source: dict[Source, Tally] = {}
        """Strangers choose these keys, so only the latest are kept. The newest is last."""
        self.by_backend: dict[str, BackendTally] = {}

    def of_backend(self, name: str) -> BackendTally:
        return self.by_backend.setdefault(name, BackendTally())

    def count(self, protocol: str, host: str, user: str, *, succeeded: bool) -> None:
        self.by_protocol.setdefault(protocol, Tally()).count(succeeded=succeeded)
        source = Source(protocol, host, user[:_MAX_NAME_LENGTH])
        tally = self.by_source.pop(source, None) or Tally()
        tally.count(succeeded=succeeded)
        self.by_source[source] = tally
        if len(self.by_source) > _MAX_SOURCES:
            del self.by_source[next(iter(self.by_source))]
