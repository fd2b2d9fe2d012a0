"""Graphs of typed variables and the ops between them. Knows nothing of tensors."""

from graphc.graph.fgraph import FunctionGraph
from graphc.graph.markers import DisconnectedType, NullType, disconnected
from graphc.graph.op import Op
from graphc.graph.shared import SharedVariable
from graphc.graph.type import Type
from graphc.graph.variable import Apply, Constant, Variable
