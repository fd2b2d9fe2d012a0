"""Random variables that give new numbers on each call."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphc import scalar
from graphc.config import config
from graphc.graph import Variable
from graphc.scalar.dtypes import dtype_name, float_limits, upcast
from graphc.scalar.op import like
from graphc.tensor.creation.filled import FlatIndex, extent, fill
from graphc.tensor.creation.ranges import positions
from graphc.tensor.elemwise import cast
from graphc.tensor.extra_ops import searchsorted
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.keys import take_along_axis
from graphc.tensor.indexing.sorting import argsort
from graphc.tensor.known import uniform_value
from graphc.tensor.random.exact import NARROW, below, is_within
from graphc.tensor.random.samplers import Sample
from graphc.tensor.reductions.softmax import softmax
from graphc.tensor.shaping.assembly import stack
from graphc.tensor.shaping.broadcasting import broadcast_arrays
from graphc.tensor.shaping.shapes import (
    as_size,
    as_sizes,
    constant_size,
    make_vector,
    product_of,
    reshape,
    size_at,
    sizes_of,
)
from graphc.tensor.shaping.views import pad_left, patternbroadcast
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable, constant, shared

_TRUNCATED_MASS = math.erf(math.sqrt(2))
TRUNCATED_DEVIATION = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(math.tau) / _TRUNCATED_MASS)
"""The deviation of a standard normal that is cut at -2 and 2."""


_NEXT_CALL = np.array([0, 1], "uint64")
_NEXT_KEY = 0x9E3779B97F4A7C15


def _shape(size: Any, ndim: int | None, *parameters: Any) -> list[Any]:
    """Where the parameters stretch the size, each element still gets a draw of its own."""
    given = [as_tensor_variable(x) for x in parameters]
    if size is None:
        return list(sizes_of(functools.reduce(fill, given)))
    sizes = as_sizes(size, ndim if isinstance(size, Variable) else None)
    for x in given:
        sizes = [*[as_size(1)] * (x.ndim - len(sizes)), *sizes]
        for axis in range(-x.ndim, 0):
            if constant_size(sizes[axis]) == 1:
                sizes[axis] = size_at(x, axis)
    return sizes


def _positive(x: TensorLike, name: str, or_zero: bool = False) -> TensorVariable:
    values = as_tensor_variable(x)
    check = Assert(f"{name} must be {'at least' if or_zero else 'above'} 0", "ValueError")
    return check(values, (values >= 0 if or_zero else values > 0).all())


def _float_dtype(dtype: str | None, *parameters: TensorLike) -> str:
    return dtype_name(
        dtype or upcast(config.floatX, *[as_tensor_variable(x).dtype for x in parameters])
    )


def leap(state: Any) -> None:
    """Give a random state that a loop carries a new key at each call, in place of a new count.

    A function that drops the loop's updates falls back on that. With a new count, it would draw
    what the last call drew from its second step on.
    """
    if advance := getattr(state, "advance", None):
        key_step = int(advance.owner.inputs[1].data[0]) + 1  # each enclosing loop needs its own
        # Changed in place, since the streams and the draws hand this very variable out.
        advance.owner.inputs[1] = constant(np.array([key_step * _NEXT_KEY % 2**64, 0], "uint64"))


def is_random_state(x: Variable) -> bool:
    return hasattr(x, "advance")


def split_state(state: TensorVariable, count: TensorVariable) -> TensorVariable:
    """Return so many states, with unrelated keys. No draw uses the number of the call for this."""
    keys = scalar.random_bits(state[0], ~np.uint64(0), positions(count))
    return stack([keys, fill(keys, state[1])], 1)


class RandomStreams:
    """Makes random variables. Each has a shared state of its own, which every call advances.

    A state is a Philox key and a count of calls. An element's bits depend only on those and on
    its position, so every backend draws the same numbers. ``size=None`` takes the parameters'
    shape; ``ndim`` is needed when ``size`` is a vector whose length is not known.
    """

    def __init__(self, seed: Any = None) -> None:
        self.state_updates: list[tuple[Any, Any]] = []
        self.default_instance_seed = seed
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Start every variable, made or yet to be made, afresh from a seed."""
        self._seeds = np.random.SeedSequence(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(self._fresh_state())

    def updates(self) -> list[tuple[Any, Any]]:
        """List each state with its next value."""
        return list(self.state_updates)

    def _fresh_state(self) -> np.ndarray:
        (key,) = self._seeds.spawn(1)[0].generate_state(1, np.uint64)
        return np.array([key, 0], "uint64")

    def _new_state(self) -> Any:
        state = shared(self._fresh_state(), "random state")
        state.default_update = state.advance = state + _NEXT_CALL
        self.state_updates.append((state, state.default_update))
        return state

    def _drawn(self, variable: Any) -> Any:
        variable.rng, _ = variable.update = self.state_updates[-1]
        return variable

    def _bits(self, sizes: list[Any]) -> Any:
        return self._words(sizes, 1)[0]

    def _words(self, sizes: list[Any], count: int) -> list[Any]:
        """Draw up to four words for each element, from positions that no array reaches."""
        state, places = self._new_state(), FlatIndex()(extent(sizes))
        far = [cast(places, "uint64") + np.uint64(k << 62) for k in range(1, count)]
        return [scalar.random_bits(state[0], state[1], place) for place in (places, *far)]

    def _unit(self, sizes: list[Any], dtype: str) -> Any:
        """Draw uniformly from between 0 and 1, never either."""
        digits = float_limits(dtype).nmant
        whole = cast(
            self._bits(sizes) >> np.uint8(64 - digits), "int32" if digits < 31 else "int64"
        )
        steps = cast(whole, dtype)
        return (steps + like(steps, 0.5)) * like(steps, 2.0**-digits)

    def uniform(
        self,
        size: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Any:
        """Uniform draws between ``low`` and ``high``."""
        low, high = as_tensor_variable(low), as_tensor_variable(high)
        dtype = _float_dtype(dtype, low, high)
        unit = self._unit(_shape(size, ndim, low, high), dtype)
        return self._drawn(cast(low + (high - low) * unit, dtype))

    def normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Any:
        """Normal draws with the mean ``avg`` and the deviation ``std``."""
        avg, std = as_tensor_variable(avg), as_tensor_variable(std)
        dtype = _float_dtype(dtype, avg, std)
        bits, working = self._bits(_shape(size, ndim, avg, std)), upcast(dtype, "float32")
        # Box and Muller's transform, of the two halves of the bits.
        u, v = (cast(cast(half, "uint32"), working) for half in (bits >> np.uint8(32), bits))
        radius = scalar.sqrt(-2 * scalar.log((u + like(u, 0.5)) * like(u, 2.0**-32)))
        standard = radius * scalar.cos(v * like(v, math.tau * 2.0**-32))
        return self._drawn(cast(avg + std * standard, dtype))

    def truncated_normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Any:
        """A normal cut at twice its deviation, and widened so that ``std`` is the result's."""
        avg, std = as_tensor_variable(avg), as_tensor_variable(std)
        dtype = _float_dtype(dtype, avg, std)
        unit = self._unit(_shape(size, ndim, avg, std), upcast(dtype, "float32"))
        standard = scalar.erfinv((2 * unit - 1) * like(unit, _TRUNCATED_MASS)) * like(
            unit, math.sqrt(2) / TRUNCATED_DEVIATION
        )
        return self._drawn(cast(avg + std * standard, dtype))

    def exponential(
        self,
        size: TensorLike | None = None,
        scale: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: str | None = None,
    ) -> TensorVariable:
        """Exponential draws with the mean ``scale``."""
        mean, dtype = _positive(scale, "scale", True), _float_dtype(dtype, scale)
        unit = self._unit(_shape(size, ndim, mean), upcast(dtype, "float32"))
        return self._drawn(cast(-scalar.log(unit) * mean, dtype))

    def _log_gamma(self, sizes: list[TensorVariable], shape: TensorVariable) -> TensorVariable:
        """For a small shape the draws underflow, and their logarithms do not."""
        shape, unit = pad_left(cast(shape, "float64"), len(sizes)), self._unit(sizes, "float64")
        state = self.state_updates[-1][0]
        larger = Sample("standard_gamma", len(sizes))(state, make_vector(sizes), shape + 1)
        return patternbroadcast(scalar.log(larger), unit.broadcastable) + scalar.log(unit) / shape

    def gamma(
        self,
        size: TensorLike | None = None,
        shape: TensorLike = 1.0,
        scale: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: str | None = None,
    ) -> TensorVariable:
        """Gamma draws with the mean ``shape * scale``. Both have a gradient."""
        logarithm = self._log_gamma(_shape(size, ndim, shape, scale), _positive(shape, "shape"))
        draws = scalar.exp(logarithm) * _positive(scale, "scale", True)
        return self._drawn(cast(draws, _float_dtype(dtype, shape, scale)))

    def beta(
        self,
        size: TensorLike | None = None,
        a: TensorLike = 1.0,
        b: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: str | None = None,
    ) -> TensorVariable:
        """Beta draws with the mean ``a / (a + b)``. Both have a gradient."""
        shapes = stack(broadcast_arrays(_positive(a, "a"), _positive(b, "b")), -1)
        pairs = self.dirichlet(size, shapes, ndim, _float_dtype(dtype, a, b))
        return self._drawn(pairs[..., 0])

    def dirichlet(
        self,
        size: TensorLike | None = None,
        alpha: TensorLike = (1.0, 1.0),
        ndim: int | None = None,
        dtype: str | None = None,
    ) -> TensorVariable:
        """Probabilities along a last axis, that of ``alpha``, which has a gradient."""
        shapes = _positive(alpha, "alpha")
        sizes = [*_shape(size, ndim, shapes[..., 0]), size_at(shapes, -1)]
        shares = softmax(self._log_gamma(sizes, shapes), -1)
        return self._drawn(cast(shares, _float_dtype(dtype, alpha)))

    def categorical(
        self,
        size: TensorLike | None = None,
        p: TensorLike = (0.5, 0.5),
        ndim: int | None = None,
        dtype: str = "int64",
    ) -> TensorVariable:
        """Positions along the last axis of ``p``, with chances in proportion to its elements."""
        edges = cast(_positive(p, "p", True), "float64").cumsum(-1)
        total = _positive(edges[..., -1], "the sum of p")
        points = self._unit(_shape(size, ndim, total), "float64") * total
        return self._drawn((edges[..., :-1] <= points[..., None]).sum(-1, dtype))

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Any:
        """The number of successes in ``n`` trials that each have the chance ``p``."""
        p, sizes = as_tensor_variable(p), _shape(size, ndim, n, p)
        if isinstance(n, int) and n == 1:
            is_double = upcast(p.dtype, "float32") == "float64"
            hits = (
                self._unit(sizes, "float64") < p if is_double else is_within(self._bits(sizes), p)
            )
            return self._drawn(cast(hits, dtype))
        return self._sampled("binomial", sizes, 0, dtype, n, p)

    def poisson(
        self, size: Any = None, lam: Any = 1.0, ndim: int | None = None, dtype: Any = "int64"
    ) -> Any:
        """Poisson counts with the mean ``lam``."""
        return self._sampled("poisson", _shape(size, ndim, lam), 0, dtype, lam)

    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = (0.5, 0.5),
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Any:
        """Count ``n`` draws among the last axis of ``pvals``."""
        pvals = as_tensor_variable(pvals)
        return self._sampled(
            "multinomial", _shape(size, ndim, n, pvals[..., 0]), 1, dtype, n, pvals
        )

    def _sampled(
        self, name: str, sizes: list[Any], extra: int, dtype: Any, *parameters: Any
    ) -> Any:
        op = Sample(name, len(sizes) + extra)
        return self._drawn(cast(op(self._new_state(), make_vector(sizes), *parameters), dtype))

    def random_integers(
        self,
        size: Any = None,
        low: Any = 0,
        high: Any = 1,
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Any:
        """Whole numbers from ``low`` to ``high``, both included."""
        low, high = (
            x if x.dtype == "uint64" else cast(x, "int64")
            for x in map(as_tensor_variable, (low, high))
        )
        span = cast(high, "uint64") - cast(low, "uint64") + np.uint64(1)
        is_narrow = 0 < (uniform_value(span) or 0) <= NARROW
        span = Assert("high cannot be below low", "ValueError")(span, (high >= low).all())
        words = self._words(_shape(size, ndim, low, high), 1 if is_narrow else 3)
        offsets = words[0] % span if is_narrow else below(span, *words)
        return self._drawn(cast(cast(low, "int64") + cast(offsets, "int64"), dtype))

    def permutation(
        self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Any:
        """Permutations of ``range(n)``, along a last axis."""
        sizes = [] if size is None else _shape(size, ndim)
        return self._drawn(cast(argsort(self._bits([*sizes, as_size(n)])), dtype))

    def shuffle_row_elements(self, input: Any) -> Any:
        """Shuffle along the last axis, each row differently."""
        x = as_tensor_variable(input)
        return self._drawn(take_along_axis(x, argsort(self._bits(list(sizes_of(x)))), -1))

    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Any:
        """Draw from a vector, or from ``range(a)``, with probabilities ``p``."""
        a, sizes = as_tensor_variable(a), [] if size is None else _shape(size, ndim)
        count = size_at(a, 0) if a.ndim else as_size(a)
        if p is not None:
            p = cast(p, "float64")
            valid = scalar.eq(size_at(p, 0), count), (p >= 0).all(), abs(p.sum() - 1) < 1e-4
            p = Assert("p needs a probability for each item, adding up to 1", "ValueError")(
                p, *valid
            )
        if not replace:
            # The earliest of exponential clocks with rates p are a draw without replacement.
            times = -scalar.log(self._unit([count], "float64")) / (1 if p is None else p)
            enough = product_of(sizes) <= (count if p is None else (p > 0).sum())
            times = Assert("there are too few items to draw from", "ValueError")(times, enough)
            picks = reshape(argsort(times)[: product_of(sizes)], sizes)
        elif p is None and a.ndim:  # no vector is long enough for the remainder to be biased
            count = Assert("there is nothing to draw from", "ValueError")(count, count > 0)
            picks = cast(self._bits(sizes) % cast(count, "uint64"), "int64")
        elif p is None:
            picks = self.random_integers(sizes, 0, count - 1)
        else:
            picks = searchsorted(p.cumsum(), self._unit(sizes, "float64") * p.cumsum()[-1])
        result = a[picks] if a.ndim else picks
        return self._drawn(result if dtype is None else cast(result, dtype))
