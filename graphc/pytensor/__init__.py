"""graphc as a backend of PyTensor, and so of PyMC. Importing this registers the mode "GRAPHC"."""

try:
    from pytensor.compile import mode as _modes
except ModuleNotFoundError as error:
    error.add_note("graphc.pytensor needs the extra graphc[pymc]")
    raise

from graphc.pytensor.linker import GraphcLinker, compiled
from graphc.pytensor.rewrites import REWRITES as _REWRITES
from graphc.pytensor.slow_parts import PythonLoopWarning, UntranslatedOpWarning

__all__ = ["GRAPHC", "GraphcLinker", "PythonLoopWarning", "UntranslatedOpWarning", "compiled"]

GRAPHC = _modes.Mode(GraphcLinker(), _REWRITES)

_modes.register_linker("graphc", GraphcLinker())
_modes.register_mode("GRAPHC", GRAPHC)
