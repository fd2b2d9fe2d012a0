"""Which rewrites a function gets, and which backend runs it."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from graphc.config import config
from graphc.graph.stable import Rebuilt
from graphc.opt.log import RewriteLog
from graphc.opt.rule import check_tags

if TYPE_CHECKING:
    from graphc.backends.numpy.reference import NodeRunner
    from graphc.compile.linking import Linked
    from graphc.compile.programs import Runner

_LINKERS = {
    "auto": "auto", "numpy": "numpy", "opencl": "opencl", "native": "native",
    "py": "numpy", "vm": "numpy", "vm_nogc": "numpy",
    "c": "auto", "c|py": "auto", "c|py_nogc": "auto", "cvm": "auto", "cvm_nogc": "auto",
}  # fmt: skip
_OPTIMIZERS = {
    "None": (), "o1": ("fast_compile",), "o2": ("fast_compile", "fusion"), "o3": ("fast_run",),
    "o4": ("fast_run",), "default": ("fast_run",), "unsafe": ("fast_run", "unsafe"),
    "stabilize": ("fast_compile", "canonicalize", "stabilize"),
}  # fmt: skip


class Mode(Rebuilt):
    """``linker`` is ``"auto"``, ``"native"``, ``"opencl"`` or ``"numpy"``; ``optimizer`` is a tag or ``None``.

    Theano's linkers and optimizers are accepted too, and mean the nearest of these.
    """

    translate_tags: Any = list
    """Maps the tags that a user gives to graphc's own."""

    def __init__(
        self,
        linker: str | None = "auto",
        optimizer: str | None = "fast_run",
        *,
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
    ) -> None:
        if (linker or "auto") not in _LINKERS:
            raise ValueError(f"the linker is 'auto', 'native', 'opencl' or 'numpy', got {linker!r}")
        self.linker = _LINKERS[linker or "auto"]
        tags = _OPTIMIZERS.get(str(optimizer), (str(optimizer),))
        check_tags(tags)
        self.include, self.exclude = frozenset([*tags, *include]), frozenset(exclude)

    def parameters(self) -> dict[str, Any]:
        return {
            "linker": self.linker,
            "optimizer": None,
            "include": sorted(self.include),
            "exclude": sorted(self.exclude),
        }

    @property
    def uses_kernels(self) -> bool:
        return self.linker != "numpy"

    def new_log(self) -> RewriteLog:
        return RewriteLog()

    def watch(self, run_node: NodeRunner, linked: Linked) -> NodeRunner:
        """Return what runs each node on the NumPy backend; a subclass may add checks."""
        return run_node

    def checked_program(self, program: Runner, linked: Linked) -> Runner:
        """Return what runs the whole graph on the NumPy backend; a subclass may add checks."""
        return program

    def _changed(self, tags: Iterable[str], wanted: bool) -> Self:
        named = frozenset(self.translate_tags(tags))
        check_tags(named)
        mode = copy.copy(self)
        mode.include = self.include | named if wanted else self.include - named
        mode.exclude = self.exclude - named if wanted else self.exclude | named
        return mode

    def including(self, *tags: str) -> Self:
        """Return this mode with the rules of these names or tags added."""
        return self._changed(tags, True)

    def excluding(self, *tags: str) -> Self:
        """Return this mode without the rules of these names or tags."""
        return self._changed(tags, False)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        tags = f"include={sorted(self.include)}, exclude={sorted(self.exclude)}"
        return f"{type(self).__name__}(linker={self.linker!r}, {tags})"


FAST_RUN, FAST_COMPILE = Mode(), Mode("numpy", "fast_compile")
MODES = {
    "FAST_RUN": FAST_RUN,
    "FAST_COMPILE": FAST_COMPILE,
    "NUMPY": Mode("numpy"),
    "OPENCL": Mode("opencl"),
    "NATIVE": Mode("native"),
    "Mode": FAST_RUN,
}


def get_mode(mode: Mode | str | None) -> Mode:
    """Return the mode of this name; ``None`` means ``config.mode``."""
    mode = config.mode if mode is None else mode
    if isinstance(mode, Mode):
        return mode
    if mode not in MODES:
        close = difflib.get_close_matches(str(mode).upper(), MODES, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the modes are {', '.join(MODES)}"
        raise ValueError(f"there is no mode {mode!r}; {hint}")
    return MODES[mode]


def get_default_mode() -> Mode:
    """The mode that ``config.mode`` names."""
    return get_mode(None)
