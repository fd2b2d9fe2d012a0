"""A pass of a Stockham FFT: the transforms of many short lines, each after its twiddle factors.

A GPU's work-item holds a line in registers. A CPU's task holds a line in each lane of its vectors,
in scratch memory, and transforms them there by stages of small radices.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.backends.ir.dtypes import INDEX, INT32, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_most,
    between,
    broadcast,
    convert,
    count_up,
    load,
    select,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.schedule.butterflies import Code, Point
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.base import Transform, apply_all
from graphc.backends.schedule.transforms.interleaving import exchanged, lane_bits
from graphc.backends.schedule.transforms.loops import Parallelize, Split

LINES = tuple(ir.Var(f"lines{axis}") for axis in range(4))
"""The sizes of the axes along which the lines lie. A vector's lanes run along the last."""
SPAN, INVERSE = ir.Var("span"), ir.Var("inverse")
"""The inverse is the forward transform, with real and imaginary parts exchanged before and after."""
_LINE = tuple(ir.Var(f"line{axis}") for axis in range(4))
_ITEM, _TILE, _P, _K = map(ir.Var, ("item", "tile", "p", "k"))


class Layout(enum.Enum):
    ACROSS = "neighbouring lines are neighbours in memory"
    ALONG = "the points of a line are"
    COMMON = "all lanes have the same line"
    STRIDED = "any other"


class Lines(NamedTuple):
    """A parameter that holds the first ``points`` of each line, each of one or two real ``parts``."""

    name: str
    layout: Layout
    points: int
    parts: int

    @property
    def alternates(self) -> bool:
        """Whether a point of each lane's line is two dense vectors, in which the parts alternate."""
        return self.layout is Layout.ACROSS and self.parts == 2

    @property
    def strides(self) -> list[ir.Var]:
        """In real numbers; the last is that of the points."""
        return [ir.Var(f"{self.name}_{axis}") for axis in range(len(LINES) + 1)]

    @property
    def start(self) -> ir.Var:
        return ir.Var(f"{self.name}_start")


@dataclass(frozen=True)
class Pass:
    """Lines have the product of ``radices`` points. A source with fewer is half of a spectrum."""

    dtype: DType
    radices: tuple[int, ...]
    lanes: int
    source: Lines
    result: Lines
    twiddles: Lines | None

    @property
    def points(self) -> int:
        return math.prod(self.radices)

    @property
    def has_stages(self) -> bool:
        """If so, it takes ``roots`` of unity, and the ``places`` that sort its points for them."""
        return len(self.radices) > 1 or self.lanes > 1


