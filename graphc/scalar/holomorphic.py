"""Gradients of complex numbers: for a real cost, ``d/dRe + i d/dIm``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar, cast

from graphc.graph import Variable
from graphc.scalar.dtypes import complex_dtypes
from graphc.scalar.operators import SCALAR_OPS

Arguments = ParamSpec("Arguments")
V = TypeVar("V", bound=Variable)


def is_complex(x: Variable) -> bool:
    return getattr(x.type, "dtype", None) in complex_dtypes


def conjugated(x: V) -> V:
    """Return the complex conjugate. A real variable, or a marker, is returned as it is."""
    if not is_complex(x):
        return x
    return x.conj() if hasattr(x, "conj") else SCALAR_OPS["conj"](x)


def holomorphic(method: Callable[Arguments, list[V]]) -> Callable[Arguments, list[V]]:
    """Extend a ``grad`` or an ``L_op`` that is written for real numbers to complex ones.

    The op must have a complex derivative. The gradient is multiplied by the conjugate of that,
    which is what conjugating before and after the real formula does.
    """

    @functools.wraps(method)
    def extended(*arguments: Arguments.args, **options: Arguments.kwargs) -> list[V]:
        inputs, gradients = (cast("Sequence[V]", arguments[k]) for k in (1, -1))
        if not any(map(is_complex, inputs)) or not any(map(is_complex, gradients)):
            return method(*arguments, **options)
        turned = [conjugated(g) for g in gradients]
        originals = dict(zip(turned, gradients))
        terms = cast("Callable[..., list[V]]", method)(*arguments[:-1], turned)
        return [originals[term] if term in originals else conjugated(term) for term in terms]

    return extended
