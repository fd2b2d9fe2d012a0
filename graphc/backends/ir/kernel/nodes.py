"""The kernel IR: typed expressions, and statements in a loop nest."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir import dtypes
from graphc.backends.ir.dtypes import BOOL, DType


@dataclass(frozen=True, slots=True)
class ValueType:
    """A scalar or a vector of a real dtype that kernels compute in: its own ``loaded``."""

    dtype: DType
    lanes: int = 1

    @property
    def bits(self) -> int:
        return self.dtype.bits

    def of(self, dtype: DType) -> ValueType:
        return ValueType(dtype, self.lanes)


INDEX = ValueType(dtypes.INDEX)


class Space(enum.Enum):
    GLOBAL = "passed as a parameter"
    LOCAL = "shared by a work-group"
    PRIVATE = "private to a work-item"
    CONSTANT = "a read-only table in the code"


@dataclass(frozen=True, slots=True)
class Pointer:
    """A named array in one address space. A load gives elements of ``dtype.loaded``."""

    name: str
    dtype: DType
    space: Space = Space.GLOBAL
    length: int = 0
    """The number of elements, for a local or private array."""
    table: tuple[int, ...] = ()


class Node:
    __slots__ = ()


class Expression(Node):
    """Python's operators build operations, and take a number as a literal of the same type."""

    __slots__ = ()
    type: ValueType

    def __add__(self, other: Operand) -> Expression:
        return operation("add", self, other)

    def __radd__(self, other: Operand) -> Expression:
        return operation("add", other, self)

    def __sub__(self, other: Operand) -> Expression:
        return operation("sub", self, other)

    def __rsub__(self, other: Operand) -> Expression:
        return operation("sub", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return operation("mul", self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return operation("mul", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return operation("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expression:
        return operation("div", other, self)

    def __mod__(self, other: Operand) -> Expression:
        return operation("rem", self, other)

    def __and__(self, other: Operand) -> Expression:
        return operation("and", self, other)

    def __or__(self, other: Operand) -> Expression:
        return operation("or", self, other)

    def __xor__(self, other: Operand) -> Expression:
        return operation("xor", self, other)

    def __lshift__(self, other: Operand) -> Expression:
        return operation("shl", self, other)

    def __rshift__(self, other: Operand) -> Expression:
        return operation("shr", self, other)

    def __lt__(self, other: Operand) -> Expression:
        return operation("lt", self, other)

    def __le__(self, other: Operand) -> Expression:
        return operation("le", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return operation("gt", self, other)

    def __ge__(self, other: Operand) -> Expression:
        return operation("ge", self, other)

    def __neg__(self) -> Expression:
        return operation("neg", self)

    def __invert__(self) -> Expression:
        return operation("not", self)


Operand = Expression | float


@dataclass(frozen=True, slots=True)
class Var(Expression):
    name: str
    type: ValueType = INDEX


@dataclass(frozen=True, slots=True)
class Literal(Expression):
    """A constant; in a vector, the same in each lane."""

    value: float
    type: ValueType = INDEX


INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%",
    "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
COMPARISONS = frozenset(("lt", "le", "gt", "ge", "eq", "ne"))


@dataclass(frozen=True, slots=True)
class Operation(Expression):
    """A machine-level operation. Integer division truncates, and its divisor must not be 0.

    ``name`` is in ``INFIX``, or is ``neg``, ``not``, ``abs``, ``sqrt``, ``select``, ``convert``,
    ``bitcast``, ``muladd`` (which may round once or twice), ``broadcast`` (scalar to vector),
    ``first`` (lane 0), ``any`` (over the lanes; an ``If`` on it is assumed unlikely), ``local_id``
    (OpenCL's local id), ``shuffle`` (across a sub-group) or ``dot_pairs(total, a, b)``, which adds
    the products of the two bfloat16 in each uint32.

    Scheduling lowers two more: ``lane``, the number of the lane that evaluates it; and
    ``checked(index, size)``, which wraps a negative index, and is 0 and a fault if out of range.
    """

    name: str
    operands: tuple[Expression, ...]
    type: ValueType


@dataclass(frozen=True, slots=True)
class Ramp(Expression):
    """The vector whose lane ``k`` is ``min(k, count - 1) * step``; without ``count``, ``k * step``."""

    step: Expression
    count: Expression | None
    type: ValueType


@dataclass(frozen=True, slots=True)
class ShuffleXor(Expression):
    """A butterfly shuffle: lane ``k`` holds lane ``k ^ distance`` of ``value``."""

    value: Expression
    distance: int
    type: ValueType


@dataclass(frozen=True, slots=True)
class Load(Expression):
    """``pointer[index]``. In a vector, lane ``k`` reads ``pointer[index + offsets[k]]``."""

    pointer: Pointer
    index: Expression
    offsets: Expression | None
    type: ValueType

    @property
    def is_dense(self) -> bool:
        return self.offsets == Ramp(Literal(1), None, self.type.of(dtypes.INDEX))


@dataclass(frozen=True, slots=True)
class Address(Expression):
    """``&pointer[index]``, as a number of bytes."""

    pointer: Pointer
    index: Expression
    type: ValueType = INDEX


@dataclass(frozen=True, slots=True)
class Call(Expression):
    subroutine: Subroutine
    arguments: tuple[Expression, ...]
    type: ValueType


@dataclass(frozen=True, slots=True)
class ReduceLanes(Expression):
    """Reduces an accumulator across its lanes, or a work-group's work-items. Scheduling lowers it."""

    combiner: str
    total: Var
    type: ValueType


class Statement(Node):
    __slots__ = ()


Block = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class Let(Statement):
    var: Var
    value: Expression


@dataclass(frozen=True, slots=True)
class Declare(Statement):
    """Defines a mutable variable, where ``Let`` defines an immutable one."""

    var: Var
    value: Expression


@dataclass(frozen=True, slots=True)
class Assign(Statement):
    var: Var
    value: Expression


@dataclass(frozen=True, slots=True)
class Store(Statement):
    """``target = value``, skipping lanes that a ``Ramp`` repeats. ``streams`` makes it non-temporal."""

    target: Load
    value: Expression
    streams: bool = False

    @property
    def alignment(self) -> int:
        """The alignment in bytes that a non-temporal store needs."""
        return min(self.target.type.lanes * self.target.pointer.dtype.itemsize, 64)


@dataclass(frozen=True, slots=True)
class Accumulate(Statement):
    """``target = combiner(target, value)``, which may be reordered. Scheduling lowers it."""

    target: Var | Load
    combiner: str
    value: Expression


class LoopKind(enum.Enum):
    SERIAL = "runs in order"
    PARALLEL = "is distributed over work-items or threads"
    GROUP = "runs each iteration on one work-group"
    VECTOR = "handles one vector of elements in each iteration"
    TAIL = "is the remainder of a vector loop, and runs at most once"
    UNROLLED = "has constant bounds, and is fully unrolled"


@dataclass(frozen=True, slots=True)
class For(Statement):
    var: Var
    start: Expression
    stop: Expression
    step: Expression
    body: Block
    kind: LoopKind = LoopKind.SERIAL


@dataclass(frozen=True, slots=True)
class While(Statement):
    condition: Expression
    body: Block


@dataclass(frozen=True, slots=True)
class If(Statement):
    condition: Expression
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True, slots=True)
class Fault(Statement):
    """Reports the launch's failure of this number, from 1. The kernel runs on."""

    failure: int = 1


@dataclass(frozen=True, slots=True)
class Abort(Statement):
    """Returns from the kernel, and reports the launch's error of this number, counted from 1."""

    failure: int


@dataclass(frozen=True, slots=True)
class Invoke(Statement):
    """Runs ``tasks`` tasks of another kernel on ``threads`` threads, and aborts if that faults."""

    kernel: Kernel
    addresses: tuple[Address, ...]
    scalars: tuple[Expression, ...]
    tasks: Expression
    threads: Expression
    failure: int


@dataclass(frozen=True, slots=True)
class Barrier(Statement):
    """A work-group barrier, which also orders accesses to local memory, and perhaps to global."""

    is_global: bool = False


@dataclass(frozen=True, slots=True)
class Fence(Statement):
    """A store fence: makes earlier non-temporal stores visible to other threads."""


@dataclass(frozen=True, slots=True)
class Prefetch(Statement):
    """Hints that an address will be read. It never faults."""

    address: Expression


@dataclass(frozen=True, eq=False)
class Subroutine:
    """A pure function. Its name and the type of its first parameter identify it."""

    name: str
    parameters: tuple[Var, ...]
    body: Block
    result: Expression
    is_inlined: bool = True


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function whose parameters are the global ``pointers`` and the index ``scalars``."""

    pointers: tuple[Pointer, ...]
    scalars: tuple[Var, ...]
    body: Block
    arrays: tuple[Pointer, ...] = ()
    """The local and private arrays that it declares."""
    schedule: tuple[str, ...] = ()
    """The transforms that were applied; only for printing."""
    index_bits: int = 64
    """The width that all its scalar indices are known to fit in."""
    is_aligned: bool = False
    """Whether each contiguous vector access is aligned to the vector's size."""
    reduces_in_groups: bool = False
    """Whether a work-group shares a reduction, which with shuffles takes no local memory."""

    @functools.cached_property
    def written(self) -> set[Pointer]:
        calls = [x for x in statements(self.body) if isinstance(x, Invoke)]
        pairs = [(x, *pair) for x in calls for pair in zip(x.addresses, x.kernel.pointers)]
        return written(self.body) | {at.pointer for x, at, own in pairs if own in x.kernel.written}

    @functools.cached_property
    def may_fault(self) -> bool:
        is_direct = any(isinstance(x, (Fault, Abort)) for x in statements(self.body))
        return is_direct or any(kernel.may_fault for kernel in self.invoked)

    @functools.cached_property
    def invoked(self) -> list[Kernel]:
        """The kernels that it invokes, transitively, callees first."""
        direct = [x.kernel for x in statements(self.body) if isinstance(x, Invoke)]
        return list(dict.fromkeys(each for kernel in direct for each in (*kernel.invoked, kernel)))

    @functools.cached_property
    def shares_tasks(self) -> bool:
        """Whether it may invoke another kernel on several threads."""
        calls = [x for x in statements(self.body) if isinstance(x, Invoke)]
        return any(x.threads != Literal(1) for x in calls)

    @functools.cached_property
    def uses_groups(self) -> bool:
        """Whether the work-items of a work-group cooperate."""
        kinds = {x.kind for x in statements(self.body) if isinstance(x, For)}
        has_local = any(x.space is Space.LOCAL for x in self.arrays)
        return has_local or self.reduces_in_groups or LoopKind.GROUP in kinds


def statements(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, (For, While, If)):
            yield from statements(statement.body)
        if isinstance(statement, If):
            yield from statements(statement.otherwise)


def has_barrier(statement: Statement) -> bool:
    return any(isinstance(x, Barrier) for x in statements((statement,)))


def written(block: Block) -> set[Pointer]:
    targets = [x.target for x in statements(block) if isinstance(x, (Store, Accumulate))]
    return {target.pointer for target in targets if isinstance(target, Load)}


LOCAL_ID, LANE = Operation("local_id", (), INDEX), Operation("lane", (), INDEX)
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def literal(value: float, kind: ValueType) -> Literal:
    """Return a literal of the number, rounded or wrapped to the type."""
    if kind.dtype.is_float:
        with np.errstate(over="ignore"):
            return Literal(float(kind.dtype.numpy.type(value)), kind)
    if kind.dtype is BOOL:
        return Literal(bool(value), kind)
    lowest = -(1 << kind.bits - 1) if kind.dtype.is_signed else 0
    return Literal((int(value) - lowest) % (1 << kind.bits) + lowest, kind)


def alike(*operands: Operand) -> tuple[Expression, ...]:
    """Turn the numbers among the operands into literals of the others' type."""
    kind = next((x.type for x in operands if isinstance(x, Expression)), INDEX)
    return tuple([x if isinstance(x, Expression) else literal(x, kind) for x in operands])


def operation(name: str, *given: Operand) -> Expression:
    """Build an operation on operands of one type, folding constants and identities on indices."""
    operands = alike(*given)
    kind = operands[0].type
    if kind.dtype is dtypes.INDEX and name in _FOLDED:
        a, b = (x.value if isinstance(x, Literal) else None for x in operands)
        if a is not None and b is not None:
            return Literal(_FOLDED[name](a, b), kind)
        if b == (name == "mul") or (name == "mul" and a == 0):
            return operands[0]
        if (name != "sub" and a == (name == "mul")) or (name == "mul" and b == 0):
            return operands[1]
    return Operation(name, operands, kind.of(BOOL) if name in COMPARISONS else kind)
