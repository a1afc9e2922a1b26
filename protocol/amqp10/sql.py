"""SQL filter expressions, in the part of the language that RabbitMQ has.

An expression becomes a function of a message. None is SQL's unknown, and selects nothing.
"""

import math
import operator
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, Final, final
from uuid import UUID

from leveret.protocol.amqp10.errors import Fault, invalid
from leveret.protocol.amqp10.like import Like
from leveret.protocol.amqp10.sections import PROPERTY_NAMES, Sections
from leveret.protocol.content.strings import to_text

_MAX_LENGTH: Final = 4096
_MAX_TOKENS: Final = 200
_MAX_DEPTH: Final = 32
_MAX_PATTERN_LENGTH: Final = 256
"""For all together, as one may take a step for each pair of its characters and the text's."""

_TOKEN: Final = re.compile(
    r"""0x(?:[0-9A-F]{2})+ | [0-9]{1,30}(?:\.[0-9]+(?:E[-+]?[0-9]+)?)?
    | '(?:[^']|'')*' | "(?:[^"]|"")*" | \[(?:[^][]|\[\[|]])*]
    | [A-Za-z]\w*(?:\.[A-Za-z]\w*)? | <> | [<>!]= | \S""",
    re.VERBOSE | re.ASCII,
)
_KEYWORDS: Final = (
    "AND",
    "ESCAPE",
    "FALSE",
    "IN",
    "IS",
    "LIKE",
    "NOT",
    "NULL",
    "OR",
    "TRUE",
    "UTC",
)
_RESERVED: Final = ("DATE", "EXISTS", "INF", "LEFT", "LOWER", "NAN", "RIGHT", "SUBSTRING", "UPPER")
_ORDERINGS: Final[dict[str, Callable[[Any, Any], bool]]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@final
class Candidate:
    """What a filter may ask about a message."""

    def __init__(self, sections: Sections, priority: int, now_ms: int) -> None:
        self.properties = sections.property_values()
        self.application_properties = sections.application_values()
        self.priority = priority
        self.now_ms = now_ms
        self.steps = 0
        """How many characters patterns have been compared with."""


Expression = Callable[[Candidate], object]


def comparable(value: object) -> object:
    """Strings, binaries and uuids compare by their bytes."""
    if isinstance(value, UUID):
        return to_text(value.bytes)
    return to_text(value) if isinstance(value, bytes) else value


def are_equal(left: object, right: object) -> bool:
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def parse_sql(text: str) -> Expression:
    """Raises Fault."""
    if len(text) > _MAX_LENGTH:
        raise invalid(f"an SQL filter may have at most {_MAX_LENGTH} characters")
    tokens = [match[0] for match in islice(_TOKEN.finditer(text), _MAX_TOKENS + 1)]
    if len(tokens) > _MAX_TOKENS:
        raise invalid(f"an SQL filter may have at most {_MAX_TOKENS} tokens")
    parser = _Parser(tokens)
    expression = parser.disjunction()
    parser.expect("")
    return expression


@final
class _Parser:
    """Each method reads what binds more tightly than that of the one before."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = ["", *reversed(tokens)]
        self._depth = 0
        self._pattern_length = 0

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected()

    def disjunction(self) -> Expression:
        terms = [self._conjunction()]
        while self._take("OR"):
            terms.append(self._conjunction())
        return _junction(terms, decisive=True)

    def _conjunction(self) -> Expression:
        terms = [self._negation()]
        while self._take("AND"):
            terms.append(self._negation())
        return _junction(terms, decisive=False)

    def _negation(self) -> Expression:
        return _negated(self._negation()) if self._take("NOT") else self._comparison()

    def _comparison(self) -> Expression:
        left = self._sum()
        if sign := self._take("=", "<>", "!=", *_ORDERINGS):
            return _binary(_compare, sign, left, self._sum())
        if self._take("IS"):
            wants_null = not self._take("NOT")
            self.expect("NULL")
            return lambda message: (left(message) is None) == wants_null
        if self._take("NOT"):
            return _negated(self._membership(left))
        return self._membership(left) if self._tokens[-1] in ("IN", "LIKE") else left

    def _membership(self, left: Expression) -> Expression:
        if self._take("LIKE"):
            pattern = self._string()
            self._pattern_length += len(pattern)
            if self._pattern_length > _MAX_PATTERN_LENGTH:
                raise invalid(f"an SQL filter's patterns may have {_MAX_PATTERN_LENGTH} characters")
            return _like(left, Like(pattern, self._string() if self._take("ESCAPE") else None))
        self.expect("IN")
        self.expect("(")
        members = [self._sum()]
        while self._take(","):
            members.append(self._sum())
        self.expect(")")
        return _among(left, members)

    def _sum(self) -> Expression:
        left = self._product()
        while sign := self._take("+", "-"):
            left = _binary(_calculate, sign, left, self._product())
        return left

    def _product(self) -> Expression:
        left = self._signed()
        while sign := self._take("*", "/", "%"):
            left = _binary(_calculate, sign, left, self._signed())
        return left

    def _signed(self) -> Expression:
        sign = self._take("+", "-")
        return _binary(_calculate, sign, _constant(0), self._primary()) if sign else self._primary()

    def _primary(self) -> Expression:
        if self._take("("):
            self._depth += 1
            if self._depth > _MAX_DEPTH:
                raise invalid(f"an SQL filter may be nested at most {_MAX_DEPTH} deep")
            inner = self.disjunction()
            self.expect(")")
            self._depth -= 1
            return inner
        if self._take("UTC"):
            self.expect("(")
            self.expect(")")
            return lambda message: message.now_ms
        if truth := self._take("TRUE", "FALSE"):
            return _constant(truth == "TRUE")
        token = self._tokens[-1]
        if token.startswith(("'", '"')):
            return _constant(self._string())
        if token[:1].isdigit() and token.isascii():
            return _constant(_number(self._tokens.pop()))
        return self._identifier()

    def _identifier(self) -> Expression:
        token = self._tokens[-1]
        section, _, name = token.rpartition(".")
        if token.startswith("[") and len(token) > 1:
            section, name = "a", token[1:-1].replace("[[", "[").replace("]]", "]")
        elif (
            not (token[:1].isalpha() and token.isascii()) or token.upper() in _KEYWORDS + _RESERVED
        ):
            raise self._unexpected()
        self._tokens.pop()
        if section in ("", "a", "application_properties"):
            return lambda message: comparable(message.application_properties.get(name))
        if section in ("h", "header") and name == "priority":
            return lambda message: message.priority
        field = name.replace("_", "-")
        if section not in ("p", "properties") or field not in PROPERTY_NAMES:
            raise invalid(f"an SQL filter cannot ask for '{token}'")
        return lambda message: comparable(message.properties.get(field))

    def _string(self) -> str:
        token = self._tokens[-1]
        if len(token) < 2 or token[0] not in "'\"":
            raise self._unexpected()
        return self._tokens.pop()[1:-1].replace(2 * token[0], token[0])

    def _take(self, *choices: str) -> str:
        """The next token, if it is one of these. The end is an empty one, and gives a space."""
        return (self._tokens.pop() or " ") if self._tokens[-1] in choices else ""

    def _unexpected(self) -> Fault:
        token = self._tokens[-1]
        return invalid(f"an SQL filter has an unexpected {repr(token) if token else 'end'}")


def _number(token: str) -> object:
    if token.startswith("0x"):
        return to_text(bytes.fromhex(token[2:]))
    return float(token) if "." in token else int(token)


def _constant(value: object) -> Expression:
    return lambda _: value


def _junction(terms: list[Expression], *, decisive: bool) -> Expression:
    """One true term decides an OR, and one false term an AND."""

    def evaluate(message: Candidate) -> object:
        result: bool | None = not decisive
        for term in terms:
            value = term(message)
            if value is decisive:
                return decisive
            if not isinstance(value, bool):
                result = None
        return result

    return terms[0] if len(terms) == 1 else evaluate


def _negated(inner: Expression) -> Expression:
    def evaluate(message: Candidate) -> object:
        value = inner(message)
        return not value if isinstance(value, bool) else None

    return evaluate


def _among(left: Expression, members: list[Expression]) -> Expression:
    def evaluate(message: Candidate) -> object:
        value = left(message)
        return None if value is None else any(are_equal(value, each(message)) for each in members)

    return evaluate


def _like(left: Expression, pattern: Like) -> Expression:
    def evaluate(message: Candidate) -> object:
        value = left(message)
        if not isinstance(value, str):
            return None
        message.steps += len(value) * (1 + pattern.length // 16)
        return pattern.matches(value)

    return evaluate


def _binary(
    apply: Callable[[str, Any, Any], object], sign: str, left: Expression, right: Expression
) -> Expression:
    return lambda message: apply(sign, left(message), right(message))


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _compare(sign: str, left: Any, right: Any) -> object:
    if left is None or right is None:
        return None
    if sign not in _ORDERINGS:
        return are_equal(left, right) == (sign == "=")
    are_texts = isinstance(left, str) and isinstance(right, str)
    return (are_texts or (_is_number(left) and _is_number(right))) and _ORDERINGS[sign](left, right)


def _calculate(sign: str, left: Any, right: Any) -> object:
    if not (_is_number(left) and _is_number(right)):
        return None
    try:
        if sign == "%":  # Its sign is that of the dividend.
            is_whole = isinstance(left, int) and isinstance(right, int)
            return abs(left) % abs(right) * int(math.copysign(1, left)) if is_whole else None
        return _ARITHMETIC[sign](left, right)
    except ArithmeticError:
        return None


_ARITHMETIC: Final[dict[str, Callable[[Any, Any], object]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
