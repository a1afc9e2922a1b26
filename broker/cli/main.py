"""The entry point. It imports little, so that `main` runs as soon as it can."""

import signal
import sys
from importlib import import_module
from pathlib import Path

import click

from leveret.broker import __version__

COMMANDS = {
    "access": ("permissions", "topic-permissions", "users", "vhosts"),
    "audit": ("audit",),
    "backup": ("backup", "links"),
    "clients": ("channels", "connections", "consumers", "mqtt-sessions"),
    "data": ("data",),
    "dead_letters": ("dead-letters",),
    "definitions": ("definitions",),
    "history": ("history", "rewind"),
    "links": ("federation", "shovels"),
    "messages": ("browse", "publish"),
    "migrate": ("migrate",),
    "moves": ("jobs", "move", "replay"),
    "parameters": ("global-parameters", "limits", "parameters"),
    "ping": ("ping",),
    "rabbitmqctl.main": ("rabbitmqctl",),
    "rates": ("rates",),
    "routes": ("explain", "unroutable"),
    "serve": ("serve",),
    "status": ("status",),
    "topology": ("bindings", "exchanges", "policies", "queues"),
    "transfers": ("messages",),
}
"""By the module of this package that defines them."""
_ALIASES = ("rabbitmqctl", "rabbitmq-diagnostics")
"""A link of such a name, to this program, runs `leveret rabbitmqctl`."""


class LazyGroup(click.Group):
    """Imports only the command that is run, so that `serve` pays for none of the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in COMMANDS.values() for name in names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in COMMANDS.items():
            if cmd_name in names:
                defined = import_module(f".{module}", __package__)
                command: click.Command = getattr(defined, cmd_name.replace("-", "_"))
                return command
        return None


def _show_version(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        from leveret.broker.server.server import BUILD

        click.echo(f"leveret {__version__} ({BUILD})")
        context.exit()


@click.group(cls=LazyGroup, context_settings={"max_content_width": 100})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def leveret() -> None:
    """Leveret, an AMQP 0-9-1 broker."""


def main() -> None:
    """Run the command. Whatever the user can put right is reported in one line."""
    if sys.argv[1:2] == ["serve"]:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # Until `serve` can answer it.
    if Path(sys.argv[0]).name in _ALIASES:
        sys.argv.insert(1, "rabbitmqctl")
    from leveret.broker.server.setting_types import SettingsError
    from leveret.storage.errors import StorageError

    try:
        sys.exit(leveret(prog_name="leveret", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _refuse(error.format_message(), error.exit_code)
    except (SettingsError, StorageError) as error:
        _refuse(str(error), 1)
    except click.Abort:
        sys.exit(130)


def _refuse(message: str, exit_code: int) -> None:
    from leveret.protocol.content.strings import printable

    click.echo(f"leveret: {printable(message)}", err=True)
    sys.exit(exit_code)
