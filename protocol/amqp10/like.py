"""The patterns of SQL's LIKE, in which `%` is any text and `_` is any one character."""

import re
from typing import final

from leveret.protocol.amqp10.errors import invalid


@final
class Like:
    """Each run between two `%` takes the first place that it fits, so matching never backtracks."""

    def __init__(self, pattern: str, escape: str | None) -> None:
        self.length = len(pattern)
        if escape is not None and len(escape) != 1:
            raise invalid("the ESCAPE of a LIKE must be one character")
        runs, is_escaped = [""], False
        for letter in pattern:
            if letter == escape and not is_escaped:
                is_escaped = True
                continue
            if letter == "%" and not is_escaped:
                runs.append("")
            else:
                runs[-1] += "." if letter == "_" and not is_escaped else re.escape(letter)
            is_escaped = False
        if is_escaped:
            raise invalid("the pattern of a LIKE ends with its ESCAPE")
        middle = "".join([f"(?>.*?{run})" for run in runs[1:-1]])
        end = f".*{runs[-1]}" if len(runs) > 1 else ""
        self._expression = re.compile(runs[0] + middle + end, re.DOTALL)

    def matches(self, text: str) -> bool:
        return self._expression.fullmatch(text) is not None
