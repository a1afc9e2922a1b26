"""Reading the command line, running its command, and printing what came of it."""

import os
import socket
from difflib import get_close_matches
from inspect import Parameter, signature
from typing import Any

import click

from leveret.broker.cli.api import DEFAULT_VHOST, NotFound
from leveret.broker.cli.output import warn
from leveret.broker.cli.rabbitmqctl import access, listings, node, topology  # noqa: F401
from leveret.broker.cli.rabbitmqctl.formats import (
    FORMATTERS,
    Advice,
    Report,
    Result,
    compact,
    json_lines,
    text_lines,
)
from leveret.broker.cli.rabbitmqctl.table import COMMANDS, Command, Ctl, Exit, Failure
from leveret.broker.server.setting_types import SettingsError
from leveret.protocol.content.strings import printable

_FLAG: dict[str, Any] = {"is_flag": True, "default": None}
_COMMON = [
    click.Option(["-p", "--vhost"], default=DEFAULT_VHOST),
    click.Option(["-n", "--node"]),
    click.Option(["-t", "--timeout"], type=click.FloatRange(0, 86400)),
    click.Option(["-q", "--quiet"], **_FLAG),
    click.Option(["-s", "--silent"], **_FLAG),
    click.Option(["--table-headers/--no-table-headers"], default=True),
    click.Option(["--formatter"], type=click.Choice(FORMATTERS, False), default="table"),
    click.Option(["--dry-run"], **_FLAG),
    click.Option(["-?", "--help"], **_FLAG),
    click.Option(["--version"], **_FLAG),
    # These say how to reach an Erlang node.
    click.Option(["-l", "--longnames"], **_FLAG),
    click.Option(["--erlang-cookie"]),
]
_SPECIFIC = [
    *(click.Option([f"--{name}"]) for name in ("apply-to", "default-queue-type", "tags", "user")),
    *(click.Option([f"--{name}"], **_FLAG) for name in ("online", "offline", "local", "wait")),
    *(click.Option([f"--{name}"], **_FLAG) for name in ("force", "opt-in", "pre-hashed-password")),
    click.Option(["-d", "--description"]),
    click.Option(["-e", "--if-empty"], **_FLAG),
    click.Option(["-u", "--if-unused"], **_FLAG),
    click.Option(["-P", "--pid"]),
    click.Option(["--global", "is_global"], **_FLAG),
    click.Option(["--format", "file_format"], type=click.Choice(["json"], False)),
    click.Option(["--priority"], type=int),
    click.Option(["--limit"], type=click.IntRange(0)),
    click.Option(["--per-connection-delay"], type=click.IntRange(0)),
    click.Option(["--protected-from-deletion"], type=bool, is_flag=False, flag_value=True),
]
"""Any option may stand before the command's name, so all are read at once."""
_FLAGS = {str(option.name): max(option.opts, key=len) for option in _SPECIFIC}
_PARSER = click.Command(
    None, params=[*_COMMON, *_SPECIFIC, click.Argument(["words"], nargs=-1)], add_help_option=False
)


