"""What settings are declared and read with."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

_SIZE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_SIZE_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class SettingsError(ValueError):
    """Settings that the broker cannot start with. The message is one line, and names the cause."""


class Size(int):
    """A number of bytes, which may be written with a unit: 50MB, 1.5GiB."""

    @classmethod
    def parse(cls, value: object) -> "Size":
        match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([kmgt]i?|)b?\s*", str(value).lower())
        if match is None:
            raise ValueError(f"Expected a size such as 512MB or 2GiB, got {value!r}")
        return cls(Decimal(match[1]) * _SIZE_UNITS[match[2]])


def about(description: str, *, secret: bool = False, **bounds: Any) -> Meta:
    """A `secret` setting gets a twin, `NAME_file`, which names a file that holds its value."""
    return Meta(description=description, extra={"secret": secret}, **bounds)


Name = Annotated[str, Meta(min_length=1, max_length=255)]
Port = Annotated[int, Meta(ge=0, le=65535)]
UrlPath = Annotated[str, Meta(pattern=r"^/[A-Za-z0-9._~/-]*$")]
Addresses = Annotated[str, Meta(min_length=1)]


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"cannot read {file}: it is not saved as UTF-8") from None


def read_secret(file: Path, origin: str) -> str:
    """Without the line ending that an editor or `echo` adds. `origin` is what named the file."""
    try:
        secret = read_text(file).rstrip("\n")
    except SettingsError as error:
        raise SettingsError(f"{origin}: {error}") from None
    if not secret:
        raise SettingsError(f"{origin}: {file} is empty")
    return secret


def convert_value(kind: Any, value: Any) -> object:
    """msgspec's hook for a path, or for a type of ours that has `parse`."""
    if kind is not Path:
        return kind.parse(value)
    if not isinstance(value, (str, Path)) or not value:
        raise ValueError(f"Expected a path, got {value!r}")
    return Path(value).expanduser()
