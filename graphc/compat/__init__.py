"""Running Theano's programs: after ``install()``, ``import theano`` resolves to graphc.

``pytest -p graphc.compat`` does the same for a test suite.
"""

from __future__ import annotations

import multiprocessing.spawn
import sys
from typing import Any

from graphc.compat import flags, legacy
from graphc.compat.finder import TheanoFinder, TheanoModule

__all__ = ["install"]


class _Installer:
    """Sent first to each spawned child, where unpickling it installs the aliases."""

    def __init__(self, legacy_names: bool) -> None:
        self.legacy_names = legacy_names

    def __reduce__(self) -> tuple[Any, ...]:
        return install, (self.legacy_names,)


_preparation_data = multiprocessing.spawn.get_preparation_data


def install(legacy_names: bool = False) -> None:
    """Alias ``theano`` and read its flags. ``legacy_names`` also restores ``np.float`` and its kin."""
    loaded = sys.modules.get("theano")
    if loaded is not None and not isinstance(loaded, TheanoModule):
        raise ImportError(
            f"the real Theano is already imported ({loaded}); call graphc.compat.install() before that"
        )
    if not any(isinstance(finder, TheanoFinder) for finder in sys.meta_path):
        flags.declare_settings()
        sys.meta_path.insert(0, TheanoFinder())
    if legacy_names:
        legacy.restore()
    installer = _Installer(legacy.is_restored())
    multiprocessing.spawn.get_preparation_data = lambda name: {
        **_preparation_data(name),
        "graphc": installer,
    }


def pytest_load_initial_conftests() -> None:
    install(legacy_names=True)
