"""The table of commands, and what each is given."""

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar

import click

from leveret.broker.cli.local import LocalApi
from leveret.broker.cli.rabbitmqctl.formats import Result
from leveret.broker.cli.remote import parse_json, run_command

F = TypeVar("F", bound=Callable[..., Result])


class Exit(IntEnum):
    """From sysexits.h."""

    OK = 0
    USAGE = 64
    DATA = 65
    NO_USER = 67
    UNAVAILABLE = 69
    SOFTWARE = 70
    TIMEOUT = 75


class Failure(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


class Ctl:
    """One run. Nothing is opened until a command needs the broker."""

    def __init__(self, vhost: str, timeout_s: float | None) -> None:
        self.vhost = vhost
        self.timeout_s = timeout_s

    @cached_property
    def api(self) -> LocalApi:
        api = LocalApi(self.vhost)
        api.timeout_s = self.timeout_s or api.timeout_s
        return api

    def run(self, command: click.Command, /, **parameters: object) -> Any:
        """Run one of `leveret`'s commands in the virtual host, and return its JSON."""
        self.api.chosen_vhost = self.vhost
        return run_command(self.api, command, **parameters)

    def run_globally(self, command: click.Command, /, **parameters: object) -> Any:
        self.api.chosen_vhost = None
        return run_command(self.api, command, **parameters)


class Command(NamedTuple):
    function: Callable[..., Result]
    banner: str | Callable[..., str]
    no_user: Exit | None
    no_vhost: Exit | None

    def parameters(self) -> list[Parameter]:
        return list(signature(self.function).parameters.values())[1:]


COMMANDS: dict[str, Command] = {}


def command(
    banner: str | Callable[..., str] = "",
    *,
    no_user: Exit | None = None,
    no_vhost: Exit | None = None,
    aliases: tuple[str, ...] = (),
) -> Callable[[F], F]:
    """The function takes a `Ctl`, the command's arguments, and its options as keywords.

    The banner is formatted with those, `vhost` and `timeout`, or called with them. `no_user` and
    `no_vhost` say how to exit if `user` or `vhost` does not exist.
    """

    def register(function: F) -> F:
        for name in (function.__name__, *aliases):
            COMMANDS[name] = Command(function, banner, no_user, no_vhost)
        return function

    return register


def json_value(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise Failure(Exit.UNAVAILABLE, f"cannot read the definition, as {error}") from None


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json_value(text), dict):
        raise Failure(Exit.UNAVAILABLE, "the definition must be a JSON object")
    return value
