"""Replacing a damaged folder's state with what a scan found whole.

The rename of a new checkpoint is the one step that changes what the folder holds. Before it, only
files that no checkpoint lists are added; after it, only such files are removed. So a repair can be
interrupted anywhere, and run again.
"""

from contextlib import closing

from xxhash import xxh32_hexdigest

from leveret.storage.disks import files
from leveret.storage.flush import Flush
from leveret.storage.formats.log import begin_log
from leveret.storage.repair.damage_scan import DamageScan, read_what_remains


def keep_evidence(scan: DamageScan) -> list[str]:
    """Copy each damaged file, and return the names of the copies.

    A copy is named after its content, so that a later repair overwrites none.
    """
    disk, copies = scan.disk, []
    found = [*scan.damage, scan.tear] if scan.tear else scan.damage
    for name in sorted({each.name for each in found}.intersection(disk.names())):
        data = read_what_remains(disk, name)
        copies.append(f"{name}.damaged-{xxh32_hexdigest(data)}")
        with closing(disk.open(copies[-1])) as file:
            file.write(0, [data])
            file.sync()
    disk.sync_names()
    return copies


def rewrite(scan: DamageScan) -> None:
    """Write `scan.contents` as a checkpoint, with an empty log after it."""
    disk, contents = scan.disk, scan.contents
    damaged = {each.name for each in scan.damage}
    while contents.pager.discarded:
        contents.pager.forget_discarded()
    vacated = [pack for pack in contents.packs.values() if pack.name in damaged]
    pages = [page for pack in vacated for page in pack.pages if page is not None]
    packs, segments = files.numbers(disk, files.PACK), files.numbers(disk, files.LOG)
    position = max([scan.position, *segments]) + 1

    number = max([0, *packs, *scan.checkpoint.packs]) + 1
    flush = Flush(contents, [*contents.pager.unwritten, *pages], number, spill=True)
    flush.add_checkpoint(scan.checkpoint.salt, position, scan.epoch, vacated)
    flush.write(disk)
    assert flush.checkpoint is not None

    begin_log(disk, position)
    for number in segments:
        disk.remove(files.numbered(files.LOG, number))
    for number in set(packs).difference(flush.checkpoint.packs):
        disk.remove(files.numbered(files.PACK, number))
    disk.sync_names()
