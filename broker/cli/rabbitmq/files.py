"""Finding and reading RabbitMQ's files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from leveret.broker.cli.rabbitmq import terms
from leveret.broker.cli.rabbitmq.entries import Entries, Entry
from leveret.broker.server.setting_types import SettingsError, read_text

_LINE = re.compile(r"([\w.\\$-]+)\s*=\s*(?:'(.*?)'|([^#]*?))\s*(?:#.*)?")
_TERMS = re.compile(r"(?:\s|%.*)*+\[\s*[]{%]")
_VARIABLE = re.compile(r"\$\((\w+)\)")
_ASSIGNMENT = re.compile(
    r"""(?:export\s+)?(\w+)=(?:'([^']*)'|"([^"$`\\]*)"|([^\s'"$`\\;&|<>()~]*))(?:\s+#.*)?"""
)


def read_entries(folder: Path, environment: Mapping[str, str]) -> Entries:
    """From the main file, conf.d and then the files in Erlang's terms. Each beats those before."""
    texts = {file: read_text(file) for file in _files(folder, environment)}
    in_terms = [file for file, text in texts.items() if _is_in_terms(file, text)]
    entries: Entries = {}
    for file in texts:
        if file not in in_terms:
            entries |= {entry.key: entry for entry in _parse(file, environment)}
    for file in in_terms:
        terms.add_file(entries, texts[file], str(file))
    return entries


def read_variables(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Those that rabbitmq-env.conf sets. It is a shell script, but may only assign."""
    file = Path(environment.get("RABBITMQ_CONF_ENV_FILE") or folder / "rabbitmq-env.conf")
    variables = {}
    for place, line in _lines(file) if file.exists() else []:
        match = _ASSIGNMENT.fullmatch(line)
        if match is None:
            raise SettingsError(f"{place} is not of the form NAME=value, and no shell is run on it")
        name, *spellings = match.groups("")
        variables["RABBITMQ_" + name.removeprefix("RABBITMQ_")] = "".join(spellings)
    return variables


def read_plugins(folder: Path, environment: Mapping[str, str]) -> tuple[list[str], str] | None:
    """The enabled plugins and where they are listed, if they are."""
    if listed := environment.get("RABBITMQ_ENABLED_PLUGINS"):
        return re.findall(r"[^,\s]+", listed), "RABBITMQ_ENABLED_PLUGINS"
    file = Path(environment.get("RABBITMQ_ENABLED_PLUGINS_FILE") or folder / "enabled_plugins")
    if not file.exists():
        return None
    return re.findall(r"\w+", re.sub("%.*", "", read_text(file))), str(file)


def _files(folder: Path, environment: Mapping[str, str]) -> list[Path]:
    named = environment.get("RABBITMQ_CONFIG_FILE")
    main = Path(named or folder / "rabbitmq")
    spellings = [main] if main.suffix else [main.with_suffix(".conf"), main.with_suffix(".config")]
    files = [each for each in spellings if each.exists()]
    if named and not files:
        raise SettingsError(f"RABBITMQ_CONFIG_FILE names {named}, which does not exist")
    more = Path(environment.get("RABBITMQ_CONFIG_FILES") or folder / "conf.d")
    files += sorted(more.glob("*.conf") if more.is_dir() else more.parent.glob(more.name))
    advanced = Path(environment.get("RABBITMQ_ADVANCED_CONFIG_FILE") or folder / "advanced.config")
    return [*files, advanced] if advanced.exists() else files


def _is_in_terms(file: Path, text: str) -> bool:
    """RabbitMQ goes by what a file holds, and an older one is often mounted as rabbitmq.conf."""
    return file.suffix == ".config" or _TERMS.match(text) is not None


def _lines(file: Path) -> Iterator[tuple[str, str]]:
    """Those that say something, each after its place."""
    for number, line in enumerate(map(str.strip, read_text(file).split("\n")), 1):
        if line and not line.startswith("#"):
            yield f"{file}:{number}", line


def _parse(file: Path, environment: Mapping[str, str]) -> Iterator[Entry]:
    for place, line in _lines(file):
        match = _LINE.fullmatch(line)
        if match is None:  # The line is not quoted, as it may hold a password.
            raise SettingsError(f"{place} is not of the form key = value")
        key, quoted, bare = match.groups()
        try:
            value = _VARIABLE.sub(lambda name: environment[name[1]], quoted or bare or "")
        except KeyError as error:
            raise SettingsError(f"{place} uses the variable {error}, which is not set") from None
        yield Entry(key, value, f"{key} in {place}")
