"""The file that makes a data folder a member of a cluster."""

from typing import NamedTuple

import msgspec

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.errors import CorruptionError, StorageError


class Point(NamedTuple):
    """A place in a cluster's log. Of two, the greater is the later."""

    epoch: int
    """That of the leader who wrote the log just before this position."""
    position: int


ORIGIN = Point(0, 0)


class Identity(msgspec.Struct):
    member: str
    cluster: str | None = None
    name: str | None = None
    """The node's, if it was given one."""
    committed: Point = ORIGIN
    """The log up to here is known to be committed. More of it may be."""


def read_identity(disk: Disk) -> Identity | None:
    if files.MEMBER not in disk.names():
        return None
    path, data = disk.path(files.MEMBER), disk.read(files.MEMBER)
    files.check_header(path, data)
    try:
        return msgspec.json.decode(data[len(files.HEADER) :], type=Identity)
    except msgspec.DecodeError as error:
        raise CorruptionError(path, len(files.HEADER), str(error)) from None


def write_identity(disk: Disk, identity: Identity) -> None:
    files.replace(disk, files.MEMBER, [msgspec.json.encode(identity)])


def refuse_member(disk: Disk) -> None:
    """A member that was changed behind its cluster's back could be elected, and lose data."""
    identity = read_identity(disk)
    if identity is not None and identity.cluster is not None:
        raise StorageError(
            f"{disk.path('')} belongs to a cluster. Start it with --etcd, or empty it to copy the "
            f"leader's data afresh, or delete {disk.path(files.MEMBER)} to leave the cluster"
        )
