"""`leveret users`, `permissions`, `topic-permissions` and `vhosts`."""

import sys
import time

import click

from leveret.broker.cli.api import IF_PRESENT, Api, ConditionFailed
from leveret.broker.cli.changes import delete
from leveret.broker.cli.output import report_done, report_list
from leveret.broker.cli.remote import given, remote, yes_option


@click.group(invoke_without_command=True)
@remote
def users(api: Api) -> None:
    """List users, or add, change or delete one."""
    report_list(
        api.get("users"),
        {"name": "name", "tags": "tags", "password": lambda user: bool(user["password_hash"])},
        empty="No users.",
    )


_password_hash = click.option(
    "--password-hash", help="In place of a password: its hash, as in definitions, or '' for none."
)


def _secret(password_hash: str | None) -> dict[str, str]:
    if password_hash is None:
        return {"password": ask_new_password()}
    return {"password_hash": password_hash}


@users.command("add")
@click.argument("name")
@click.option("--tag", "tags", multiple=True, help="Such as management or administrator.")
@_password_hash
@remote
def add_user(api: Api, name: str, tags: tuple[str, ...], password_hash: str | None) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    body = {**_secret(password_hash), "tags": ",".join(tags)}
    if not api.create("users", name, body=body):
        raise ConditionFailed(f"user '{name}' exists; see `leveret users passwd` and `tag`")
    report_done(f"Added user '{name}'. Let it into a virtual host with `leveret permissions set`.")


@users.command("passwd")
@click.argument("name")
@_password_hash
@remote
def change_password(api: Api, name: str, password_hash: str | None) -> None:
    """Change a password. It is asked for, or read from standard input."""
    api.put("users", name, body=_secret(password_hash), headers=IF_PRESENT)
    report_done(f"Changed the password of '{name}'.")


@users.command("tag")
@click.argument("name")
@click.argument("tags", nargs=-1)
@remote
def tag_user(api: Api, name: str, tags: tuple[str, ...]) -> None:
    """Replace a user's tags. Once it is tagged `protected`, the API refuses to change it."""
    api.put("users", name, body={"tags": ",".join(tags)}, headers=IF_PRESENT)
    report_done(f"Set the tags of '{name}'.")


@users.command("delete")
@click.argument("name")
@yes_option
@remote
def delete_user(api: Api, name: str, yes: bool) -> None:
    """Delete a user, and close its connections."""
    delete(api, f"user '{name}'", "users", name, yes=yes)


def ask_new_password() -> str:
    if sys.stdin.isatty():
        return str(
            click.prompt("New password", hide_input=True, confirmation_prompt=True, err=True)
        )
    if password := sys.stdin.readline().rstrip("\r\n"):
        return password
    raise click.UsageError("give the new password on standard input")


@click.group(invoke_without_command=True)
@remote
def permissions(api: Api) -> None:
    """List permissions, or set or delete a user's."""
    report_list(
        api.filtered("permissions"),
        {field: field for field in ("vhost", "user", "configure", "write", "read")},
        empty="No permissions. Grant some with `leveret permissions set USER '.*' '.*' '.*'`.",
    )


@permissions.command("set")
@click.argument("name", metavar="USER")
@click.argument("configure")
@click.argument("write")
@click.argument("read")
@remote
def set_permissions(api: Api, name: str, **patterns: str) -> None:
    """Say by three patterns which names a user may configure, write to and read from."""
    done = api.set("permissions", api.vhost, name, body=patterns)
    report_done(f"{done} the permissions of '{name}' in '{api.vhost}'.")


@permissions.command("delete")
@click.argument("name", metavar="USER")
@remote
def delete_permissions(api: Api, name: str) -> None:
    """Keep a user out of the virtual host."""
    api.delete("permissions", api.vhost, name)
    report_done(f"Deleted the permissions of '{name}' in '{api.vhost}'.")


@click.group("topic-permissions", invoke_without_command=True)
@remote
def topic_permissions(api: Api) -> None:
    """List the permissions for routing keys of topic exchanges, or set or delete a user's."""
    report_list(
        api.filtered("topic-permissions"),
        {field: field for field in ("vhost", "user", "exchange", "write", "read")},
        empty="No topic permissions, so every routing key is allowed.",
    )


@topic_permissions.command("set")
@click.argument("name", metavar="USER")
@click.argument("exchange")
@click.argument("write")
@click.argument("read")
@remote
def set_topic_permissions(api: Api, name: str, **fields: str) -> None:
    """Say by two patterns which routing keys a user may publish with, and bind with."""
    api.put("topic-permissions", api.vhost, name, body=fields)
    report_done(f"Set the permissions of '{name}' for the topics of '{fields['exchange']}'.")


