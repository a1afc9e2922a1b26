"""The passwords in links' URIs, and the mask that stands for one where it may not be shown.

Each function takes any parameter's value, checked or not.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit

from leveret.protocol.content.errors import precondition_failed

MASK = "********"

_URI_KEYS = ("uri", "src-uri", "dest-uri")


def passwords_in(value: object) -> list[str]:
    return [each for key in _URI_KEYS for uri in _uris(value, key) for each in _split(uri)[1]]


def masked(value: object) -> Any:
    return _rewritten(value, lambda _, uri: _split(uri)[0])


def unmasked(value: object, stored: object) -> Any:
    """With the stored URI in place of each that is its masked copy, under the same key.

    So a password never goes to another host, user or virtual host, nor with weaker TLS.
    Raises ChannelError for any other mask.
    """
    unused = {key: _uris(stored, key) for key in _URI_KEYS}

    def restore(key: str, uri: str) -> str:
        shape, passwords = _split(uri)
        if MASK not in passwords:
            return uri
        original = next((each for each in unused[key] if _split(each)[0] == shape), None)
        if original is None or set(passwords) != {MASK}:
            raise precondition_failed(
                f"{key} is new or has changed, so give its passwords in place of {MASK}"
            )
        unused[key].remove(original)
        return original

    return _rewritten(value, restore)


def _uris(value: object, key: str) -> list[str]:
    given = value.get(key) if isinstance(value, dict) else None
    return [uri for uri in (given if isinstance(given, list) else [given]) if isinstance(uri, str)]


def _rewritten(value: object, rewrite: Callable[[str, str], str]) -> object:
    def visit(key: str, given: object) -> object:
        return rewrite(key, given) if isinstance(given, str) else given

    if not isinstance(value, dict):
        return value
    return value | {
        key: [visit(key, each) for each in given] if isinstance(given, list) else visit(key, given)
        for key, given in value.items()
        if key in _URI_KEYS
    }


def _split(uri: str) -> tuple[str, list[str]]:
    """Its masked copy, and its passwords. It is cut up as a link cuts it, so none is missed."""
    try:
        parts = urlsplit(uri)
    except ValueError:  # No link can be defined with it.
        return uri, []
    passwords, place, pairs = [], parts.netloc, parts.query.split("&")
    if parts.password:
        passwords.append(unquote(parts.password))
        place = f"{parts.username}:{MASK}@{place.rpartition('@')[2]}"
    for index, (name, _, text) in enumerate(pair.partition("=") for pair in pairs.copy()):
        if text and unquote_plus(name) == "password":
            passwords.append(unquote_plus(text))
            pairs[index] = f"{name}={MASK}"
    query = f"?{'&'.join(pairs)}" if parts.query else ""
    return f"{parts.scheme}://{place}{parts.path}{query}" if passwords else uri, passwords
