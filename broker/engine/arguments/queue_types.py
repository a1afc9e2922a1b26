"""The types of queue, and all that differs between them but for which arguments they take."""

from dataclasses import dataclass
from typing import Final, final

from leveret.protocol.content.tables import Table

CLASSIC: Final = "classic"
QUORUM: Final = "quorum"
STREAM: Final = "stream"


@final
@dataclass(frozen=True)
class QueueType:
    """The defaults are those of a classic queue."""

    name: str
    stores_all: bool = False
    """It must be durable, shared and named by its client, and stores transient messages too."""
    is_log: bool = False
    """Consumers read from an offset and take nothing. Only retention removes messages."""
    counts_failures: bool = False
    """Even without a retry delay."""
    default_delivery_limit: int = -1
    """Unlike a limit that is set, it drops no message."""
    priorities: int = 0
    """The highest, if that is not for an argument to say."""
    default_priority: int = 0
    dead_letters_refused: bool = True
    """Whether it honours reject-publish-dlx. If not, that means drop-head, as in RabbitMQ."""
    allows_global_prefetch: bool = True
    allows_local_random: bool = True
    """Whether it can be bound to an x-local-random exchange."""
    allows_exclusive_consumer: bool = True
    """If not, the flag is ignored."""
    allows_get_beside_single_active: bool = True
    prefers_newcomer: bool = False
    """A consumer of higher priority takes over from the single active one."""


QUEUE_TYPES: Final = {
    CLASSIC: QueueType(CLASSIC),
    QUORUM: QueueType(
        QUORUM,
        stores_all=True,
        counts_failures=True,
        default_delivery_limit=20,
        priorities=31,
        default_priority=4,
        dead_letters_refused=False,
        allows_global_prefetch=False,
        allows_local_random=False,
        allows_exclusive_consumer=False,
        allows_get_beside_single_active=False,
        prefers_newcomer=True,
    ),
    STREAM: QueueType(
        STREAM,
        stores_all=True,
        is_log=True,
        allows_global_prefetch=False,
        allows_local_random=False,
        allows_exclusive_consumer=False,
    ),
}


def queue_type(arguments: Table) -> str:
    """The name that these arguments give, which may be no type's if they are unchecked."""
    return str(arguments.get("x-queue-type", CLASSIC))
