"""Which of a stream's messages a consumer wants, by their x-stream-filter-value header."""

from typing import Final, final

from leveret.broker.engine.arguments.rules import BOOLEAN, Rule, check_arguments
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

_FILTER: Final = "x-stream-filter"
_MATCH_UNFILTERED: Final = "x-stream-match-unfiltered"
_HEADER: Final = "x-stream-filter-value"


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _is_filter(value: object) -> bool:
    values = _as_list(value)
    return len(values) > 0 and all(isinstance(each, str) for each in values)


_RULES: Final = {
    _FILTER: Rule("a string, or an array of one or more strings", _is_filter),
    _MATCH_UNFILTERED: BOOLEAN,
}


@final
class StreamFilter:
    def __init__(self, arguments: Table) -> None:
        self._values = set(_as_list(arguments[_FILTER]))
        self._matches_unfiltered = arguments.get(_MATCH_UNFILTERED) is True

    def matches(self, message: Message) -> bool:
        """As in RabbitMQ, an empty value is none."""
        value = Properties(message.properties).header(_HEADER)
        if isinstance(value, str) and value:
            return value in self._values
        return self._matches_unfiltered


def filter_for(arguments: Table, subject: str) -> StreamFilter | None:
    """For a consumer with these arguments. Raises ChannelError if they make no sense."""
    check_arguments(_RULES, arguments, subject)
    return StreamFilter(arguments) if _FILTER in arguments else None
