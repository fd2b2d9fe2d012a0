"""Gamma draws that are those of NumPy's generator, so that a seed gives the same on every backend.

The words are Philox4x64-10's. The method is Marsaglia and Tsang's (2000), on normal draws from their
ziggurat. A draw takes a varying number of words, so one task makes them all, in turn.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.dtypes import BOOL, FLOAT64, INDEX, INT64, UINT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import bitcast, convert, equal, load, select, unequal
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.maths.exponentials import exp, log, log1p
from graphc.backends.maths.floats import like, sqrt
from graphc.backends.maths.subroutines import subroutine

COUNT = ir.Var("count")
_STATE, _SHAPES = ir.Pointer("state", UINT64), ir.Pointer("shapes", FLOAT64)
_RESULT = ir.Pointer("result", FLOAT64)
_RING = ir.Pointer("ring", UINT64, ir.Space.PRIVATE, 8)
"""The words that have been made and not yet used."""
_DONE, _MADE, _USED = map(ir.Var, ("done", "made", "used"))
_WORD, _REAL, _FLAG = map(ir.ValueType, (UINT64, FLOAT64, BOOL))
_SHAPE, _X = ir.Var("shape", _REAL), ir.Var("x", _REAL)
_IN_TAIL, _HAS_X = ir.Var("in_tail", _FLAG), ir.Var("has_x", _FLAG)
_MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
_KEY_STEPS = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
_NORMAL_EDGE, _EXPONENTIAL_EDGE = 3.6541528853610088, 7.69711747013104972
"""Where the tail begins, for 256 layers of equal area."""


class _Ziggurat(NamedTuple):
    """Tables with an entry for each layer. The first is the base, and the second the top."""

    widths: ir.Pointer
    cores: ir.Pointer
    """The widths within which a layer lies wholly under the density."""
    heights: ir.Pointer


def _ziggurat(
    name: str,
    density: Callable[[float], float],
    inverse: Callable[[float], float],
    edge: float,
    tail: float,
) -> _Ziggurat:
    area, edges = edge * density(edge) + tail, [edge]
    while len(edges) < 255:
        edges.insert(0, inverse(area / edges[0] + density(edges[0])))
    tables = [area / density(edge), *edges], [edge, 0, *edges[:-1]], [1, *map(density, edges)]
    words = [tuple(np.array(table).view("uint64").tolist()) for table in tables]
    named = zip(_Ziggurat._fields, words)
    return _Ziggurat(
        *[ir.Pointer(f"{name}_{x}", UINT64, ir.Space.CONSTANT, 0, t) for x, t in named]
    )


@subroutine
def _high_product(a: ir.Expression, b: ir.Expression) -> ir.Expression:
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)


def _four_words() -> Iterator[ir.Statement]:
    words = [convert((_MADE >> 2) + 1, UINT64), *[ir.literal(0, _WORD)] * 3]
    for turn in range(10):
        keys = [load(_STATE, k) + turn * step for k, step in enumerate(_KEY_STEPS)]
        (high0, low0), (high1, low1) = (
            (_high_product(x, like(x, m)), x * m) for x, m in zip(words[::2], _MULTIPLIERS)
        )
        mixed = high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0
        names = [ir.Var(f"word{turn}_{k}", _WORD) for k in range(4)]
        yield from map(ir.Let, names, mixed)
        words = [*names]
    yield from (ir.Store(load(_RING, (_MADE & 4) + k), word) for k, word in enumerate(words))
    yield ir.Assign(_MADE, _MADE + 4)


def _fraction(word: ir.Expression, bits: int) -> ir.Expression:
    return convert(bitcast(word, INT64), FLOAT64) * 2.0**-bits


def _take(var: ir.Var) -> ir.Block:
    """Give a variable the next word, or if it is a float the next uniform draw."""
    word = load(_RING, _USED & 7)
    value = word if var.type == _WORD else _fraction(word >> 11, 53)
    return ir.Let(var, value), ir.Assign(_USED, _USED + 1)


def _point(
    tables: _Ziggurat,
    number: ir.Expression,
    across: ir.Expression,
    log_density: ir.Expression,
    *in_tail: ir.Statement,
) -> ir.Block:
    """Set ``x`` to a point so far across a layer, and ``has_x`` if it lies under the density."""
    layer, up = ir.Var("layer"), ir.Var("up", _REAL)
    width, core, bottom = (bitcast(load(table, layer), FLOAT64) for table in tables)
    top = bitcast(load(tables.heights, layer - 1), FLOAT64)
    wedge = *_take(up), ir.Assign(_HAS_X, (top - bottom) * up + bottom < exp(log_density))
    return (
        ir.Let(layer, convert(number & 255, INDEX)),
        ir.Assign(_X, across * width),
        ir.Assign(_HAS_X, core > _X),
        ir.If(~_HAS_X, (ir.If(equal(layer, 0), in_tail, wedge),)),
    )


def _try_exponential() -> ir.Block:
    edge, word, u = _EXPONENTIAL_EDGE, ir.Var("word", _WORD), ir.Var("u", _REAL)
    tables = _ziggurat(
        "exponential", lambda x: math.exp(-x), lambda y: -math.log(y), edge, math.exp(-edge)
    )
    far = *_take(u), ir.Assign(_X, edge - log1p(-u)), ir.Assign(_HAS_X, like(_HAS_X, True))
    return *_take(word), *_point(tables, word >> 3, _fraction(word >> 11, 53), -_X, *far)


def _try_normal() -> ir.Statement:
    """Between two tries in the tail, ``x`` keeps the sign."""
    edge, word = _NORMAL_EDGE, ir.Var("word", _WORD)
    u, v, beyond = (ir.Var(name, _REAL) for name in ("u", "v", "beyond"))
    tail = math.sqrt(math.pi / 2) * math.erfc(edge / math.sqrt(2))
    tables = _ziggurat(
        "normal", lambda x: math.exp(-x * x / 2), lambda y: math.sqrt(-2 * math.log(y)), edge, tail
    )
    across, enter = _fraction(word >> 9 & 2**52 - 1, 52), ir.Assign(_IN_TAIL, like(_HAS_X, True))
    is_negative = unequal(word & select(_IN_TAIL, like(word, 1 << 17), 1 << 8), 0)
    usual = (
        *_take(word),
        *_point(tables, word, across, -0.5 * _X * _X, enter),
        ir.Assign(_X, _X * select(is_negative, like(_X, -1), 1)),
    )
    far = (
        *_take(u),
        *_take(v),
        ir.Let(beyond, log1p(-u) / -edge),
        ir.Assign(_HAS_X, -2 * log1p(-v) > beyond * beyond),
        ir.Assign(_IN_TAIL, ~_HAS_X),
        ir.Assign(_X, select(_X < 0, -(edge + beyond), edge + beyond)),
    )
    return ir.If(_IN_TAIL, far, usual)


def _keep(draw: ir.Expression) -> ir.Block:
    return ir.Store(load(_RESULT, _DONE), draw), ir.Assign(_DONE, _DONE + 1)


def _try_gamma() -> ir.Block:
    """The quick test does not read the shape, so the loop ends even if that is nan."""
    centre, root, cube, u = (ir.Var(name, _REAL) for name in ("centre", "root", "cube", "u"))
    square, kept = _X * _X, _keep(centre * cube)
    is_under = log(u) < 0.5 * square + centre * (1 - cube + log(cube))
    judge = (
        ir.Let(cube, root * root * root),
        *_take(u),
        ir.If(u < 1 - 0.0331 * square * square, kept, (ir.If(is_under, kept),)),
    )
    start = ir.Let(centre, _SHAPE - 1 / 3), ir.Let(root, 1 + 1 / sqrt(9 * centre) * _X)
    return _try_normal(), ir.If(_HAS_X, (*start, ir.If(~(root <= 0), judge)))


@functools.cache
def gamma_kernel() -> ir.Kernel:
    """It writes ``count`` draws to ``result``, for ``shapes`` of at least 1. All arrays are dense."""
    exponential = *_try_exponential(), ir.If(_HAS_X, _keep(_X))
    attempt = (
        ir.If(_MADE - _USED <= 4, tuple(_four_words())),
        ir.Let(_SHAPE, load(_SHAPES, _DONE)),
        ir.If(equal(_SHAPE, 1), exponential, _try_gamma()),
    )
    start = [ir.Declare(x, like(x, 0)) for x in (_DONE, _MADE, _USED, _X, _IN_TAIL, _HAS_X)]
    return with_parameters(ir.Kernel((), (), (*start, ir.While(_DONE < COUNT, attempt))))
