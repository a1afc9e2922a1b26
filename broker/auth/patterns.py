"""The regular expressions of permissions, policies and list filters.

As in RabbitMQ, they are PCRE's, and match a name's bytes. Clients choose the names, so the work of
a search is limited, and past the limit the name does not match.

PCRE counts its steps afresh from each position in the name. Most searches end within a few, and
only the others are repeated with many more, and with a look at the clock between positions.
"""

import logging
import re
import time
from functools import lru_cache
from typing import Any, Final, final

import pcre2
from pcre2 import _cy  # `pcre2.compile` always asks for JavaScript's escapes, which lack \x{61}.

from leveret.protocol.content.errors import ChannelError, precondition_failed
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes

log: Final = logging.getLogger("leveret.auth")

_MAX_SOURCE_BYTES: Final = 64 * 1024
"""PCRE holds the compiled form to the same."""
_FEW_STEPS: Final = 32
_MANY_STEPS: Final = 10_000
_HEAP_KIB: Final = 4096
_SEARCH_LIMIT_S: Final = 0.05

_ALT_BSUX: Final = 0x2
_NO_CALLOUT: Final = _cy.create_match_context()
_LEADING_OPTIONS: Final = re.compile(
    rb"(?:\(\*(?!(?:ACCEPT|COMMIT|F|FAIL|PRUNE|SKIP|THEN)\))[A-Z_]+(?:=\d+)?\))*"
)
"""Such as (*UTF). Ours go after them, since the last setting of a limit wins."""

_PLAIN: Final = r"(?:[^\\^$|?*+()\[\]{}]|\\[ -/:-@\[-`{-~])*"
"""Text that matches itself. So does a dot, whatever else it matches."""
_BEGINNINGS: Final = re.compile(
    rf"\^?({_PLAIN})(?:\((?:\?:)?({_PLAIN}(?:\|{_PLAIN})*)\)({_PLAIN}))?(?:\.\*)?"
)


@final
class Pattern:
    """Raises ChannelError if PCRE refuses the source."""

    def __init__(self, source: str, *, ignore_case: bool = False) -> None:
        self._source = source
        self._bytes = to_bytes(source)
        self._flags = int(pcre2.IGNORECASE) if ignore_case else 0
        self._has_given_up = False
        if len(self._bytes) > _MAX_SOURCE_BYTES:
            raise self._invalid(f"it is longer than {_MAX_SOURCE_BYTES} bytes")
        self._compile(self._bytes)  # As written, so that an error names the right position.
        self._quick = self._compile_limited(_FEW_STEPS, b"")
        self._thorough = self._compile_limited(_MANY_STEPS, b"(?C)")

    def search(self, name: str) -> bool:
        subject = to_bytes(name)
        try:
            return _matches(self._quick, subject, _NO_CALLOUT)
        except pcre2.LibraryError:
            return self._search_thoroughly(subject)

    def prefixes(self) -> tuple[str, ...]:
        r"""Every name that begins with one matches. It knows the likes of `^shop\.(eu|us)\..*`."""
        parts = len(self._source) <= MAX_SHORT_BYTES and _BEGINNINGS.fullmatch(self._source)
        if not parts:
            return ()
        head, choices, tail = parts.groups("")
        texts = [head + choice + tail for choice in re.findall(rf"({_PLAIN})\|", f"{choices}|")]
        return tuple(re.sub(r"\\(.)", r"\1", text) for text in texts)

    def _search_thoroughly(self, subject: bytes) -> bool:
        deadline = time.thread_time() + _SEARCH_LIMIT_S

        def check_clock(_: object) -> object:
            return pcre2.CalloutReturn.ABORT if time.thread_time() > deadline else None

        try:
            found = _matches(self._thorough, subject, _cy.create_match_context(check_clock))
        except pcre2.LibraryError as error:
            self._give_up(subject, str(error))
            return False
        if not found and time.thread_time() > deadline:
            self._give_up(subject, "it takes too long")
        return found

    def _give_up(self, subject: bytes, cause: str) -> None:
        if not self._has_given_up:
            self._has_given_up = True
            log.warning("gave up matching %r against %.200r: %s", subject, self._source, cause)

    def _compile_limited(self, steps: int, callout: bytes) -> Any:
        options = _LEADING_OPTIONS.match(self._bytes)
        assert options is not None
        limits = f"(*LIMIT_MATCH={steps})(*LIMIT_HEAP={_HEAP_KIB})".encode()
        return self._compile(options.group() + limits + callout + self._bytes[options.end() :])

    def _compile(self, source: bytes) -> Any:
        try:
            return _cy.compile(source, self._flags, _ALT_BSUX)
        except pcre2.PatternError as error:
            raise self._invalid(str(error)) from None

    def _invalid(self, cause: str) -> ChannelError:
        return precondition_failed(f"invalid regular expression '{self._source[:200]}': {cause}")


def _matches(code: object, subject: bytes, context: object) -> bool:
    return _cy.match(code, subject, len(subject), 0, context)[0] is not None


def check_pattern(source: str) -> None:
    """For one that is about to be stored."""
    Pattern(source)


@lru_cache(maxsize=1024)
def compile_pattern(source: str) -> Pattern:
    """For one that is stored, perhaps by a release that took another syntax."""
    try:
        return Pattern(source)
    except ChannelError as error:
        log.warning("a stored pattern matches nothing until it is replaced: %r", error.reason)
        return Pattern("(*FAIL)")
