"""Reading Erlang's terms, as far as configuration uses them.

Atoms, numbers, strings and binaries all become text. A map becomes a list of pairs.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

Term: TypeAlias = "str | list[Term] | tuple[Term, ...]"

_BLANK = re.compile(r"(?:\s|%.*)*+")
_TOKEN = re.compile(
    r"""<<\s*(?:"(?P<binary>(?:[^"\\]|\\.)*+)"\s*(?:/utf8\s*)?)?>>
    | "(?P<string>(?:[^"\\]|\\.)*+)" | '(?P<atom>(?:[^'\\]|\\.)*+)'
    | (?P<word>[a-z][\w@]*|-?\d[\d_]*(?:\.\d+(?:e-?\d+)?)?)
    | (?P<mark>\#\{|=>|[][{},.])""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", "s": " ", "t": "\t"}
_MAX_DEPTH = 32


class TermError(ValueError):
    """It quotes nothing, as terms may hold a password."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def read_file(text: str) -> Term:
    """One term and a full stop. Raises TermError."""
    reader = _Reader(text)
    term = reader.term()
    reader.expect(".")
    if not reader.is_done():
        raise reader.error("the end of the file")
    return term


def read_term(text: str) -> Term:
    """One, with or without a full stop. Raises TermError."""
    return read_file(text if text.rstrip().endswith(".") else text + "\n.")


def read_sequence(text: str) -> Iterator[Term]:
    """Terms with spaces between them. Raises TermError."""
    reader = _Reader(text)
    while not reader.is_done():
        yield reader.term()


def write(term: Term) -> str:
    """On one line, with all text in quotes."""
    if isinstance(term, str):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", term).replace("\n", "\\n") + '"'
    items = ", ".join(map(write, term))
    return f"[{items}]" if isinstance(term, list) else f"{{{items}}}"


def is_blank(text: str) -> bool:
    return _Reader(text).is_done()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._move_to(0)

    def is_done(self) -> bool:
        return self._offset == len(self._text)

    def error(self, expected: str) -> TermError:
        return TermError(self._text.count("\n", 0, self._offset) + 1, f"expected {expected}")

    def term(self, depth: int = 0) -> Term:
        if depth > _MAX_DEPTH:
            raise self.error("less nesting")
        if self._skip("["):
            return [self.term(depth + 1) for _ in self._items("]")]
        if self._skip("{"):
            return tuple(self.term(depth + 1) for _ in self._items("}"))
        if self._skip("#{"):
            return [self._association(depth + 1) for _ in self._items("}")]
        token = self._token
        if token is None or token["mark"]:
            raise self.error("a number, an atom, a quoted string, a list or a tuple")
        self._move_to(token.end())
        text = "".join(token.groups(""))
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text)

    def expect(self, mark: str) -> None:
        if not self._skip(mark):
            raise self.error(f"'{mark}'")

    def _association(self, depth: int) -> Term:
        key = self.term(depth)
        self.expect("=>")
        return key, self.term(depth)

    def _items(self, closer: str) -> Iterator[None]:
        """Yields wherever one is to be read."""
        if self._skip(closer):
            return
        yield
        while not self._skip(closer):
            if not self._skip(","):
                raise self.error(f"',' or '{closer}'")
            yield

    def _skip(self, mark: str) -> bool:
        if self._token is None or self._token["mark"] != mark:
            return False
        self._move_to(self._token.end())
        return True

    def _move_to(self, offset: int) -> None:
        blank = _BLANK.match(self._text, offset)
        self._offset = blank.end() if blank else offset
        self._token = _TOKEN.match(self._text, self._offset)
