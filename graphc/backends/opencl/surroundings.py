"""What PoCL needs of the machine. It aborts the process when that is missing, so graphc looks first."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from graphc.errors import DeviceError

POCL = "Portable Computing Language"
_BUILD_BYTES = 1 << 21
"""More than PoCL writes for one program."""


def is_pocl(platform: str) -> bool:
    return POCL in platform


def is_bundled(platform: str) -> bool:
    """Say whether a platform's description is that of PoCL's wheel."""
    return (
        is_pocl(platform)
        and "RELOC" in platform
        and "DISTRO" in platform
        and "debian" not in platform
    )


def _working_folder() -> Path:
    if named := os.environ.get("POCL_CACHE_DIR"):
        return Path(named)
    if caches := os.environ.get("XDG_CACHE_HOME"):
        return Path(caches, "pocl", "kcache")
    home = os.environ.get("HOME")
    return Path(f"{home}/.cache" if home else tempfile.gettempdir(), "pocl", "kcache")


class Surroundings:
    """Those of a platform that is about to be loaded, which is when PoCL settles on its folder."""

    def __init__(self, platform: str) -> None:
        self.folder = _working_folder() if is_pocl(platform) else None
        # Other builds of PoCL may bring a linker of their own.
        self.needs_linker = is_bundled(platform) or bool(self.folder and shutil.which("ld"))

    def check(self) -> None:
        """Raise ``DeviceError`` unless a program could be built now."""
        if self.needs_linker:
            try:
                subprocess.run(["ld", "-v"], check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise DeviceError(
                    f"PoCL needs the linker `ld` on the PATH, so install binutils ({error})"
                ) from None
        if self.folder:
            try:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=self.folder) as file:
                    file.write(bytes(_BUILD_BYTES))
            except OSError as error:
                raise DeviceError(
                    f"PoCL cannot write to {self.folder} ({error.strerror}); make room there, or "
                    "name another folder in POCL_CACHE_DIR"
                ) from None