class _Writer(Code):
    def __init__(self, spec: Pass) -> None:
        super().__init__()
        self.spec, self.lanes, self.kind = spec, spec.lanes, ir.ValueType(spec.dtype, spec.lanes)
        self.zero = ir.literal(0, self.kind)
        self.scratch = ir.Pointer(
            "held", spec.dtype, ir.Space.PRIVATE, 2 * spec.points * spec.lanes
        )

    def _ramp(self, step: ir.Expression) -> ir.Ramp | None:
        return ir.Ramp(step, None, self.kind.of(INDEX)) if self.lanes > 1 else None

    def _dense(self, pointer: ir.Pointer, index: ir.Expression) -> ir.Load:
        return load(pointer, index, self._ramp(ir.Literal(1)))

    def _transposed(self, vectors: Sequence[ir.Expression]) -> list[ir.Expression]:
        rows = [*vectors]
        for bit in lane_bits(self.lanes):
            for k in (k for k in range(self.lanes) if not k & bit):
                rows[k], rows[k | bit] = exchanged([rows[k], rows[k | bit]], [bit], self.let)
        return rows

    def _of_point(self, x: Lines, p: ir.Operand) -> list[ir.Load]:
        """Return the accesses to one point of each lane's line."""
        pointer, at = ir.Pointer(x.name, self.spec.dtype), self.let(x.start + p * x.strides[-1])
        if x.layout is Layout.ACROSS:
            return [self._dense(pointer, at + part * self.lanes) for part in range(x.parts)]
        offsets = None if x.layout is Layout.COMMON else self._ramp(x.strides[-2])
        return [load(pointer, at + part, offsets) for part in range(x.parts)]

    def _of_run(self, x: Lines, p: ir.Expression) -> list[ir.Load]:
        """Return the accesses to a vector of each lane's line, from a point on."""
        pointer, at = ir.Pointer(x.name, self.spec.dtype), self.let(x.start + p * x.parts)
        return [self._dense(pointer, at + lane * x.strides[-2]) for lane in range(self.lanes)]

    def read(self, x: Lines, p: ir.Operand) -> list[ir.Expression]:
        parts: list[ir.Expression]
        parts = [self.let(broadcast(part, self.lanes)) for part in self._of_point(x, p)]
        return exchanged(parts, lane_bits(self.lanes)[::-1], self.let) if x.alternates else parts

    def write(self, x: Lines, p: ir.Operand, z: Point) -> None:
        parts = exchanged(z, lane_bits(self.lanes), self.let) if x.alternates else z[: x.parts]
        for target, part in zip(self._of_point(x, p), parts):
            self.store(target, part)

    def oriented(self, z: Point) -> Point:
        """Exchange the parts for an inverse, which only a complex pass leaves to a parameter."""
        spec = self.spec
        if spec.source.parts == 1 or spec.result.parts == 1:
            return z if spec.source.parts == 1 else Point(z.im, z.re)
        swaps = broadcast(convert(INVERSE, spec.dtype), self.lanes) > 0
        return self.point(select(swaps, z.im, z.re), select(swaps, z.re, z.im))

    def entering(self, p: ir.Operand, parts: Sequence[ir.Expression]) -> Point:
        z = self.oriented(Point(parts[0], parts[1] if len(parts) == 2 else self.zero))
        return self.times(z, *self.read(self.spec.twiddles, p)) if self.spec.twiddles else z

    def in_registers(self) -> ir.Block:
        spec, n = self.spec, self.spec.points
        given = [self.read(spec.source, p) for p in range(spec.source.points)]
        given += [[re, -im] for re, im in given[n - len(given) : 0 : -1]]
        for p in self._real_points():
            given[p] = given[p][:1]
        spectrum = self.transform([self.entering(p, parts) for p, parts in enumerate(given)])
        for p in range(spec.result.points):
            self.write(spec.result, p, self.oriented(spectrum[p]))
        return self.taken()

    def _real_points(self) -> list[int]:
        """List the points whose imaginary parts a real signal's spectrum cannot have."""
        spec, n = self.spec, self.spec.points
        is_half = spec.result.parts == 1 and spec.source.parts == 2 and not spec.twiddles
        return [0, *[n // 2] * (n % 2 == 0)] if is_half else []

    def _held(self, place: ir.Expression) -> list[ir.Load]:
        at = self.let(place * (2 * self.lanes))
        return [self._dense(self.scratch, at + part * self.lanes) for part in (0, 1)]

    def _get(self, place: ir.Expression) -> Point:
        return self.point(*self._held(place))

    def _put(self, place: ir.Expression, z: Point) -> None:
        for target, part in zip(self._held(place), z):
            self.store(target, part)

    def _enter(self, p: ir.Expression, parts: Sequence[ir.Expression]) -> None:
        def put(p: ir.Expression, parts: Sequence[ir.Expression]) -> None:
            place = convert(load(ir.Pointer("places", INT32), p), INDEX)
            self._put(place, self.entering(p, parts))

        put(p, parts)
        if self.spec.source.points < (n := self.spec.points):
            put(select(p > 0, n - p, p), [parts[0], -parts[1]])

    def _over_points(self, x: Lines) -> tuple[int, ir.Expression]:
        """Return how many points each step takes, and its first. The last one steps back."""
        step = self.lanes // x.parts if x.layout is Layout.ALONG else 1
        return step, self.let(at_most(_P, x.points - step)) if step > 1 else _P

    def _gather(self) -> Iterator[ir.Statement]:
        step, first = self._over_points(x := self.spec.source)
        if x.layout is Layout.ALONG:
            rows = self._transposed([*map(self.let, self._of_run(x, first))])
        else:
            rows = self.read(x, first)
        for k in range(step):
            self._enter(self.let(first + k), rows[k * x.parts : (k + 1) * x.parts])
        yield between(_P, 0, x.points, *self.taken(), by=step)
        for p in self._real_points():
            self._enter(ir.Literal(p), [self.read(x, p)[0], self.zero])
        yield from self.taken()

    def _stage(self, done: int, radix: int) -> ir.For:
        """Make transforms of ``done * radix`` points from neighbouring ones of ``done``."""
        n, roots = self.spec.points, ir.Pointer("roots", self.spec.dtype)
        places = [self.let(_P + _K + r * done) for r in range(radix)]
        points = [*map(self._get, places)]
        for r in range(1, radix) if done > 1 else ():
            at = self.let(_K * (2 * r * n // (done * radix)))
            root = (self.let(broadcast(load(roots, at + part), self.lanes)) for part in (0, 1))
            points[r] = self.times(points[r], *root)
        for place, z in zip(places, self.transform(points)):
            self._put(place, z)
        return between(_P, 0, n, between(_K, 0, done, *self.taken()), by=done * radix)

    def _scatter(self) -> ir.For:
        step, first = self._over_points(x := self.spec.result)
        points = [self.oriented(self._get(first + k)) for k in range(step)]
        if x.layout is Layout.ALONG:
            rows = self._transposed([part for z in points for part in z[: x.parts]])
            for target, row in zip(self._of_run(x, first), rows):
                self.store(target, row)
        else:
            self.write(x, first, points[0])
        return between(_P, 0, x.points, *self.taken(), by=step)

    def in_stages(self) -> ir.Block:
        radices, gather = self.spec.radices, tuple(self._gather())
        stages = [self._stage(math.prod(radices[:k]), radix) for k, radix in enumerate(radices)]
        return *gather, *stages, self._scatter()


def _located(spec: Pass, blocks: ir.Expression) -> Iterator[ir.Let]:
    """Find where an item's lines start. The last block of lanes steps back."""
    rest: ir.Expression = _ITEM
    for axis, count in reversed([*enumerate((*LINES[1:3], blocks), 1)]):
        yield ir.Let(above := ir.Var(f"above{axis}"), rest / count)
        index, rest = rest - above * count, above
        is_vector = axis == 3 and spec.lanes > 1
        yield ir.Let(
            _LINE[axis], at_most(index * spec.lanes, LINES[3] - spec.lanes) if is_vector else index
        )
    yield ir.Let(_LINE[0], rest)
    for x in filter(None, (spec.source, spec.result, spec.twiddles)):
        yield ir.Let(
            x.start, sum((i * step for i, step in zip(_LINE, x.strides)), ir.Literal(0) + 0)
        )


@functools.lru_cache(maxsize=256)
def pass_kernel(spec: Pass, is_gpu: bool, is_narrow: bool) -> ir.Kernel:
    writer, blocks = _Writer(spec), (LINES[3] + (spec.lanes - 1)) / spec.lanes
    body = (
        *_located(spec, blocks),
        *(writer.in_stages() if spec.has_stages else writer.in_registers()),
    )
    nest = count_up(_ITEM, math.prod(LINES[:3], start=blocks), body)
    steps: list[Transform] = [Split(_ITEM, _TILE, SPAN), Parallelize((_TILE,))]
    if is_gpu:
        steps = [Parallelize((_ITEM,)), *[Narrow()] * is_narrow]
    return apply_all(with_parameters(ir.Kernel((), (), (nest,))), steps)
