"""A symbolic graph compiler: build expressions, differentiate them, and run them fast."""

from graphc import compile, gradient, printing, scalar, tensor
from graphc.compile import Mode, function
from graphc.config import change_flags, config
from graphc.gradient import grad
from graphc.graph import Apply, Constant, Op, Type, Variable
from graphc.tensor.variable import shared
from graphc.version import __version__
