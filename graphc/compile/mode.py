"""Which rewrites a function gets, and which backend runs it."""

from __future__ import annotations

import copy
from typing import Self

from graphc.config import config


class Mode:
    """``linker`` is ``"auto"``, ``"numpy"`` or ``"opencl"``; ``optimizer`` is a tag or ``None``."""

    def __init__(self, linker: str = "auto", optimizer: str | None = "fast_run") -> None:
        self.linker = linker
        self.include = frozenset([optimizer] if optimizer else [])
        self.exclude: frozenset[str] = frozenset()

    def including(self, *tags: str) -> Self:
        """Return this mode with the rules of these names or tags added."""
        mode = copy.copy(self)
        mode.include, mode.exclude = self.include.union(tags), self.exclude.difference(tags)
        return mode

    def excluding(self, *tags: str) -> Self:
        """Return this mode without the rules of these names or tags."""
        mode = copy.copy(self)
        mode.include, mode.exclude = self.include.difference(tags), self.exclude.union(tags)
        return mode


MODES = {
    "FAST_RUN": Mode(),
    "FAST_COMPILE": Mode("numpy", "fast_compile"),
    "NUMPY": Mode("numpy"),
    "OPENCL": Mode("opencl"),
}


def get_mode(mode: Mode | str | None) -> Mode:
    """Return the mode of this name; ``None`` means ``config.mode``."""
    mode = config.mode if mode is None else mode
    return mode if isinstance(mode, Mode) else MODES[mode]


def get_default_mode() -> Mode:
    return get_mode(None)
