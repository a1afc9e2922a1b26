"""Gathering settings. A flag beats a LEVERET_* variable, which beats the file.

Weakest of all is RabbitMQ's configuration, which is read only on request, as in the Docker image.
"""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import click
import platformdirs

from leveret.broker.cli.rabbitmq.settings import rabbitmq_settings
from leveret.broker.server.backend_settings.oauth import PathTable
from leveret.broker.server.setting_types import SettingsError, Size, read_text
from leveret.broker.server.settings import FIELDS, SECRET_FILES, Settings, assemble, check_setting
from leveret.storage.disks.files import CHECKPOINT

PREFIX = "LEVERET_"
CONFIG_VARIABLE = f"{PREFIX}CONFIG"
RABBITMQ_VARIABLE = f"{PREFIX}RABBITMQ_DIR"
CLIENT_VARIABLES = {
    name: PREFIX + name.upper()
    for name in (
        "url",
        "user",
        "password",
        "password_file",
        "token",
        "token_file",
        "vhost",
        "ca_file",
    )
}
"""For the commands that talk to a running broker, which may share its environment."""
_NOT_SETTINGS = {CONFIG_VARIABLE, RABBITMQ_VARIABLE, *CLIENT_VARIABLES.values()}
_ALTERNATIVES = [("in_memory", "data_dir"), *SECRET_FILES.items()]
"""The two of a pair say one thing, so a stronger source's choice replaces a weaker one's."""

# Kubernetes describes a service named leveret to every pod beside it, in variables like ours.
_SERVICE_LINK = re.compile(
    r"\w*_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP)\w*=|PORT=(tcp|udp)://)"
)


def config_option(about: str = "A file of settings.") -> Callable[[Any], Any]:
    return click.option(
        "--config", type=click.Path(path_type=Path), envvar=CONFIG_VARIABLE, help=about
    )


def default_data_dir() -> Path:
    return platformdirs.user_data_path("leveret")


def control_socket(settings: Settings) -> Path | None:
    """A broker that keeps nothing on disk has one only if it is asked to."""
    in_folder = settings.data_dir / "control.sock" if settings.data_dir else None
    return settings.control_socket or in_folder


def setting_options() -> list[click.Parameter]:
    """A flag for each setting. Values stay text, to be checked like those from other sources."""
    options: list[click.Parameter] = []
    for name, field in FIELDS.items():
        flag, about = "--" + name.replace("_", "-"), get_args(field.type)[-1].description
        if isinstance(field.default, bool):
            switch = f"{flag}/--no-{flag[2:]}" if field.default else flag
            options.append(click.Option([switch], is_flag=True, default=None, help=about))
        else:
            shown = "" if field.default is None else f"  [default: {field.default}]"
            options.append(click.Option([flag], metavar=_metavar(field.type), help=about + shown))
    return options


def _metavar(annotated: Any) -> str:
    kind = get_args(annotated)[0]
    kinds = {kind, *get_args(kind)}
    names = {int: "N", Size: "SIZE", Path: "PATH"}
    return next((name for each, name in names.items() if each in kinds), "TEXT")


def gather(
    flags: Mapping[str, object], environment: Mapping[str, str], file: Path | None
) -> Settings:
    own = [_from_file(file) if file else {}, _from_environment(environment), _from_flags(flags)]
    rabbitmq_dir = environment.get(RABBITMQ_VARIABLE)
    given = {name for layer in own for name in layer}
    given |= {name for name, twin in SECRET_FILES.items() if twin in given}
    theirs = rabbitmq_settings(Path(rabbitmq_dir), environment, given) if rabbitmq_dir else {}
    values: dict[str, Any] = {}
    for layer in (theirs, *own):
        for one, other in _ALTERNATIVES:
            if layer.get(one) or layer.get(other):
                values.pop(one, None)
                values.pop(other, None)
        values |= layer
    if not values.get("in_memory"):
        values.setdefault("data_dir", default_data_dir())
        if "data_dir" not in given:
            _refuse_to_strand(default_data_dir(), values["data_dir"])
    return assemble(values)


def _refuse_to_strand(default: Path, chosen: Path) -> None:
    """RabbitMQ's variables may name a folder after the broker has run in the default one."""
    if chosen == default or not (default / CHECKPOINT).exists():
        return
    if not (chosen.exists() and chosen.samefile(default)):
        raise SettingsError(
            f"RABBITMQ_MNESIA_BASE or _DIR puts the data in {chosen}, but there is data in "
            f"{default}; move that folder there, or set {PREFIX}DATA_DIR to the one to use"
        )


def _from_flags(flags: Mapping[str, object]) -> dict[str, Any]:
    return {
        name: check_setting(name, value, "--" + name.replace("_", "-"))
        for name, value in flags.items()
        if value is not None
    }


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    """An empty variable counts as unset, as compose files and shells make those freely."""
    values = {}
    for variable, value in environment.items():
        is_ours = variable.startswith(PREFIX) and not _SERVICE_LINK.match(f"{variable}={value}")
        if is_ours and value and variable not in _NOT_SETTINGS:
            name = variable.removeprefix(PREFIX).lower()
            values[name] = check_setting(name, value, variable)
    return values


def _from_file(file: Path) -> dict[str, Any]:
    """Paths in the file are relative to the file."""
    try:
        table = tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}") from None
    values = {
        name: check_setting(name, value, f"{name} in {file}") for name, value in table.items()
    }
    return {
        name: file.parent / value if isinstance(value, (Path, PathTable)) else value
        for name, value in values.items()
    }
