"""Where each shard has its store: the first in the data folder, and the rest in folders there."""

import re
import shutil
from pathlib import Path

from leveret.storage.disks import files

_OF_A_SHARD = re.compile(r"shard-[1-9][0-9]*")
_OF_A_STORE = re.compile(
    rf"(\d{{20}}\.\w+|{files.CHECKPOINT}|{files.REACH}|{files.RESERVE}|{files.MEMBER})(\..*)?"
)
_DISCARDING = "discard.unfinished"


def shard_folder(data_dir: Path, shard: int) -> Path:
    return data_dir / f"shard-{shard}" if shard else data_dir


def other_folders(data_dir: Path) -> list[Path]:
    """Those that there are, apart from the first shard's."""
    found = [each for each in data_dir.glob("shard-*") if _OF_A_SHARD.fullmatch(each.name)]
    return sorted(found, key=lambda each: (len(each.name), each.name))


def discard_store(folder: Path) -> None:
    """No process may be using it."""
    (folder / _DISCARDING).touch()
    finish_discarding(folder)


def finish_discarding(folder: Path) -> None:
    """Call it before a folder is opened, as a crash may have left half of a store there."""
    if (folder / _DISCARDING).exists():
        for each in list(folder.iterdir()):
            if each.name.startswith("snapshot."):
                shutil.rmtree(each)
            elif _OF_A_STORE.fullmatch(each.name):
                each.unlink()
        (folder / _DISCARDING).unlink()
