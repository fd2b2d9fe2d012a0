"""From a graph to something callable."""

from graphc.compile.checking import DebugMode, MonitorMode, NanGuardMode
from graphc.compile.function import Function, function
from graphc.compile.io import In, Out
from graphc.compile.mode import FAST_COMPILE, FAST_RUN, Mode, get_default_mode, get_mode
from graphc.compile.profiling import Profile
from graphc.graph import SharedVariable
