"""A symbolic graph compiler: build expressions, differentiate them, and run them fast."""

from graphc import compile, gradient, ifelse, printing, scalar, tensor
from graphc.compile import In, Mode, Out, function
from graphc.config import change_flags, config
from graphc.control import (
    OpFromGraph, OrderedUpdates, as_op, clone, foldl, foldr, map, reduce, scan, scan_checkpoints, until,
)
from graphc.gradient import Lop, Rop, grad
from graphc.graph import Apply, Constant, Op, Type, Variable
from graphc.tensor import dot
from graphc.tensor.variable import shared
from graphc.version import __version__
import graphc.control as scan_module
