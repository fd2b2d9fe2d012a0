"""Checks a kernel's scoping and types, and that its barriers are in uniform control flow."""

from __future__ import annotations

import functools

from graphc.backends.ir.dtypes import BOOL, FLOAT32, INDEX, UINT32, DTypeKind
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.printer import lines
from graphc.backends.ir.kernel.walk import children, subroutines, variables, walk
from graphc.backends.ir.verification import MalformedIR, require

_BOOL = ir.ValueType(BOOL)
_INTEGERS, _FLOATS = {DTypeKind.SIGNED, DTypeKind.UNSIGNED}, {DTypeKind.FLOAT}
_KINDS = {
    **dict.fromkeys(("add", "sub", "mul", "div", "neg", *ir.COMPARISONS), _INTEGERS | _FLOATS),
    **dict.fromkeys(("rem", "shl", "shr"), _INTEGERS),
    **dict.fromkeys(("and", "or", "xor", "not"), _INTEGERS | {DTypeKind.BOOL}),
    **dict.fromkeys(("abs", "sqrt", "muladd"), _FLOATS),
}
_OPERAND_COUNTS = {"neg": 1, "not": 1, "abs": 1, "sqrt": 1, "muladd": 3}


def _is_well_typed(name: str, given: list[ir.ValueType], result: ir.ValueType) -> bool:
    match name, given:
        case "select", [condition, a, b]:
            return a == b == result and condition == a.of(BOOL)
        case "convert", [x]:
            return x.lanes == result.lanes and BOOL not in (x.dtype, result.dtype)
        case "bitcast", [x]:
            return (x.lanes, x.bits) == (result.lanes, result.bits)
        case "dot_pairs", [total, a, b]:
            return total == result == a.of(FLOAT32) and a == b == result.of(UINT32)
        case "broadcast", [x]:
            return x == ir.ValueType(result.dtype)
        case "first", [x]:
            return result == ir.ValueType(x.dtype)
        case "any", [x]:
            return x.dtype is BOOL and result == _BOOL
        case "local_id" | "lane", []:
            return result == ir.INDEX
        case "shuffle", [x, lane]:
            return x == result and x.lanes == 1 and lane == ir.INDEX
        case "checked", [index, size]:
            return index == size == result and result.dtype is INDEX
        case _, [x, *_] if name in _KINDS:
            gives = x.of(BOOL) if name in ir.COMPARISONS else x
            fits = given == [x] * _OPERAND_COUNTS.get(name, 2) and x.dtype.kind in _KINDS[name]
            return fits and result == gives
    return False


