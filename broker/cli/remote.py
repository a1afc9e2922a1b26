"""What the commands that talk to a running broker share.

To add one, decorate a function with `remote`, and name it in `main.COMMANDS`. A group that is
decorated so does its own work, such as listing, only when no sub-command is given.
"""

import json
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from leveret.broker.cli.api import DEFAULT_URL, Api
from leveret.broker.cli.configuration import CLIENT_VARIABLES
from leveret.broker.cli.local import LocalApi
from leveret.broker.cli.output import CAPTURE, JSON_FLAG
from leveret.broker.server.setting_types import read_secret
from leveret.protocol.content.strings import printable

_CONNECTION = "leveret.connection"
_NAMES_URL = "leveret.names_url"
_FLAGS = "leveret.flags"
_API = "leveret.api"
_PASSWORDS = {"password", "password_file"}
_TOKENS = {"token", "token_file"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "url": {"help": f"The management port.  [default: {DEFAULT_URL}]"},
    "user": {"help": "Who to log in as.  [default: guest]"},
    "password": {"help": "Asked for if needed. Other users of a machine can see a flag."},
    "password_file": {"help": "A file that holds it.", "type": click.Path(path_type=Path)},
    "token": {"help": "An OAuth 2 access token, in place of a user and a password."},
    "token_file": {"help": "A file that holds it.", "type": click.Path(path_type=Path)},
    "vhost": {"help": "The virtual host.  [default: /, and all of them in lists]"},
    "ca_file": {"help": "The authority to trust for https.", "type": click.Path(path_type=Path)},
}


def remote(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the connection options and --json, and an `Api` as its first argument."""

    @wraps(command)
    def run(**parameters: object) -> None:
        context = click.get_current_context()
        if context.invoked_subcommand is None:
            api = context.meta.get(_API) or _log_in(context.meta.get(_CONNECTION, {}))
            command(api, **parameters)

    decorated: Callable[..., None] = click.option(
        "--json", is_flag=True, expose_value=False, callback=_note_json, help="Print JSON."
    )(run)
    decorated = click.option(
        "--local",
        is_flag=True,
        default=None,
        expose_value=False,
        callback=_note_connection,
        help="Use this machine's broker by its control socket, with no login.",
    )(decorated)
    for name, settings in reversed(_OPTIONS.items()):
        decorated = click.option(
            "--" + name.replace("_", "-"),
            envvar=CLIENT_VARIABLES[name],
            show_envvar=True,
            expose_value=False,
            callback=_note_connection,
            **settings,
        )(decorated)
    return decorated


def run_command(api: Api, command: click.Command, /, **parameters: object) -> Any:
    """Run one of these commands, and return what it would print under --json."""
    context = click.get_current_context()
    captured: list[object] = []
    context.meta.update({_API: api, CAPTURE: captured})
    context.invoke(command, **parameters)
    return captured[0] if captured else None


def _note_connection(context: click.Context, option: click.Parameter, value: object) -> None:
    """An option may stand before or after a sub-command, and beats a variable in either place."""
    name, noted = str(option.name), context.meta.setdefault(_CONNECTION, {})
    if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
        noted[name] = value
        context.meta.setdefault(_FLAGS, set()).add(name)
        if name == "url":
            context.meta[_NAMES_URL] = True
        if noted.get("local") and _NAMES_URL in context.meta:
            raise click.UsageError("--local and --url exclude each other")
    elif value is not None:
        noted.setdefault(name, value)


def _note_json(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[JSON_FLAG] = value or context.meta.get(JSON_FLAG)


def _log_in(options: dict[str, Any]) -> Api:
    if options.get("local"):
        return LocalApi(options.get("vhost"))
    flags = click.get_current_context().meta.get(_FLAGS, set())
    asks_for_password = bool(flags & {"user", *_PASSWORDS})
    if asks_for_password and flags & _TOKENS:
        raise click.UsageError("a token takes the place of the user and the password")
    others = {name: value for name, value in options.items() if name not in _PASSWORDS | _TOKENS}
    if not asks_for_password and (token := _secret("token", options, flags)):
        return Api(token=token, **others)
    api = Api(password=_secret("password", options, flags), **others)
    if not api.password:
        if not sys.stdin.isatty():
            raise click.UsageError(f"set LEVERET_PASSWORD to the password of '{api.user}'")
        prompt = printable(f"Password of '{api.user}'")
        api.password = click.prompt(prompt, hide_input=True, err=True)
    return api


def _secret(name: str, options: dict[str, Any], flags: set[str]) -> str | None:
    ways = {name, file := f"{name}_file"}
    given = ways & flags or ways & options.keys()
    if given == ways:
        raise click.UsageError(f"give the {name} or a file that holds it, and not both")
    return read_secret(options[file], f"the {name}'s file") if file in given else options.get(name)


yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")


def confirm(action: str, *, yes: bool) -> None:
    """Have the user agree to what cannot be undone."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError(f"add --yes to {action}")
    click.confirm(printable(f"Really {action}?"), abort=True, err=True)


def pairs_option(flag: str, name: str, about: str) -> Callable[[Any], Any]:
    """A repeatable NAME=VALUE option, which the command gets as a dictionary."""
    about += " Repeatable. A value is JSON if it can be, and otherwise text."
    return click.option(
        flag, name, multiple=True, metavar="NAME=VALUE", callback=parse_pairs, help=about
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Without those that were left out."""
    return {name: value for name, value in options.items() if value is not None}


def split_pair(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise click.BadParameter(f"'{pair}' is not NAME=VALUE")
    return name, value


def parse_json(text: str) -> Any:
    """Raises ValueError."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    return value


def parse_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    table = {}
    for name, value in map(split_pair, pairs):
        try:
            table[name] = parse_json(value)
        except ValueError:
            table[name] = value
    return table


definition_argument = click.argument(
    "definition", nargs=-1, required=True, metavar="KEY=VALUE...", callback=parse_pairs
)


def exchange_in_path(name: str) -> str:
    return name or "amq.default"
