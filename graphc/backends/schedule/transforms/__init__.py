"""Each transform is a frozen record that maps a kernel to one with the same results."""

from graphc.backends.schedule.transforms.accesses import Align, Narrow
from graphc.backends.schedule.transforms.base import Transform, apply_all
from graphc.backends.schedule.transforms.caches import (
    FetchAhead,
    FetchInRuns,
    FetchLater,
    Stream,
)
from graphc.backends.schedule.transforms.calls import Outline
from graphc.backends.schedule.transforms.compensation import Compensate
from graphc.backends.schedule.transforms.expansion import Expand
from graphc.backends.schedule.transforms.loops import Parallelize, Reorder, Split, Unroll
from graphc.backends.schedule.transforms.placement import Hoist, Prune, Stage
from graphc.backends.schedule.transforms.teams import Share, Turn
from graphc.backends.schedule.transforms.totals import Cut, KeepInRegisters, Privatize
from graphc.backends.schedule.transforms.vectors import Tail, Vectorize