class _Scope:
    """Checks the statements of one block. ``names`` holds each visible variable and its mutability."""

    def __init__(self, pointers: set[ir.Pointer], names: dict[str, tuple[ir.Var, bool]]) -> None:
        self.pointers, self.names, self.unrolled = pointers, names, set[ir.Var]()
        self.divergent: set[ir.Node] = {ir.LOCAL_ID}
        """What may differ among the work-items of a group. All scopes share it."""

    def diverges(self, *expressions: ir.Expression) -> bool:
        return any(not children(x) and x in self.divergent for x in walk(*expressions))

    def define(self, var: ir.Var, is_mutable: bool = False) -> None:
        is_new = var.name not in self.names and all(var.name != x.name for x in self.pointers)
        require(is_new, f"{var.name} is defined twice")
        self.names[var.name] = var, is_mutable

    def expression(self, root: ir.Node, kind: ir.ValueType | None = None) -> None:
        require(isinstance(root, ir.Expression) and kind in (None, root.type), f"expected {kind}")
        for x in walk(root):
            types = [child.type for child in children(x) if isinstance(child, ir.Expression)]
            match x:
                case ir.Var(name):
                    require(self.names.get(name, (None,))[0] == x, f"{x} is not defined")
                case ir.Operation(name, _, result):
                    require(_is_well_typed(name, types, result), f"{name} cannot take {types}")
                case ir.Ramp():
                    require(set(types) == {ir.INDEX}, "a ramp is made of scalar indices")
                case ir.Load(pointer, _, _, result):
                    is_table = pointer.space is ir.Space.CONSTANT
                    require(is_table or pointer in self.pointers, f"{pointer.name} is not defined")
                    wanted = [ir.INDEX, *[result.of(INDEX)] * (result.lanes > 1)]
                    require(
                        (types, result.dtype) == (wanted, pointer.dtype.loaded),
                        "a load is mistyped",
                    )
                case ir.Call(called, _, result):
                    wanted = [y.type for y in (*called.parameters, called.result)]
                    require([*types, result] == wanted, f"{called.name} cannot take {types}")

    def assignment(self, target: ir.Var | ir.Load, value: ir.Expression) -> None:
        self.expression(target)
        self.expression(value, target.type)
        if isinstance(target, ir.Var):
            require(self.names[target.name][1], f"{target.name} cannot be assigned to")
        else:
            require(isinstance(target.offsets, ir.Ramp | None), "a store cannot scatter")
            require(target.pointer.space is not ir.Space.CONSTANT, "a table cannot be written")

    def statement(self, statement: ir.Statement, is_uniform: bool) -> None:
        """Check a statement. ``is_uniform`` says that the whole work-group reaches it."""
        match statement:
            case ir.Let(var, value) | ir.Declare(var, value):
                self.expression(value, var.type)
                self.define(var, isinstance(statement, ir.Declare))
                (self.divergent.add if self.diverges(value) else self.divergent.discard)(var)
            case ir.Assign(target, value) | ir.Store(target, value):
                self.assignment(target, value)
                if isinstance(target, ir.Var) and (self.diverges(value) or not is_uniform):
                    self.divergent.add(target)
            case ir.Accumulate(total, _, value):
                self.assignment(total, value)
            case ir.For(var, start, stop, step, body, kind):
                for bound in (start, stop, step):
                    self.expression(bound, ir.INDEX)
                if kind is ir.LoopKind.UNROLLED:
                    require(variables(start, stop) <= self.unrolled, "no bound")
                    self.unrolled.add(var)
                diverges = kind is ir.LoopKind.PARALLEL or self.diverges(start, stop)
                (self.divergent.add if diverges else self.divergent.discard)(var)
                self.block(body, is_uniform and not diverges, var)
            case ir.While(condition, body) | ir.If(condition, body):
                self.expression(condition, _BOOL)
                for each in (body, getattr(statement, "otherwise", ())):
                    self.block(each, is_uniform and not self.diverges(condition))
            case ir.Invoke(kernel, addresses, scalars, tasks, threads):
                for x in (*addresses, *scalars, tasks, threads):
                    self.expression(x, ir.INDEX)
                given = [(x.pointer.dtype, x.pointer.space) for x in addresses], len(scalars)
                wanted = [(p.dtype, p.space) for p in kernel.pointers], len(kernel.scalars)
                require(given == wanted, "the arguments do not fit the invoked kernel")
            case ir.Prefetch(address):
                self.expression(address, ir.INDEX)
            case ir.Barrier():
                require(is_uniform, "only a part of the work-group may reach a barrier")

    def block(self, body: ir.Block, is_uniform: bool, *defined: ir.Var) -> _Scope:
        inner = _Scope(self.pointers, dict(self.names))
        inner.unrolled, inner.divergent = set(self.unrolled), self.divergent
        for var in defined:
            inner.define(var)
        for statement in body:
            try:
                inner.statement(statement, is_uniform)
            except MalformedIR as error:
                error.add_note(f"in: {next(lines(statement))}")
                raise
        return inner


@functools.lru_cache(maxsize=1024)
def _verify_subroutine(called: ir.Subroutine) -> None:
    _Scope(set(), {}).block(called.body, False, *called.parameters).expression(called.result)


def verify_kernel(kernel: ir.Kernel, is_finished: bool = False) -> None:
    """Raise ``MalformedIR`` at the first error. If ``is_finished``, no abstract node may remain."""
    pointers = {*kernel.pointers, *kernel.arrays}
    _Scope(pointers, {}).block(kernel.body, True, *kernel.scalars)
    for called in subroutines([kernel]):
        _verify_subroutine(called)
    for x in walk(*kernel.body) if is_finished else ():
        is_abstract = isinstance(x, ir.Operation) and x.name in ("checked", "lane")
        is_abstract |= isinstance(x, (ir.ReduceLanes, ir.Accumulate))
        require(not is_abstract, "it is unfinished")
