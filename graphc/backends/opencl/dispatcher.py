"""The one kernel of a program for the host's memory, which calls the routines that a script lists.

Small loops thus share the cost of a launch. And PoCL, which compiles a kernel's own code three
times over, compiles a routine once.

A script is a run of entries. Each holds a routine's number, the distance to the next entry or 0,
and the routine's own numbers. If the routine sets the first of those, the script stops.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

NAME = "dispatch"
HEADER = 2
EMPTY_SCRIPT = (-1, 0, 0)
ROUTINE_PARAMETERS = "global long *numbers, global char **buffers, long first, long stride"


def buffer_count(specs: Iterable[Any]) -> int:
    """Say how many buffers a dispatcher of these routines takes; even an unused one costs time."""
    return max(8, *[len(spec.accesses) for spec in specs])


def dispatcher_source(routines: Mapping[int, Any]) -> str:
    """Print the dispatcher of the routines ``k<number>``, given the spec of each."""
    buffers = [f"b{k}" for k in range(buffer_count(routines.values()))]
    cases = "".join(
        f"        case {k}: k{k}(script + {HEADER}, buffers, first, stride); break;\n"
        for k in routines
    )
    return f"""\
kernel void {NAME}(global long *script, {", ".join(f"global char *{b}" for b in buffers)}) {{
    global char *buffers[] = {{{", ".join(buffers)}}};
    const long first = get_global_id(0), stride = get_global_size(0);
    for (;; script += script[1]) {{
        switch (script[0]) {{
{cases}        }}
        if (!script[1] || script[{HEADER}]) return;
    }}
}}
"""
