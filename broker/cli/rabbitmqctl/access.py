"""Users, permissions, virtual hosts, and their limits."""

import sys
from contextlib import suppress
from typing import Any

import click

from leveret.broker.auth import passwords
from leveret.broker.cli import access, parameters
from leveret.broker.cli.api import IF_PRESENT, ConditionFailed, NotFound
from leveret.broker.cli.rabbitmqctl.formats import Advice, Report, Result, Table, compact, table
from leveret.broker.cli.rabbitmqctl.node import local_name
from leveret.broker.cli.rabbitmqctl.table import Ctl, Exit, Failure, command, json_object

_RIGHTS = "configure", "write", "read"
_TOPIC_RIGHTS = "exchange", "write", "read"
_GRANT_ADVICE = (
    "Done. Don't forget to grant the user permissions to some virtual hosts! "
    "See 'rabbitmqctl help set_permissions' to learn more."
)


def _password(given: str | None) -> str:
    if given is not None:
        return given
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, err=True))
    if password := sys.stdin.readline().rstrip("\r\n"):
        return password
    raise Failure(Exit.DATA, "give the password as an argument, or on standard input")


@command('Adding user "{user}" ...')
def add_user(
    ctl: Ctl, user: str, password: str | None = None, *, pre_hashed_password: bool = False
) -> Result:
    field = "password_hash" if pre_hashed_password else "password"
    if not ctl.api.create("users", user, body={field: _password(password), "tags": ""}):
        raise Failure(Exit.SOFTWARE, f'User "{user}" already exists')
    return Advice([_GRANT_ADVICE], {"message": _GRANT_ADVICE, "node": local_name(), "status": "ok"})


@command('Authenticating user "{user}" ...')
def authenticate_user(ctl: Ctl, user: str, password: str | None = None) -> Result:
    login = {"username": user, "password": _password(password)}
    outcome = ctl.api.post("auth", "check", body=login)
    if outcome["accepted"]:
        return "Success"
    raise Failure(Exit.DATA, f'failed to authenticate user "{user}": {outcome["reason"]}')


@command("Will clear the cache of the authentication backends ...")
def clear_auth_backend_cache(ctl: Ctl) -> None:
    ctl.api.delete("auth", "cache")


@command('Changing password for user "{user}" ...', no_user=Exit.NO_USER)
def change_password(ctl: Ctl, user: str, password: str | None = None) -> None:
    ctl.api.put("users", user, body={"password": _password(password)}, headers=IF_PRESENT)


@command('Clearing password for user "{user}" ...', no_user=Exit.UNAVAILABLE)
def clear_password(ctl: Ctl, user: str) -> None:
    ctl.run(access.change_password, name=user, password_hash="")


@command("Will hash provided password")
def hash_password(ctl: Ctl, password: str | None = None) -> Result:
    return passwords.hash_password(_password(password))


@command('Setting tags for user "{user}" to [{tags}] ...', no_user=Exit.NO_USER)
def set_user_tags(ctl: Ctl, user: str, *tags: str) -> None:
    ctl.run(access.tag_user, name=user, tags=tags)


@command('Deleting user "{user}" ...', no_user=Exit.OK)
def delete_user(ctl: Ctl, user: str) -> None:
    ctl.run(access.delete_user, name=user, yes=True)


@command("Listing users ...")
def list_users(ctl: Ctl) -> Result:
    return Table(("user", "tags"), [[each["name"], each["tags"]] for each in ctl.run(access.users)])


_GRANTING: dict[str, Any] = {"no_user": Exit.NO_USER, "no_vhost": Exit.UNAVAILABLE}


@command('Setting permissions for user "{user}" in vhost "{vhost}" ...', **_GRANTING)
def set_permissions(ctl: Ctl, user: str, configure: str, write: str, read: str) -> None:
    ctl.run(access.set_permissions, name=user, configure=configure, write=write, read=read)


