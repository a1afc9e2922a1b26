"""Distinguished names (RFC 4514), and the templates that they and other texts are made from."""

import re
from collections.abc import Callable, Collection, Mapping

from leveret.protocol.content.strings import to_bytes, to_text

Variables = Mapping[str, str]
Comparable = tuple[tuple[str, str], ...]

_VARIABLE = re.compile(r"\$\{([^}]*)\}")
_SPECIAL = re.compile(r'[,+"\\<>;=\0\udc80-\udcff]|\A[ #]| \Z')
_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|(.))", re.DOTALL)
_PART = r"\s*([\w.-]+)\s*=((?:[^,\\]|\\.)*)"
_DN = re.compile(f"{_PART}(?:,{_PART})*", re.DOTALL)


def user_variables(name: str) -> dict[str, str]:
    """A name such as `SALES\\ann` also gives its two parts."""
    parts = name.split("\\")
    halves = {"ad_domain": parts[0], "ad_user": parts[1]} if len(parts) == 2 and all(parts) else {}
    return {"username": name} | halves


def check_template(template: str, known: Collection[str]) -> str:
    """Raises ValueError."""
    for name in _VARIABLE.findall(template):
        if name not in known:
            raise ValueError(f"there is no ${{{name}}} here, only {', '.join(known)}")
    return template


def fill(template: str, variables: Variables, escape: Callable[[str], str] = str) -> str | None:
    """None if a variable has no value. What is put in is not searched for more variables."""
    try:
        return _VARIABLE.sub(lambda found: escape(variables[found[1]]), template)
    except KeyError:
        return None


def fill_dn(template: str, variables: Variables) -> str | None:
    """Each variable is one attribute's value, except for those that stand for a whole name."""
    if template == "${username}":
        return variables["username"]
    escaped = {name: v if name == "user_dn" else _escape(v) for name, v in variables.items()}
    return fill(template, escaped)


def is_dn(text: str) -> bool:
    return _DN.fullmatch(text) is not None


def comparable(dn: str) -> Comparable:
    """Equal for spellings that differ only in case, spaces and escapes. Empty for what is no DN."""
    parts = re.findall(_PART, dn, re.DOTALL) if is_dn(dn) else []
    return tuple((kind.lower(), " ".join(_unescape(v).lower().split())) for kind, v in parts)


def _escape(value: str) -> str:
    return _SPECIAL.sub(lambda found: f"\\{to_bytes(found[0]).hex()}", value)


def _unescape(value: str) -> str:
    return to_text(_ESCAPE.sub(lambda m: m[2] or bytes.fromhex(m[1].decode()), to_bytes(value)))
