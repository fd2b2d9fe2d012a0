"""The helpers that Theano's own tests, and those of libraries built on it, import."""

from __future__ import annotations

import sys
import unittest
from collections.abc import Callable, Sequence
from typing import TypeVar
from unittest import SkipTest

import numpy as np
from numpy.typing import ArrayLike

from graphc.compile import Function, Mode, function, get_mode
from graphc.graph import Op, Variable
from graphc.tensor import TensorVariable
from graphc.testing import verify_grad

Test = TypeVar("Test")
Classes = type | tuple[type, ...]

WrongValue = AssertionError


def fetch_seed(pseed: int | None = None) -> int:
    return 666 if pseed is None else pseed


def seed_rng(pseed: int | None = None) -> int:
    np.random.seed(fetch_seed(pseed))
    return fetch_seed(pseed)


def _tolerances(
    a: ArrayLike, b: ArrayLike, rtol: float | None, atol: float | None
) -> tuple[float, float]:
    dtypes = {np.asarray(x).dtype.name for x in (a, b)}
    is_single = not dtypes.isdisjoint({"float32", "complex64"})
    usual = (1e-3, 1e-3) if "float16" in dtypes else (1e-5, 1e-5 if is_single else 1e-8)
    return usual[0] if rtol is None else rtol, usual[1] if atol is None else atol


def _allclose(
    a: ArrayLike, b: ArrayLike, rtol: float | None = None, atol: float | None = None
) -> bool:
    return np.allclose(a, b, *_tolerances(a, b, rtol, atol))


def assert_allclose(
    expected: ArrayLike, value: ArrayLike, rtol: float | None = None, atol: float | None = None
) -> None:
    """As in Theano, the two arrays may broadcast."""
    got, wanted = np.broadcast_arrays(value, expected)
    np.testing.assert_allclose(got, wanted, *_tolerances(expected, value, rtol, atol))


def assertFailure_fast(test: Test) -> Test:
    """Theano expects such a test to fail under its fast detection of cycles, which graphc lacks."""
    return test


def attr(*labels: str) -> Callable[[Test], Test]:
    """nose's labels, such as ``slow``, select nothing here."""
    return lambda test: test


class InferShapeTester(unittest.TestCase):
    """A base for tests of an op's ``infer_shape``."""

    mode: Mode | str | None = None

    def setUp(self) -> None:
        seed_rng()
        self.mode = get_mode(self.mode).including("canonicalize")

    def _compile_and_check(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[TensorVariable],
        numeric_inputs: Sequence[object],
        cls: Classes,
        excluding: Sequence[str] | None = None,
        warn: bool = True,
        check_topo: bool = True,
    ) -> None:
        """Check that the outputs' shapes are right, and are found with no op of class ``cls``."""
        mode = get_mode(self.mode).excluding(*excluding or ())
        values = function(inputs, list(outputs), mode)
        shapes = function(inputs, [y.shape for y in outputs], mode, on_unused_input="ignore")
        if check_topo:
            left = [node for node in shapes.maker.fgraph.toposort() if isinstance(node.op, cls)]
            self.assertFalse(left, "the shapes are found by running the op")
        for value, shape in zip(values(*numeric_inputs), shapes(*numeric_inputs)):
            self.assertEqual(value.shape, tuple(shape))


def _check_count(f: Function, matches: Callable[[Op], bool], least: int, most: int) -> None:
    ops = [node.op for node in f.maker.fgraph.toposort()]
    if not least <= (count := sum(map(matches, ops))) <= most:
        raise AssertionError(f"{count} of {ops} match, but expected from {least} to {most}")


class TestOptimizationMixin:
    """Counts the nodes of a compiled function that have an op, or a class of ops."""

    def assertFunctionContains(
        self, f: Function, op: Op, min: int = 1, max: int = sys.maxsize
    ) -> None:
        _check_count(f, lambda other: other == op, min, max)

    def assertFunctionContainsN(self, f: Function, op: Op, N: int) -> None:
        self.assertFunctionContains(f, op, N, N)

    def assertFunctionContains0(self, f: Function, op: Op) -> None:
        self.assertFunctionContainsN(f, op, 0)

    def assertFunctionContains1(self, f: Function, op: Op) -> None:
        self.assertFunctionContainsN(f, op, 1)

    def assertFunctionContainsClass(
        self, f: Function, op: Classes, min: int = 1, max: int = sys.maxsize
    ) -> None:
        _check_count(f, lambda other: isinstance(other, op), min, max)

    def assertFunctionContainsClassN(self, f: Function, op: Classes, N: int) -> None:
        self.assertFunctionContainsClass(f, op, N, N)

    def SkipTest(self, msg: str = "Skip this test") -> None:
        raise SkipTest(msg)
