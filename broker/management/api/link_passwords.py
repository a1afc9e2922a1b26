"""Who may read the passwords in a link's URIs, and which edits keep them for those who may not."""

from msgspec import Struct
from msgspec.structs import replace

from leveret.broker.definitions.masks import MASK, masked, passwords_in, unmasked
from leveret.broker.engine.vhosts.parameters import Parameters
from leveret.broker.links.components import SHOVEL, UPSTREAM
from leveret.broker.links.definitions import read_shovel, read_upstream
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.routes import Level
from leveret.protocol.content.errors import precondition_failed


class _Wanted(Struct):
    secrets: bool = True


def wants_secrets(call: Call) -> bool:
    return call.query(_Wanted).secrets


def readable(call: Call, parameters: Parameters, component: str, name: str) -> object:
    """A parameter's value, as far as the user may know it. Even its hash would test a guess."""
    value = parameters.of(component)[name]
    return value if _may_read(call, parameters.author(component, name)) else masked(value)


def shown(call: Call, parameters: Parameters, component: str, name: str) -> object:
    value = readable(call, parameters, component, name)
    return value if wants_secrets(call) else masked(value)


def edited(call: Call, component: str, name: str, value: object) -> tuple[object, str]:
    """The value to store in place of this one, and its author. Raises ChannelError."""
    if component not in (SHOVEL, UPSTREAM) or MASK not in passwords_in(value):
        return value, call.author()
    parameters = call.vhost().parameters
    stored, author = parameters.of(component).get(name), parameters.author(component, name)
    restored = unmasked(value, stored)
    if _may_read(call, author):
        return restored, call.author()
    # Only what the user can see is compared, so that the answer confirms no guess.
    if _purpose(component, _with_plain_masks(value)) != _purpose(component, masked(stored)):
        raise precondition_failed(
            f"{component} '{name}' has another user's passwords, so you may change only its "
            f"prefetch count and reconnect-delay, unless you give your own in place of {MASK}"
        )
    return restored, author


def _may_read(call: Call, author: str) -> bool:
    """A user of another backend may have the author's name, and is somebody else."""
    is_author = call.is_stored_user() and call.user.name == author
    return is_author or Level.ADMINISTRATOR.admits(call.user)


def _with_plain_masks(value: object) -> object:
    """A tool may have percent-encoded them."""
    return masked(value) if set(passwords_in(value)) == {MASK} else value


def _purpose(component: str, value: object) -> object:
    """All of a link's definition but its pace."""
    if component == SHOVEL:
        return replace(read_shovel(value), src_prefetch_count=0, reconnect_delay=0)
    return replace(read_upstream(value), prefetch_count=0, reconnect_delay=0)
