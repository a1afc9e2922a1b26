"""Backups of a store that has no event loop."""

from io import BytesIO

from leveret.storage.backup import BackupChain, BackupWriter
from leveret.storage.formats.backup import Base, read_base


def write(snapshot, earlier=None, between_parts=lambda: None):
    """The bytes of a backup of a snapshot that is taken, which adds to an `earlier` one."""
    snapshot.prepare()
    base = read_base("earlier", BytesIO(earlier)) if earlier else Base()
    data = b""
    for part in BackupWriter(snapshot, base, 0, "test").parts():
        between_parts()
        data += b"".join(part)
    return data


def restore(disk, *backups):
    chain = BackupChain(disk)
    for backup in backups:
        chain.read("backup", BytesIO(backup).read)
    chain.install({})
    return disk
