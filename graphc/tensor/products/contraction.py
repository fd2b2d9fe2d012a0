"""``dot``, ``tensordot``, ``matmul`` and ``einsum``, in terms of matrix products."""

from __future__ import annotations

import importlib
import itertools
import string
from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.tensor.creation.filled import extent, fill
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.diagonals import diagonal
from graphc.tensor.products.dots import BatchedDot, Dot
from graphc.tensor.products.network import Einsum, spare_letters
from graphc.tensor.reductions.reduction import sum_in_own_dtype
from graphc.tensor.shaping.axes import flatten
from graphc.tensor.shaping.shapes import normalize_axis, product_of, reshape, sizes_of
from graphc.tensor.variable import as_tensor_variable
from graphc.tensor.weak import in_common_dtype


def _contract(a: Any, b: Any, a_axes: Sequence[int], b_axes: Sequence[int], batch: int = 0) -> Any:
    """Sum products over pairs of axes. The first ``batch`` axes of both are matched and kept."""
    a_free = [axis for axis in range(batch, a.ndim) if axis not in a_axes]
    b_free = [axis for axis in range(batch, b.ndim) if axis not in b_axes]
    a_sizes, b_sizes, leading = sizes_of(a), sizes_of(b), list(range(batch))
    if len(a_axes) > 1 or batch > 1:  # merged axes could hide a mismatch
        pairs = zip([*leading, *a_axes], [*leading, *b_axes])
        check = Assert("the sizes of the axes that are multiplied together differ", "ValueError")
        a = check(a, *[scalar.eq(a_sizes[i], b_sizes[j]) for i, j in pairs])

    def merged(x: Any, sizes: Sequence[Any], *groups: Sequence[int]) -> Any:
        groups = (leading, *groups) if batch else groups
        x = x.dimshuffle([axis for group in groups for axis in group])
        if all(len(group) == 1 for group in groups):
            return x
        return reshape(x, [product_of([sizes[axis] for axis in group]) for group in groups])

    left, right = merged(a, a_sizes, a_free, a_axes), merged(b, b_sizes, b_axes, b_free)
    product = (BatchedDot if batch else Dot)()(left, right)
    if batch <= 1 and len(a_free) == len(b_free) == 1:
        return product
    sizes = [a_sizes[axis] for axis in leading + a_free] + [b_sizes[axis] for axis in b_free]
    return reshape(product, sizes)


def _axis_pairs(a: Any, b: Any, axes: Any, batch: int) -> tuple[list[int], list[int]]:
    if not hasattr(axes, "__len__"):
        if not 0 <= axes <= min(a.ndim, b.ndim) - batch:
            raise ValueError(f"cannot sum over {axes} axes of {a.type} and {b.type}")
        return list(range(a.ndim - axes, a.ndim)), list(range(batch, batch + axes))
    first, second = (
        [normalize_axis(axis, x.ndim) for axis in (own if hasattr(own, "__len__") else [own])]
        for x, own in zip((a, b), axes, strict=True)
    )
    if len(first) != len(second) or (batch and 0 in first + second):
        raise ValueError(f"expected equally many axes of each tensor, none a batch axis: {axes}")
    return first, second


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sum products over pairs of axes: a count of them, or a list for each tensor."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    return _contract(a, b, *_axis_pairs(a, b, axes, 0))


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
    """``tensordot`` for each index of the first axis."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    return _contract(x, y, *_axis_pairs(x, y, axes, 1), batch=1)


def dot(a: Any, b: Any) -> Any:
    """NumPy's ``dot``: sums over the last axis of ``a`` and the last but one of ``b``."""
    if any(hasattr(x, "toarray") for x in (a, b)):
        return importlib.import_module("graphc.sparse").dot(a, b)
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if a.ndim <= 2 and b.ndim <= 2:
        return Dot()(a, b)
    return _contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])


def batched_dot(a: Any, b: Any) -> Any:
    """``dot`` for each index of the first axis."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if a.ndim == 0 or b.ndim == 0:
        raise TypeError("batched_dot needs a batch axis on both operands")
    if a.ndim == 1 or b.ndim == 1:
        rank = max(a.ndim, b.ndim)
        a, b = (x.dimshuffle([*range(x.ndim), *["x"] * (rank - x.ndim)]) for x in (a, b))
        return a * b
    return _contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 1)], batch=1)


def outer(x: Any, y: Any) -> Any:
    """The matrix of the products of each element of ``x`` with each of ``y``."""
    return Dot()(flatten(x).dimshuffle(0, "x"), flatten(y).dimshuffle("x", 0))


def matmul(a: Any, b: Any) -> Any:
    """``a @ b``: matrix products over the last two axes, the others broadcast."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if a.ndim == 0 or b.ndim == 0:
        raise TypeError("@ needs one or more dimensions; use * for a scalar")
    if b.ndim <= 2 or a.ndim == 1:
        return dot(a, b)
    return einsum("...ij,...jk->...ik", a, b)


Term = tuple[Any, str]
"""A tensor, and a letter for each of its axes."""