@topic_permissions.command("delete")
@click.argument("name", metavar="USER")
@click.argument("exchange", required=False)
@remote
def delete_topic_permissions(api: Api, name: str, exchange: str | None) -> None:
    """Allow a user every routing key, of one exchange or of all."""
    api.delete("topic-permissions", api.vhost, name, *([] if exchange is None else [exchange]))
    report_done(f"Deleted the topic permissions of '{name}' in '{api.vhost}'.")


@click.group(invoke_without_command=True)
@remote
def vhosts(api: Api) -> None:
    """List virtual hosts, or add, change, move, protect or delete one."""
    listed = api.get("vhosts")
    report_list(
        listed,
        {
            "name": "name",
            **({"shard": "shard"} if any(each.get("shard") for each in listed) else {}),
            "ready": lambda vhost: vhost.get("messages_ready", 0),
            "unacked": lambda vhost: vhost.get("messages_unacknowledged", 0),
            "protected": "protected_from_deletion",
            "description": "description",
        },
        empty="No virtual hosts. Add one with `leveret vhosts add NAME`.",
    )


_POLL_S = 0.05
_description = click.option("--description", help="What it is for.")
_tags = click.option("--tags", help="Separated by commas.")
_default_queue_type = click.option(
    "--default-queue-type", help="The type of durable queues that do not name one."
)


def _metadata(fields: dict[str, str | None]) -> dict[str, object]:
    return {
        key: [tag.strip() for tag in value.split(",") if tag.strip()] if key == "tags" else value
        for key, value in given(fields).items()
    }


@vhosts.command("add")
@click.argument("name")
@_description
@_tags
@_default_queue_type
@click.option("--shard", type=int, help="Its shard, if not the one with the fewest.")
@remote
def add_vhost(api: Api, name: str, **fields: str | None) -> None:
    """Add a virtual host. Fails if there is one of that name with other settings."""
    if api.create("vhosts", name, body=_metadata(fields)):
        report_done(f"Added virtual host '{name}'.")
    elif _metadata(fields).items() <= api.get("vhosts", name).items():
        report_done(f"Virtual host '{name}' exists already.")
    else:
        raise ConditionFailed(f"virtual host '{name}' exists; see `leveret vhosts change`")


@vhosts.command("change")
@click.argument("name")
@_description
@_tags
@_default_queue_type
@click.option("--tracing/--no-tracing", default=None, help="Turn the firehose on or off.")
@remote
def change_vhost(api: Api, name: str, tracing: bool | None, **fields: str | None) -> None:
    """Change the settings that are given, and keep the others."""
    body = _metadata(fields) | ({} if tracing is None else {"tracing": tracing})
    api.put("vhosts", name, body=body, headers=IF_PRESENT)
    report_done(f"Changed virtual host '{name}'.")


@vhosts.command("move")
@click.argument("name")
@click.argument("shard", type=int)
@remote
def move_vhost(api: Api, name: str, shard: int) -> None:
    """Carry a virtual host to another shard, with its messages. Its clients have to reconnect.

    The move goes on if this command is stopped. Name the old shard to call it off.
    """
    placement = api.put("vhosts", name, "shard", body={"shard": shard})
    while not placement["settled"]:
        time.sleep(_POLL_S)
        placement = api.get("vhosts", name, "shard")
    if placement["shard"] != shard:
        reason = placement["error"] or "the move was called off"
        raise click.ClickException(f"'{name}' stays on shard {placement['shard']}: {reason}")
    report_done(f"Virtual host '{name}' is on shard {shard}.")


@vhosts.command("protect")
@click.argument("name")
@remote
def protect_vhost(api: Api, name: str) -> None:
    """Have the broker refuse to delete a virtual host."""
    api.post("vhosts", name, "deletion", "protection", body={})
    report_done(f"Virtual host '{name}' is protected from deletion.")


@vhosts.command("unprotect")
@click.argument("name")
@remote
def unprotect_vhost(api: Api, name: str) -> None:
    """Let a virtual host be deleted again."""
    api.delete("vhosts", name, "deletion", "protection")
    report_done(f"Virtual host '{name}' can be deleted.")


@vhosts.command("delete")
@click.argument("name")
@yes_option
@remote
def delete_vhost(api: Api, name: str, yes: bool) -> None:
    """Delete a virtual host and all that is in it."""
    delete(api, f"virtual host '{name}'", "vhosts", name, yes=yes)
