"""From JSON to typed entries, each of which knows where it was written."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from leveret.broker.auth.passwords import Password
from leveret.broker.definitions.exporting import HEADING
from leveret.broker.definitions.schema import (
    SECTIONS,
    BaseEntry,
    GlobalParameterEntry,
    Metadata,
    ParameterEntry,
    ScopedEntry,
    Tags,
    UserEntry,
    VhostEntry,
)
from leveret.protocol.content.strings import printable

_NAMING_FIELDS = ("name", "user", "source", "destination", "vhost")
_BOOKKEEPING = (
    "internal_cluster_id",
    "imported_definition_hash_value",
    "exchange-delete-in-progress",
)
"""Global parameters and components in which RabbitMQ keeps its own state. They define nothing."""


class DefinitionsError(ValueError):
    """One line, which names the entry and quotes no password."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(printable(f"{place}: {problem}"))


class Writer(Enum):
    LEVERET = auto()
    """A link in its export may be the work of any policymaker."""
    RABBITMQ = auto()
    """Its HTTP API."""
    RABBITMQCTL = auto()
    """It leaves out exclusive queues and internal exchanges, but not their bindings."""
    OTHER = auto()


class Definition(NamedTuple):
    place: str
    entry: BaseEntry
    writer: Writer = Writer.OTHER
    password: Password | None = None
    """A user's, if it takes a slow hash and so was worked out beforehand."""


def read_path(path: Path) -> list[Definition]:
    """Read a file, or all the .json files in a folder."""
    try:
        files = [path]
        if path.is_dir():
            files = sorted(each for each in path.iterdir() if each.suffix.lower() == ".json")
        if not files:
            raise DefinitionsError(str(path), "this folder has no .json files")
        return [each for file in files for each in parse(file.read_bytes(), str(file))]
    except OSError as error:
        raise DefinitionsError(f"cannot read {error.filename}", str(error.strerror)) from None


def parse(data: bytes, origin: str, vhost: str | None = None) -> Iterator[Definition]:
    """With a `vhost`, it must be the definitions of a single one, and they are put in that."""
    document = _decode(data.removeprefix(BOM_UTF8), origin)
    _refuse_misspellings(document, SECTIONS, origin)
    if not document.keys() & SECTIONS:
        raise DefinitionsError(origin, f"it has none of {', '.join(SECTIONS)}")
    uses_md5 = re.match(r"3\.[0-5]\.", str(document.get("rabbit_version"))) is not None
    writer = _writer(document)

    for section, kind in SECTIONS.items():
        items = document.get(section) or []
        if not isinstance(items, list):
            raise DefinitionsError(origin, f"{section} must be an array")
        if items and vhost is not None and not issubclass(kind, ScopedEntry):
            raise _of_whole_broker(origin, f"has {section}", vhost)
        for index, item in enumerate(items):
            place = f"{origin}: {section}[{index}]{_names(item)}"
            entry = _convert(item, kind, place)
            if isinstance(entry, ScopedEntry) and vhost is not None:
                if entry.vhost not in (None, vhost):
                    raise _of_whole_broker(place, "names another virtual host", vhost)
                entry.vhost = vhost
            if isinstance(entry, UserEntry) and uses_md5 and entry.hashing_algorithm is None:
                entry.hashing_algorithm = "rabbit_password_hashing_md5"
            if isinstance(entry, UserEntry) and "lavinmq_version" in document:
                entry.tags = _rabbitmqs_tags(entry.tags)
            if not _is_bookkeeping(entry):
                yield Definition(place, entry, writer)


def _decode(data: bytes, origin: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data.decode(), type=dict[str, Any])
    except UnicodeDecodeError as error:
        problem, offset = "it is not saved as UTF-8", error.start
    except (msgspec.ValidationError, RecursionError) as error:
        raise DefinitionsError(origin, str(error)) from None
    except msgspec.DecodeError as error:
        problem, _, byte = str(error).removesuffix(")").partition(" (byte ")
        offset = int(byte) if byte else len(data.rstrip())
    line = data.count(b"\n", 0, offset) + 1
    column = len(data[data.rfind(b"\n", 0, offset) + 1 : offset].decode(errors="ignore")) + 1
    raise DefinitionsError(f"{origin}, line {line}, column {column}", problem)


def _writer(document: dict[str, Any]) -> Writer:
    if document.get("product_name") == HEADING["product_name"]:
        return Writer.LEVERET
    if "rabbitmq_version" in document and "product_name" not in document:
        return Writer.RABBITMQCTL
    return Writer.RABBITMQ if "rabbit_version" in document else Writer.OTHER


def _rabbitmqs_tags(tags: Tags) -> Tags:
    """LavinMQ's export spells one differently."""
    return tags if isinstance(tags, str) else [tag.replace("policy_", "policy") for tag in tags]


def _is_bookkeeping(entry: BaseEntry) -> bool:
    match entry:
        case GlobalParameterEntry(name=name) | ParameterEntry(component=name):
            return name in _BOOKKEEPING
    return False


def _of_whole_broker(place: str, evidence: str, vhost: str) -> DefinitionsError:
    return DefinitionsError(
        place,
        f"it {evidence}, so this is a whole broker's file, and is not merged into vhost "
        f"'{vhost}'; import it with no virtual host chosen",
    )


def _convert(item: Any, kind: type[BaseEntry], place: str) -> BaseEntry:
    try:
        entry = msgspec.convert(item, kind, strict=False)
    except msgspec.ValidationError as error:
        raise DefinitionsError(place, str(error)) from None
    _refuse_misspellings(item, kind.__struct_encode_fields__, place)
    if isinstance(entry, VhostEntry) and entry.metadata is not None:
        _refuse_misspellings(item["metadata"], Metadata.__struct_encode_fields__, place)
    return entry


def _names(item: object) -> str:
    fields = item if isinstance(item, dict) else {}
    names = [f"{key} '{fields[key]}'" for key in _NAMING_FIELDS if isinstance(fields.get(key), str)]
    return f" ({', '.join(names)})" if names else ""


def _refuse_misspellings(given: dict[str, Any], known: Iterable[str], place: str) -> None:
    """RabbitMQ's versions each add fields, so an unknown one is refused only if it looks a slip."""
    for key in sorted(given.keys() - known):
        absent = [name for name in known if name not in given]
        if close := get_close_matches(key.strip().lower(), absent, n=1, cutoff=0.8):
            raise DefinitionsError(place, f"unknown field '{key}'; did you mean '{close[0]}'?")
