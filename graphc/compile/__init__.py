"""From a graph to something callable."""

from graphc.compile.function import Function, function
from graphc.compile.mode import Mode, get_default_mode, get_mode