@command('Setting permissions for user "{user}" in all virtual hosts ...', no_user=Exit.NO_USER)
def set_permissions_globally(ctl: Ctl, user: str, configure: str, write: str, read: str) -> None:
    for vhost in ctl.run(access.vhosts):
        set_permissions(Ctl(vhost["name"], ctl.timeout_s), user, configure, write, read)


@command('Clearing permissions for user "{user}" in vhost "{vhost}" ...', **_GRANTING)
def clear_permissions(ctl: Ctl, user: str) -> None:
    with suppress(NotFound):
        ctl.run(access.delete_permissions, name=user)


@command('Listing permissions for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def list_permissions(ctl: Ctl) -> Result:
    return table(ctl.run(access.permissions), "user", *_RIGHTS)


@command('Listing permissions for user "{user}" ...', no_user=Exit.UNAVAILABLE)
def list_user_permissions(ctl: Ctl, user: str) -> Result:
    return table(_of_user(ctl, access.permissions, user), "vhost", *_RIGHTS)


@command(
    'Setting topic permissions on "{exchange}" for user "{user}" in vhost "{vhost}" ...',
    **_GRANTING,
)
def set_topic_permissions(ctl: Ctl, user: str, exchange: str, write: str, read: str) -> None:
    ctl.run(access.set_topic_permissions, name=user, exchange=exchange, write=write, read=read)


def _clearing_topics(exchange: str | None, **_: object) -> str:
    scope = "" if exchange is None else ' on "{exchange}"'
    return "Clearing topic permissions" + scope + ' for user "{user}" in vhost "{vhost}" ...'


@command(_clearing_topics, **_GRANTING)
def clear_topic_permissions(ctl: Ctl, user: str, exchange: str | None = None) -> None:
    with suppress(NotFound):
        ctl.run(access.delete_topic_permissions, name=user, exchange=exchange)


@command('Listing topic permissions for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def list_topic_permissions(ctl: Ctl) -> Result:
    return table(ctl.run(access.topic_permissions), "user", *_TOPIC_RIGHTS)


@command('Listing topic permissions for user "{user}" ...', no_user=Exit.UNAVAILABLE)
def list_user_topic_permissions(ctl: Ctl, user: str) -> Result:
    granted = _of_user(ctl, access.topic_permissions, user)
    return table(granted, "vhost", *_TOPIC_RIGHTS)._replace(has_headers=False)


def _of_user(ctl: Ctl, listing: click.Command, user: str) -> list[Any]:
    return [each for each in ctl.run_globally(listing) if each.get("user") == user]


@command('Adding vhost "{vhost}" ...')
def add_vhost(
    ctl: Ctl,
    vhost: str,
    *,
    description: str | None = None,
    tags: str | None = None,
    default_queue_type: str | None = None,
) -> None:
    metadata = {"description": description, "tags": tags, "default_queue_type": default_queue_type}
    with suppress(ConditionFailed):  # One that exists is left as it is.
        ctl.run(access.add_vhost, name=vhost, **metadata)


@command('Updating metadata of vhost "{vhost}" ...', no_vhost=Exit.DATA)
def update_vhost_metadata(
    ctl: Ctl,
    vhost: str,
    *,
    description: str | None = None,
    tags: str | None = None,
    default_queue_type: str | None = None,
    protected_from_deletion: bool | None = None,
) -> None:
    metadata = {"description": description, "tags": tags, "default_queue_type": default_queue_type}
    ctl.run(access.change_vhost, name=vhost, **metadata)
    if protected_from_deletion is not None:
        change = access.protect_vhost if protected_from_deletion else access.unprotect_vhost
        ctl.run(change, name=vhost)


@command('Starting tracing for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def trace_on(ctl: Ctl) -> Result:
    ctl.run(access.change_vhost, name=ctl.api.vhost, tracing=True)
    return f"Trace enabled for vhost {ctl.api.vhost}"


@command('Stopping tracing for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def trace_off(ctl: Ctl) -> Result:
    ctl.run(access.change_vhost, name=ctl.api.vhost, tracing=False)
    return f"Trace disabled for vhost {ctl.api.vhost}"


@command('Setting tags for virtual host "{vhost}" to [{tags}] ...', no_vhost=Exit.DATA)
def set_vhost_tags(ctl: Ctl, vhost: str, *tags: str) -> None:
    ctl.run(access.change_vhost, name=vhost, tags=",".join(tags))


@command(
    'Protecting virtual host "{vhost}" from removal by updating its metadata...',
    no_vhost=Exit.DATA,
)
def enable_vhost_deletion_protection(ctl: Ctl, vhost: str) -> None:
    ctl.run(access.protect_vhost, name=vhost)


@command(
    'Removing deletion protection from virtual host "{vhost}" by updating its metadata...',
    no_vhost=Exit.DATA,
)
def disable_vhost_deletion_protection(ctl: Ctl, vhost: str) -> None:
    ctl.run(access.unprotect_vhost, name=vhost)


@command('Deleting vhost "{vhost}" ...', no_vhost=Exit.DATA)
def delete_vhost(ctl: Ctl, vhost: str) -> None:
    try:
        ctl.run(access.delete_vhost, name=vhost, yes=True)
    except ConditionFailed as error:
        raise Failure(Exit.DATA, error.message) from None


@command('Setting user limits to "{limits}" for user "{user}" ...', no_user=Exit.UNAVAILABLE)
def set_user_limits(ctl: Ctl, user: str, limits: str) -> None:
    ctl.run(parameters.set_limits, definition=json_object(limits), of_user=user)


def _clearing_limits(limit: str, **_: object) -> str:
    which = "all limits" if limit == "all" else '"{limit}" limit'
    return "Clearing " + which + ' for user "{user}" ...'


@command(_clearing_limits, no_user=Exit.UNAVAILABLE)
def clear_user_limits(ctl: Ctl, user: str, limit: str) -> None:
    ctl.run(parameters.delete_limits, names=() if limit == "all" else (limit,), of_user=user)


def _listing_user_limits(is_global: bool, **_: object) -> str:
    return "Listing limits for " + ("all users ..." if is_global else 'user "{user}" ...')


@command(_listing_user_limits, no_user=Exit.UNAVAILABLE)
def list_user_limits(ctl: Ctl, *, user: str = "guest", is_global: bool = False) -> Result:
    limits = _limits(ctl, "user")
    return _limits_table("user", limits) if is_global else limits.get(user, "{}")


@command('Setting vhost limits to "{limits}" for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def set_vhost_limits(ctl: Ctl, limits: str) -> None:
    """Unlike a user's, they replace those that it had."""
    value = json_object(limits)
    ctl.run(
        parameters.set_parameter, component="vhost-limits", name="limits", value=value, yes=True
    )


@command('Clearing vhost "{vhost}" limits ...')
def clear_vhost_limits(ctl: Ctl) -> None:
    ctl.run(parameters.delete_parameter, component="vhost-limits", name="limits", yes=True)


def _listing_vhost_limits(is_global: bool, **_: object) -> str:
    return "Listing limits for " + ("all vhosts ..." if is_global else 'vhost "{vhost}" ...')


@command(_listing_vhost_limits)
def list_vhost_limits(ctl: Ctl, *, is_global: bool = False) -> Result:
    limits = _limits(ctl, "vhost")
    if is_global or ctl.vhost not in limits:
        return _limits_table("vhost", limits if is_global else {})
    value = limits[ctl.vhost]
    return Report([value], {"node": local_name(), "result": "ok", "value": value})


def _limits(ctl: Ctl, holder: str) -> dict[str, str]:
    listed = ctl.run_globally(parameters.limits)
    return {each[holder]: compact(each["value"]) for each in listed if holder in each}


def _limits_table(holder: str, limits: dict[str, str]) -> Table:
    return Table((holder, "limits"), [[name, value] for name, value in limits.items()])
