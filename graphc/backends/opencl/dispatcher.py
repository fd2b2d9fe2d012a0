"""The one kernel of a module for the host's memory, which calls the routines that a script lists.

Small loops thus share the cost of a launch. And PoCL, which compiles a kernel's own code three
times over, compiles a routine once.

A script is a run of entries. Each holds a routine's number, the distance to the next entry or 0,
and the routine's own numbers. If the routine sets the first of those, the script stops.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.backends.ir.program.arguments import FAULT

NAME = "dispatch"
HEADER = 2
FEWEST_BUFFERS = 8
"""Even one that is not used costs time."""
EMPTY_SCRIPT = (-1, 0, 0)


def dispatcher_source(routines: Sequence[int], count: int) -> str:
    """Print the dispatcher of the routines ``k<number>``, which takes so many buffers."""
    buffers = [f"b{k}" for k in range(count)]
    cases = "".join(
        f"        case {k}: k{k}(script + {HEADER}, buffers, worker, workers); break;\n"
        for k in routines
    )
    return f"""\
kernel void {NAME}(global long *script, {", ".join(f"global char *{b}" for b in buffers)}) {{
    global char *buffers[] = {{{", ".join(buffers)}}};
    const long worker = get_global_id(0), workers = get_global_size(0);
    for (;; script += script[1]) {{
        switch (script[0]) {{
{cases}        }}
        if (!script[1] || script[{HEADER + FAULT}]) return;
    }}
}}
"""
