"""Taking complex numbers apart, and putting them together."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.scalar.basic import cast, flat, unconverted
from graphc.scalar.dtypes import complex_dtypes, real_part, to_float, upcast
from graphc.scalar.op import Primitive


def _assemble(re: Any, im: Any) -> Any:
    """``re + 1j * im`` would turn an infinite ``im`` into a nan real part."""
    result = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re, np.complex64))
    result.real, result.imag = re, im
    return result


def _angle_slope(z: Any, y: Any, g: Any) -> Any:
    if z.dtype not in complex_dtypes:
        return flat(g)
    return complex_(-imag(z), real(z)) * (g / (real(z) * real(z) + imag(z) * imag(z)))


real: Primitive = Primitive(
    "real",
    lambda z: np.array(z.real),
    [lambda z, y, g: cast(g, upcast(z.dtype, g.dtype))],
    dtype=real_part,
    operands=unconverted,
)
imag: Primitive = Primitive(
    "imag",
    lambda z: np.array(z.imag),
    [lambda z, y, g: complex_(0, g) if z.dtype in complex_dtypes else flat(g)],
    dtype=real_part,
    operands=unconverted,
)
angle = Primitive(
    "angle",
    np.angle,
    [_angle_slope],
    dtype=lambda dtype: "float64",
    operands=lambda dtypes, result: (upcast(*dtypes, result),),
    cost=30,
)
conj: Primitive = Primitive("conj", np.conjugate, [lambda z, y, g: conj(g)])
complex_: Primitive = Primitive(
    "complex",
    _assemble,
    [lambda re, im, y, g: real(g), lambda re, im, y, g: imag(g)],
    dtype=lambda *dtypes: upcast(to_float(*dtypes), "complex64"),
    operands=lambda dtypes, result: (real_part(result),) * 2,
    complex=False,
)
