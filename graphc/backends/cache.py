"""The disk cache: one checksummed file an entry, put in place by a rename, so it needs no lock."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import time
import warnings
from pathlib import Path

from graphc.config import config

_DIGEST_BYTES = 32
_ABANDONED_SECONDS = 3600
_WRITERS = 16
_KEY = re.compile(r"[0-9a-f]{64}")
_GENERATION = 2
"""Raise it when entries that earlier releases wrote can no longer be trusted."""


def key_for(*parts: object) -> str:
    return hashlib.sha256(repr((_GENERATION, parts)).encode(errors="backslashreplace")).hexdigest()


class DiskCache:
    """Maps keys to bytes. An entry that is damaged or cannot be written is simply not there."""

    def __init__(self) -> None:
        self._unwritable: set[Path] = set()
        self._room: dict[tuple[Path, int], int] = {}
        """What this process may write before it looks at the whole folder again."""

    @property
    def folder(self) -> Path:
        import platformdirs

        return Path(config.cache_dir or platformdirs.user_cache_dir("graphc")).expanduser()

    def _path(self, key: str) -> Path:
        if not _KEY.fullmatch(key):
            raise KeyError(f"a cache key is 64 hexadecimal digits, got {key!r}")
        return self.folder / f"{key}.bin"

    def keys(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.bin") if _KEY.fullmatch(path.stem))

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                status, content = os.fstat(file.fileno()), file.read()
        except OSError:
            return None
        # An entry is machine code, so one that another user could have written is not used.
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            return None
        digest, data = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(key.encode() + data).digest() != digest:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str, data: bytes, quietly: bool = False) -> None:
        path, temporary = self._path(key), None
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, temporary = tempfile.mkstemp(".part", "graphc-", self.folder)
            with open(descriptor, "wb") as file:
                file.write(hashlib.sha256(key.encode() + data).digest() + data)
            os.replace(temporary, path)
            if limit := config.cache_megabytes << 20:  # 0 turns binaries off, and empties nothing
                room = self._room.get((self.folder, limit), 0) - len(data) - _DIGEST_BYTES
                self._room[self.folder, limit] = room if room > 0 else self._trim(limit)
        except OSError as error:
            if temporary:
                self._remove(Path(temporary))
            if not quietly and self.folder not in self._unwritable:
                self._unwritable.add(self.folder)
                message = f"graphc cannot write to its cache in {self.folder}: {error.strerror}"
                warnings.warn(message, stacklevel=1)

    def _entries(self) -> list[tuple[float, int, Path]]:
        entries = []
        for key in self.keys():
            with contextlib.suppress(OSError):
                status = self._path(key).stat()
                entries.append((status.st_mtime, status.st_size, self._path(key)))
        return sorted(entries)

    def size(self) -> int:
        return sum(size for _, size, _ in self._entries())

    def _trim(self, limit: int) -> int:
        """Remove the oldest entries over the limit, and what killed writers left.

        Return a share of the room that is left, as other processes may be filling it too.
        """
        entries = self._entries()
        excess = sum(size for _, size, _ in entries) - limit
        for _, size, path in entries:
            if excess > 0:
                self._remove(path)
                excess -= size
        for path in self.folder.glob("graphc-*.part"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        return -excess // _WRITERS

    @staticmethod
    def _remove(path: Path) -> None:
        with contextlib.suppress(OSError):
            path.unlink()

    def clear(self, key: str | None = None) -> None:
        """Remove one entry, or all. Other files in the folder are left alone."""
        for each in self.keys() if key is None else [key]:
            self._remove(self._path(each))


cache = DiskCache()
