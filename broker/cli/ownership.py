"""Working as root in a data folder that is another user's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def keeping_the_owner(folder: Path) -> Iterator[None]:
    """The broker could not read files that root had made in its folder."""
    owner = folder.stat()  # This fails if it is missing, where a LocalDisk would create it.
    try:
        yield
    finally:
        for path in folder.iterdir() if os.geteuid() == 0 != owner.st_uid else []:
            made = path.lstat()
            if made.st_uid == 0 and made.st_nlink == 1:  # A second link may be to any file.
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
