"""Theano's typed lists: Python lists of values of one type, whose lengths may differ."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from graphc.compat.graphs import SliceType, make_slice
from graphc.compat.stand_ins import class_of, op_class
from graphc.config import config
from graphc.graph import Apply, Op, Type, Variable
from graphc.graph.op import Cells, parametrized
from graphc.graph.trace import describe
from graphc.sparse import as_sparse_or_tensor_variable
from graphc.tensor.host import plain
from graphc.tensor.shaping.shapes import SIZE, as_size


@dataclass(frozen=True, init=False)
class TypedListType(Type):
    """Lists of ``ttype``, nested ``depth`` times more."""

    ttype: Type

    def __init__(self, ttype: Type, depth: int = 0) -> None:
        if not isinstance(ttype, Type):
            raise TypeError(f"expected the type of the items, got {ttype!r}")
        if depth < 0:
            raise ValueError(f"the depth cannot be negative, got {depth}")
        object.__setattr__(self, "ttype", TypedListType(ttype, depth - 1) if depth else ttype)

    def parameters(self) -> dict[str, object]:
        return {"ttype": self.ttype}

    def get_depth(self) -> int:
        return self.ttype.get_depth() + 1 if isinstance(self.ttype, TypedListType) else 0

    def filter(
        self, value: object, strict: bool = False, allow_downcast: bool | None = None
    ) -> list[object]:
        if not isinstance(value, list if strict else (list, tuple, np.ndarray)):
            raise TypeError(f"expected a list, got {value!r}")
        return [self.ttype.filter(item, strict, allow_downcast) for item in value]

    def make_variable(self, name: str | None = None) -> TypedListVariable:
        return TypedListVariable(self, name=name)


def _are_equal(a: object, b: object) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if isinstance(a, scipy.sparse.spmatrix) and isinstance(b, scipy.sparse.spmatrix):
        return a.shape == b.shape and not (a != b).nnz  # type: ignore[attr-defined]
    return np.array_equal(np.asarray(a), np.asarray(b))


def _place(items: list[object], item: object) -> int:
    for place, other in enumerate(items):
        if _are_equal(other, item):
            return place
    raise ValueError("the item is not in the list")


_METHODS: dict[str, Callable[..., object]] = {
    "count": lambda items, item: sum(_are_equal(other, item) for other in items),
    "extend": lambda items, more: items + more,
    "getitem": lambda items, key: items[key],
    "index": _place,
    "insert": lambda items, place, item: [*items[:place], item, *items[place:]],
    "length": len,
    "make": lambda *items: list(items),
    "remove": lambda items, item: items[: (k := _place(items, item))] + items[k + 1 :],
}


@parametrized
class ListMethod(Op):
    """A method of lists, which leaves the list as it is and gives a result of type ``kind``."""

    method: str
    kind: Type

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[object], outputs: Cells) -> None:
        outputs[0][0] = copy.deepcopy(_METHODS[self.method](*inputs))

    def __str__(self) -> str:
        return f"List{{{self.method}}}"


def _as_item(x: Variable, item: object) -> Variable:
    if not isinstance(x.type, TypedListType):
        raise TypeError(f"expected a typed list, got {describe(x)}")
    return x.type.ttype.filter_variable(item)


def make_list(a: Sequence[object]) -> TypedListVariable:
    items = [x if isinstance(x, Variable) else as_sparse_or_tensor_variable(x) for x in a]
    if len({x.type for x in items}) != 1:
        raise TypeError("a typed list is made of one item or more, all of one type")
    return ListMethod("make", TypedListType(items[0].type))(*items)


def getitem(x: Variable[TypedListType], index: object) -> Variable:
    key = make_slice(index) if isinstance(index, slice) else index
    if isinstance(key, Variable) and isinstance(key.type, SliceType):
        return ListMethod("getitem", x.type)(x, key)
    return ListMethod("getitem", x.type.ttype)(x, as_size(key))


def extend(x: Variable, toAppend: object) -> TypedListVariable:
    return ListMethod("extend", x.type)(x, x.type.filter_variable(toAppend))


def append(x: Variable, toAppend: object) -> TypedListVariable:
    return extend(x, make_list([_as_item(x, toAppend)]))


def insert(x: Variable, index: object, toInsert: object) -> TypedListVariable:
    return ListMethod("insert", x.type)(x, as_size(index), _as_item(x, toInsert))


def remove(x: Variable, toRemove: object) -> TypedListVariable:
    return ListMethod("remove", x.type)(x, _as_item(x, toRemove))


def reverse(x: Variable[TypedListType]) -> Variable:
    return getitem(x, slice(None, None, -1))


def index_(x: Variable, elem: object) -> Variable:
    """As in Theano, a place and a count are floats."""
    return ListMethod("index", plain(config.floatX, 0))(x, _as_item(x, elem))


def count(x: Variable, elem: object) -> Variable:
    return ListMethod("count", plain(config.floatX, 0))(x, _as_item(x, elem))


def length(x: Variable) -> Variable:
    return ListMethod("length", SIZE)(x)


class TypedListVariable(Variable[TypedListType]):
    """A symbolic list. Its methods return new lists."""

    __getitem__, __len__, ind = getitem, length, index_
    append, count, extend, insert, remove, reverse = append, count, extend, insert, remove, reverse
    ttype = property(lambda self: self.type.ttype)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> None:
        raise TypeError("a symbolic list has no length yet; loop over it with scan and `length`")


def _with_inplace(name: str, function: Callable[..., Variable]) -> type:
    def build(*inputs: object, inplace: bool = False) -> Variable:
        return function(*inputs)

    build.__name__ = name
    return op_class()(build)


Append, Extend, Insert, Remove, Reverse = (
    _with_inplace(function.__name__.title(), function)
    for function in (append, extend, insert, remove, reverse)
)
Count, GetItem, Index = map(class_of, ("Count", "GetItem", "Index"), (count, getitem, index_))
Length, MakeList = class_of("Length", length), class_of("MakeList", make_list)
