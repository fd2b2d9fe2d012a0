"""Rules for the barriers that order a checkpoint's gradient."""

from __future__ import annotations

from graphc.control.checkpointing import Barrier
from graphc.graph import Apply, Variable
from graphc.opt.rule import rule
from graphc.opt.rules.folding import ALWAYS


def _is_only_awaited(x: Variable) -> bool:
    return all(
        isinstance(reader, Apply) and isinstance(reader.op, Barrier) and position > 0
        for reader, position in x.clients
    )


@rule(Barrier, tags=ALWAYS, examples=[lambda x: Barrier()(x, x + 1)])
def await_only_what_is_needed(node: Apply[Barrier]) -> Variable | None:
    """A checkpoint does not wait for an unused value, such as a frozen weight's gradient."""
    x, *earlier = node.inputs
    needed = [y for y in earlier if not _is_only_awaited(y)]
    return node.op(x, *needed) if len(needed) < len(earlier) else None
