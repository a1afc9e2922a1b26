"""What any node knows of its own process and disk, whether or not it serves clients."""

from typing import Annotated

from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Text = Annotated[str, Meta(max_length=64)]


class NodeStats(Struct, frozen=True, kw_only=True):
    """Under the names that RabbitMQ's API has for them. A follower sends its own to its leader."""

    version: _Text
    """Leveret's."""
    rabbitmq_version: _Text
    erlang_version: _Text
    os_pid: _Text
    uptime: _Count
    processors: _Count
    proc_used: _Count
    context_switches: _Count
    gc_num: _Count
    run_queue: _Count = 0
    fd_used: _Count
    fd_total: _Count
    sockets_used: _Count = 0
    sockets_total: _Count
    mem_used: _Count
    mem_resident: _Count
    mem_limit: _Count
    mem_alarm: bool
    disk_free: _Count
    disk_free_limit: _Count
    disk_free_alarm: bool

    def alarms(self) -> list[str]:
        states = {"memory": self.mem_alarm, "disk": self.disk_free_alarm}
        return [name for name, is_set in states.items() if is_set]
