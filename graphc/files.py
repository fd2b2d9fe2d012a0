"""Writing a file so that it appears whole, or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def _copy_access(old: Path, new: Path) -> None:
    """Give a file the owner, group, mode and access list of another, as far as that is allowed."""
    wanted = old.stat()
    if hasattr(os, "chown"):
        for owner, group in (-1, wanted.st_gid), (wanted.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
    shutil.copystat(old, new)
    os.utime(new)
    if new.stat().st_gid != wanted.st_gid:  # the group's rights were not meant for this one
        new.chmod(stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of what the path leads to, once it is complete."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    # Only its owner can enter the folder, whatever the mode of the file in it.
    with tempfile.TemporaryDirectory(prefix=".graphc-", dir=target.parent) as folder:
        with open(temporary := Path(folder, "new"), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.lexists(target):
            _copy_access(target, temporary)
        os.replace(temporary, target)