def _parse(subscripts: str, operands: Sequence[Any]) -> tuple[list[Term], str]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    specs = inputs.split(",")
    if len(specs) != len(operands):
        raise ValueError(f"{subscripts!r} names {len(specs)} operands, got {len(operands)}")
    if any(
        set(spec.replace("...", "", 1)) - set(string.ascii_letters) for spec in [*specs, output]
    ):
        raise ValueError(f"subscripts are letters and one '...' at most, got {subscripts!r}")
    hidden = [x.ndim - len(spec) + 3 if "..." in spec else 0 for spec, x in zip(specs, operands)]
    dots = "".join(itertools.islice(spare_letters(), max(hidden)))
    specs = [spec.replace("...", dots[len(dots) - count :]) for spec, count in zip(specs, hidden)]
    if any(len(spec) != x.ndim for spec, x in zip(specs, operands)):
        raise ValueError(f"{subscripts!r} does not fit ranks {[x.ndim for x in operands]}")
    every = "".join(specs)
    once = sorted(letter for letter in every if every.count(letter) == 1 and letter not in dots)
    output = output.replace("...", dots) if arrow else dots + "".join(once)
    if len(set(output)) != len(output) or set(output) - set(every):
        raise ValueError(f"each output letter must be an input's, and appear once: {subscripts!r}")
    return list(zip(operands, specs)), output


def _reduced(term: Term, needed: str) -> Term:
    """Take the diagonals of repeated letters, and sum over the letters that are not needed."""
    x, letters = term
    while repeated := [letter for letter in letters if letters.count(letter) > 1]:
        i, j = letters.index(repeated[0]), letters.rindex(repeated[0])
        same = scalar.eq(x.shape[i], x.shape[j])
        x = diagonal(Assert("axes of one letter differ in size", "ValueError")(x, same), 0, i, j)
        letters = letters[:i] + letters[i + 1 : j] + letters[j + 1 :] + repeated[0]
    if summed := [axis for axis, letter in enumerate(letters) if letter not in needed]:
        x = sum_in_own_dtype(x, summed)
    return x, "".join(letter for letter in letters if letter in needed)


def _arranged(term: Term, letters: Sequence[str]) -> Any:
    x, own = term
    return x.dimshuffle([own.index(letter) if letter in own else "x" for letter in letters])


def _multiplied(left: Term, right: Term, needed: str) -> Term:
    left, right = _reduced(left, needed + right[1]), _reduced(right, needed + left[1])
    common = [letter for letter in left[1] if letter in right[1]]
    kept = [letter for letter in common if letter in needed]
    summed = [letter for letter in common if letter not in needed]
    a_own, b_own = ([c for c in letters if c not in common] for _, letters in (left, right))
    letters = "".join(kept + a_own + b_own)
    if not summed:
        return _arranged(left, letters) * _arranged(right, letters), letters
    a, b = _arranged(left, kept + summed + a_own), _arranged(right, kept + summed + b_own)
    axes = list(range(len(kept), len(common)))
    a, b = _stretched(a, b, len(common)), _stretched(b, a, len(common))
    return _contract(a, b, axes, axes, len(kept)), letters


def _stretched(x: Any, other: Any, count: int) -> Any:
    """Broadcast the first ``count`` axes of ``x`` against those of ``other``."""
    if not any(x.broadcastable[k] and not other.broadcastable[k] for k in range(count)):
        return x
    return fill(extent([*sizes_of(other)[:count], *[1] * (x.ndim - count)]), x)


def _simplified(terms: Sequence[Term], output: str) -> list[Term]:
    """Do what is right in any order: drop axes that broadcast, sum, and multiply like with like."""
    operands, squeezed = in_common_dtype([x for x, _ in terms], sums=True), []
    for x, (_, own) in zip(operands, terms):
        x, own = _reduced((x, own), own)
        axes = [axis for axis in range(x.ndim) if not x.broadcastable[axis]]
        squeezed.append((x.dimshuffle(axes), "".join(own[axis] for axis in axes)))
    alike: dict[frozenset[str], Term] = {}
    for position, term in enumerate(squeezed):
        others = "".join(own for k, (_, own) in enumerate(squeezed) if k != position)
        x, own = _reduced(term, output + others)
        known = alike.get(key := frozenset(own))
        alike[key] = (x * _arranged(known, own) if known else x), own
    merged = [*alike.values()]
    return merged if len(merged) == len(terms) or len(merged) < 3 else _simplified(merged, output)


def einsum(subscripts: str, *operands: Any) -> Any:
    """Einstein summation, as in NumPy. Each call multiplies in the cheapest order for its shapes."""
    terms, output = _parse(subscripts, [as_tensor_variable(x) for x in operands])
    if len(terms) > 2:
        terms = _simplified(terms, output)
    if len(terms) > 2:
        factors, letters = zip(*terms)
        kept = "".join(letter for letter in output if letter in "".join(letters))
        terms = [(Einsum((*letters, kept), len(terms))(*factors), kept)]
    total = _multiplied(terms[0], terms[1], output) if len(terms) == 2 else terms[0]
    return _arranged(_reduced(total, output), output)
