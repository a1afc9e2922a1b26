"""What mirroring needs of the log's files: reading records back, and cutting a tail off."""

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.formats.checkpoint import read_checkpoint
from leveret.storage.formats.log import Segment, batch_header
from leveret.storage.formats.reach import read_reach, reset_reach
from leveret.storage.recovery import needed_segments


def read_records(disk: Disk, salt: int, start: int, end: int) -> list[bytes]:
    """Batches' records from position `start`, up to `end` or the end of their segment.

    Empty if the log does not hold `start`. Both positions must lie between atomic units.
    """
    found = []
    try:
        segment = Segment(disk, salt, needed_segments(disk, start)[0])
    except FileNotFoundError:  # A checkpoint has just made it needless.
        return []
    for batch in segment.batches():
        if batch.position <= start < min(batch.end_position, end):
            found.append(batch.records[start - batch.position : end - batch.position])
            start += len(found[-1])
    return found


def cut_log(disk: Disk, position: int) -> None:
    """Make a closed store forget all after a position. A crash leaves a prefix of the log."""
    checkpoint = read_checkpoint(disk)
    assert position >= checkpoint.earliest_cut()
    reset_reach(disk, min(position, read_reach(disk)))
    numbers = files.numbers(disk, files.LOG)
    while numbers[-1] > position:
        disk.remove(files.numbered(files.LOG, numbers.pop()))
        disk.sync_names()
    segment = Segment(disk, checkpoint.salt, numbers[-1])
    for batch in segment.batches():
        if batch.end_position > position or batch.position > position:
            kept = [segment.data[len(files.HEADER) : batch.offset]]
            if batch.position < position:
                records = [batch.records[: position - batch.position]]
                place = checkpoint.salt, segment.number, batch.offset
                kept += [batch_header(place, batch.position, batch.epoch, records), *records]
            files.replace(disk, segment.name, kept)
            return