class _Unparsed(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["line"] = args
        return []


@click.command(cls=_Unparsed)
def rabbitmqctl(line: list[str]) -> int:
    """Run a command of RabbitMQ's rabbitmqctl on this machine's broker."""
    options: dict[str, Any] = {}
    try:
        options = _PARSER.make_context(None, line).params
        _run(options)
    except Failure as failure:
        return _fail(failure.code, str(failure), options)
    except click.UsageError as error:
        return _fail(Exit.USAGE, error.format_message(), options)
    except click.ClickException as error:
        code = Exit.TIMEOUT if isinstance(error.__cause__, TimeoutError) else Exit.UNAVAILABLE
        return _fail(code, error.format_message(), options)
    except SettingsError as error:
        return _fail(Exit.UNAVAILABLE, str(error), options)
    return Exit.OK


def _run(options: dict[str, Any]) -> None:
    words = ["version"] if options["version"] else list(options["words"])
    if options["help"] or words[:1] in ([], ["help"]):
        _show_help([word for word in words if word != "help"][:1])
        if not (words or options["help"]):
            raise Failure(Exit.USAGE, "name a command")
        return
    name, *arguments = words
    command = _find(name)
    given = {key: options[key] for key in _FLAGS if options[key] is not None}
    ctl = Ctl(options["vhost"], options["timeout"])
    values = {"vhost": ctl.vhost, "timeout": ctl.timeout_s} | _bind(name, arguments, given)
    if not values["vhost"]:
        raise Failure(Exit.USAGE, "the name of a virtual host must not be empty")
    if options["node"] is not None and command.function not in node.HEALTH_CHECKS:
        _require_local(options["node"])

    formatter, is_quiet = options["formatter"], options["quiet"] or options["silent"]
    if not is_quiet and formatter not in ("json", "csv"):
        for banner in _banner(command, values):
            click.echo(banner)
    if options["dry_run"]:
        return
    result = command.function(ctl, *arguments, **given) if _exist(ctl, command, values) else None
    if is_quiet and formatter != "json" and isinstance(result, Advice):
        result = None
    _print(result, options)


def _find(name: str) -> Command:
    if name not in COMMANDS:
        close = get_close_matches(name, COMMANDS, n=1, cutoff=0.85)
        advice = f"did you mean {close[0]}?" if close else "`rabbitmqctl help` lists what it does"
        raise Failure(Exit.USAGE, f"this is Leveret, which does not support '{name}'; {advice}")
    return COMMANDS[name]


def _bind(name: str, arguments: list[str], given: dict[str, Any]) -> dict[str, Any]:
    """The error quotes no argument, as one may be a password."""
    try:
        bound = signature(COMMANDS[name].function).bind(None, *arguments, **given)
    except TypeError:
        raise Failure(Exit.USAGE, f"usage: rabbitmqctl {_usage(name)}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _banner(command: Command, values: dict[str, Any]) -> list[str]:
    template = command.banner if isinstance(command.banner, str) else command.banner(**values)
    shown = {key: ", ".join(each) if type(each) is tuple else each for key, each in values.items()}
    return [printable(line.format_map(shown)) for line in template.splitlines()]


def _exist(ctl: Ctl, command: Command, values: dict[str, Any]) -> bool:
    """Whether the user and the virtual host do. Raises Failure unless it is no error."""
    for kind, code in (("user", command.no_user), ("vhost", command.no_vhost)):
        if code is None or values.get("is_global"):
            continue
        try:
            ctl.api.get(f"{kind}s", values[kind])
        except NotFound:
            problem = f"{kind} '{values[kind]}' does not exist"
            if code is not Exit.OK:
                raise Failure(code, problem) from None
            warn(problem)
            return False
    return True


def _require_local(name: str) -> None:
    """A command that is meant for another node must not change this one."""
    host = socket.gethostname()
    ours = {"", "localhost", "127.0.0.1", host.lower(), host.lower().partition(".")[0]}
    if name.partition("@")[2].lower() in ours and "@" in name:
        return
    names = ("rabbit", os.environ.get("RABBITMQ_NODENAME"), node.local_name())
    if name not in names:
        raise Failure(Exit.UNAVAILABLE, f"only this machine's broker can be reached, not '{name}'")


def _print(result: Result, options: dict[str, Any]) -> None:
    if options["formatter"] != "json":
        with_headers = options["table_headers"] and not options["silent"]
        lines = text_lines(result, options["formatter"], with_headers=with_headers)
    elif result is None:
        lines = json_lines(Report([], {"node": node.local_name(), "result": "ok"}))
    else:
        lines = json_lines(result)
    # In one write, so that `| grep -q` does not break the pipe halfway.
    click.echo("".join(f"{line}\n" for line in lines), nl=False)


def _fail(code: Exit, message: str, options: dict[str, Any]) -> Exit:
    if options.get("formatter") == "json" and code is not Exit.USAGE:
        click.echo(compact({"message": message, "result": "error"}), err=True)
        return Exit.UNAVAILABLE if code in (Exit.NO_USER, Exit.SOFTWARE) else code
    click.echo(f"Error: {printable(message)}", err=True)
    return code


def _show_help(names: list[str]) -> None:
    for name in names:
        _find(name)
    click.echo("Usage: rabbitmqctl [-p VHOST] [-q] [-s] [-t SECONDS] [--formatter json] COMMAND\n")
    for name in names or sorted(COMMANDS):
        click.echo(f"  {_usage(name)}")


def _usage(name: str) -> str:
    words = [name]
    for parameter in COMMANDS[name].parameters():
        word = parameter.name.upper()
        if parameter.kind is Parameter.KEYWORD_ONLY:
            words.append(
                f"[{_FLAGS[parameter.name]}{'' if parameter.default is False else '=...'}]"
            )
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            words.append(f"[{word}...]")
        else:
            words.append(word if parameter.default is Parameter.empty else f"[{word}]")
    return " ".join(words)
