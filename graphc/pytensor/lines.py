"""The user's own lines, as against those of PyTensor, PyMC and graphc."""

from __future__ import annotations

import functools
import sys
import traceback
import warnings
from pathlib import PurePath

from pytensor.graph.basic import Variable

from graphc.graph.trace import Trace

_LIBRARIES = "graphc", "pytensor", "pymc", "pymc_extras", "contextlib", "functools"


@functools.lru_cache(maxsize=1024)
def _is_users(file: str) -> bool:
    modules = (sys.modules[name] for name in _LIBRARIES if name in sys.modules)
    places = (getattr(module, "__path__", [module.__file__])[0] for module in modules)
    return not any(map(PurePath(file).is_relative_to, places))


def users_trace(x: Variable) -> Trace:
    """Return the innermost line of the user's among those that built a variable, if it has one."""
    frames = [frame for stack in getattr(x.tag, "trace", ()) for frame in reversed(stack)]
    return [[(file, line, name, None)] for file, line, name, _ in frames if _is_users(file)][:1]


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's that is running."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((k for k, file in enumerate(files, 1) if _is_users(file)), 1)
    warnings.warn(message, category, stacklevel=level)
