"""``ifelse``, where Theano's programs import it from. Calling the module calls the function."""

import sys
from types import ModuleType

from graphc.tensor.flow.branching import IfElse, ifelse

__all__ = ["IfElse", "ifelse"]


class _Callable(ModuleType):
    __call__ = staticmethod(ifelse)


sys.modules[__name__].__class__ = _Callable
