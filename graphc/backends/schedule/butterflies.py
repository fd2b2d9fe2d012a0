"""Short Fourier transforms, written out as straight-line code."""

from __future__ import annotations

import cmath
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.ir.kernel import nodes as ir


class Point(NamedTuple):
    """A complex number, or one in each lane."""

    re: ir.Expression
    im: ir.Expression


def _muladd(a: ir.Operand, b: ir.Operand, c: ir.Operand) -> ir.Expression:
    return ir.operation("muladd", a, b, c)


class Code:
    """Collects the statements of a block, and gives each value in it a name."""

    def __init__(self) -> None:
        self._statements, self._numbers = list[ir.Statement](), itertools.count()

    def let(self, value: ir.Expression) -> ir.Var:
        self._statements.append(ir.Let(var := ir.Var(f"t{next(self._numbers)}", value.type), value))
        return var

    def store(self, target: ir.Load, value: ir.Expression) -> None:
        self._statements.append(ir.Store(target, value))

    def taken(self) -> ir.Block:
        """Return the statements so far, and start another block."""
        block, self._statements = tuple(self._statements), []
        return block

    def point(self, re: ir.Expression, im: ir.Expression) -> Point:
        return Point(self.let(re), self.let(im))

    def times(self, z: Point, re: ir.Operand, im: ir.Operand) -> Point:
        return self.point(_muladd(z.re, re, -(z.im * im)), _muladd(z.re, im, z.im * re))

    def _rotated(self, z: Point, steps: int, order: int) -> Point:
        """Multiply by a root of unity."""
        if 4 * steps == order:
            return Point(z.im, self.let(-z.re))
        root = cmath.exp(-2j * cmath.pi * steps / order)
        return self.times(z, root.real, root.imag) if steps else z

    def _sum_and_difference(self, a: Point, b: Point) -> list[Point]:
        return [self.point(a.re + b.re, a.im + b.im), self.point(a.re - b.re, a.im - b.im)]

    def _of_prime(self, x: Sequence[Point]) -> list[Point]:
        """Points at opposite places share their cosines, and their sines but for the sign."""
        n, y = len(x), [*x]
        sums, differences = zip(*map(self._sum_and_difference, x[1 : n // 2 + 1], x[::-1]))
        y[0] = self.point(sum((z.re for z in sums), x[0].re), sum((z.im for z in sums), x[0].im))
        for q in range(1, n // 2 + 1):
            roots = [cmath.exp(2j * cmath.pi * (r * q % n) / n) for r in range(1, n // 2 + 1)]
            even, odd = x[0], Point(*(part * roots[0].imag for part in differences[0]))
            for z, root in zip(sums, roots):
                even = Point(*(_muladd(part, root.real, total) for part, total in zip(z, even)))
            for z, root in zip(differences[1:], roots[1:]):
                odd = Point(*(_muladd(part, root.imag, total) for part, total in zip(z, odd)))
            turned = self.point(odd.im, -odd.re)
            y[q], y[n - q] = self._sum_and_difference(self.point(*even), turned)
        return y

    def transform(self, x: Sequence[Point]) -> list[Point]:
        """Return the forward transform of a few points."""
        if (n := len(x)) <= 2:
            return self._sum_and_difference(*x) if n == 2 else [*x]
        radix = next(factor for factor in range(2, n + 1) if n % factor == 0)
        if radix == n:
            return self._of_prime(x)
        parts, y = [self.transform(x[r::radix]) for r in range(radix)], [*x]
        for k in range(n // radix):
            turned = [self._rotated(part[k], r * k, n) for r, part in enumerate(parts)]
            y[k :: n // radix] = self.transform(turned)
        return y
