"""Rewriting a kernel as a state machine, so that it has one barrier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.walk import map_blocks, map_children, substitute
from graphc.backends.schedule.transforms.base import Transform

_STATE, _END = ir.Var("merged_state"), -1
_LOCAL_ID_BITS = 20


def _go_to(state: int) -> ir.Block:
    return (ir.Assign(_STATE, ir.Literal(state)),)


def _hoisted(
    block: ir.Block, outside: Mapping[ir.Var, ir.Expression], made: list[ir.Var]
) -> Iterator[ir.Statement]:
    """Replace each variable whose scope holds a barrier by a new one, which is added to ``made``."""
    names = dict(outside)

    def renamed(var: ir.Var) -> ir.Var:
        made.append(ir.Var(f"{var.name}_v{len(made)}", var.type))
        return made[-1]

    for statement in block:
        if isinstance(statement, (ir.Let, ir.Declare)):
            names[statement.var] = var = renamed(statement.var)
            yield ir.Assign(var, substitute(statement.value, names))
        elif ir.has_barrier(statement):
            own = {statement.var: renamed(statement.var)} if isinstance(statement, ir.For) else {}
            yield _hoisted_within(statement, names | own, made)
        else:
            yield substitute(statement, names)


def _hoisted_within(
    statement: ir.Statement, names: Mapping[ir.Var, ir.Expression], made: list[ir.Var]
) -> ir.Statement:
    inner = map_blocks(statement, lambda block: tuple(_hoisted(block, names, made)))
    return map_children(inner, lambda x: x if isinstance(x, ir.Statement) else substitute(x, names))


class _States:
    """Each state is the code between two barriers, and ends by choosing the next."""

    def __init__(self) -> None:
        self.blocks: list[ir.Block] = []

    def add(self, block: ir.Block) -> ir.Block:
        """Return the jump to a new state."""
        self.blocks.append(block)
        return _go_to(len(self.blocks) - 1)

    def _loop(
        self, condition: ir.Expression, body: ir.Block, step: ir.Block, after: ir.Block
    ) -> ir.Block:
        position, again = len(self.blocks), self.add(())
        self.blocks[position] = (ir.If(condition, self.until_barrier(body, step + again), after),)
        return again

    def until_barrier(self, block: ir.Block, after: ir.Block) -> ir.Block:
        """Return the code up to the first barrier. ``after`` is the jump at the block's end."""
        first = next((k for k, x in enumerate(block) if ir.has_barrier(x)), len(block))
        for position in reversed(range(first, len(block))):
            if not ir.has_barrier(statement := block[position]):
                after = statement, *after
                continue
            after = after if len(after) == 1 and not block[position + 1 :] else self.add(after)
            match statement:
                case ir.If(condition, body, otherwise):
                    arms = [self.until_barrier(arm, after) for arm in (body, otherwise)]
                    after = (ir.If(condition, *arms),)
                case ir.While(condition, body):
                    after = self._loop(condition, body, (), after)
                case ir.For(var, start, stop, step, body):
                    advance = (ir.Assign(var, var + step),)
                    after = ir.Assign(var, start), *self._loop(var < stop, body, advance, after)
        return *block[:first], *after


def _switch(blocks: Sequence[ir.Block], first: int = 0) -> ir.Block:
    if not (half := len(blocks) // 2):
        return blocks[0]
    arms = _switch(blocks[:half], first), _switch(blocks[half:], first + half)
    return (ir.If(first + half > _STATE, *arms),)


@dataclass(frozen=True)
class FlattenBarriers(Transform):
    """Make the work of each work-group one loop, whose only barrier is at the end of its body.

    The state is the same in all work-items, though by design no analysis can tell.
    """

    def rewritten(self, body: ir.Block) -> ir.Block:
        (groups,) = body
        assert isinstance(groups, ir.For) and groups.kind is ir.LoopKind.GROUP
        variables, states = [_STATE], _States()
        work = tuple(_hoisted(groups.body, {}, variables))
        states.add(states.until_barrier(work, _go_to(_END)))
        machine = ir.While(_STATE > _END, (*_switch(states.blocks), ir.Barrier(is_global=True)))
        # PoCL would add barriers of its own to the loops that it finds to be uniform.
        start = ir.Assign(_STATE, (ir.LOCAL_ID >> _LOCAL_ID_BITS) + (len(states.blocks) - 1))
        flat = *[ir.Declare(x, ir.literal(0, x.type)) for x in variables], start, machine
        return (ir.For(groups.var, groups.start, groups.stop, groups.step, flat, groups.kind),)
