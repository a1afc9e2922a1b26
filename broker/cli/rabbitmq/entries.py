"""The keys of rabbitmq.conf with their values, whatever form they were given in."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import check_setting

T = TypeVar("T")


class Entry(NamedTuple):
    key: str
    value: str
    origin: str

    def read(self, convert: Callable[[str], T]) -> T:
        if self.value.startswith("encrypted:"):
            raise SettingsError(f"{self.origin} is encrypted, which Leveret does not support")
        try:
            return convert(self.value)
        except (ValueError, OverflowError) as error:
            raise SettingsError(f"invalid value for {self.origin}: {error}") from None


Entries = dict[str, Entry]
"""By key. Whatever deals with one takes it out."""
Keys = Mapping[str, tuple[str, Callable[[str], object]]]
"""Each key's setting, and how its value is read. Of two keys for one setting, the later wins."""


def take(entries: Entries, prefix: str) -> list[Entry]:
    return [entries.pop(key) for key in list(entries) if key.startswith(prefix)]


def take_settings(entries: Entries, keys: Keys) -> dict[str, Any]:
    return {
        name: check_setting(name, entry.read(convert), entry.origin)
        for key, (name, convert) in keys.items()
        if (entry := entries.pop(key, None))
    }


def take_flagged(entries: Entries, prefix: str) -> list[str]:
    """The names that are set to true, as in `loopback_users.NAME = true`."""
    flagged = [each for each in take(entries, prefix) if each.read(boolean)]
    return [each.key.removeprefix(prefix).replace("\\.", ".") for each in flagged]


def one_of(meanings: Mapping[str, T]) -> Callable[[str], T]:
    def convert(value: str) -> T:
        if value not in meanings:
            raise ValueError(f"Expected {' or '.join(meanings)}, got {value!r}")
        return meanings[value]

    return convert


def alias(meanings: Mapping[str, object]) -> Callable[[str], object]:
    return lambda value: meanings.get(value, value)


def boolean(value: str) -> bool:
    return one_of({"true": True, "false": False})(value.lower())


verifies_peer = one_of({"verify_peer": True, "verify_none": False})
