"""Between half precision and float32 by integer arithmetic, as not every processor has instructions for it."""

from __future__ import annotations

from graphc.backends.ir.dtypes import BFLOAT16, FLOAT32, UINT16, UINT32, DType
from graphc.backends.ir.kernel.build import bitcast, convert, select
from graphc.backends.ir.kernel.nodes import Expression, literal

_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00
_DROPPED_BITS, _BIAS_GAP = 13, 112
_SMALLEST_NORMAL, _OVERFLOWS = 2.0**-14, 2.0**16


def from_half(word: Expression, dtype: DType) -> Expression:
    wide = convert(word, UINT32)
    if dtype is BFLOAT16:
        return bitcast(wide << 16, FLOAT32)
    size = wide & (_SIGN - 1)
    finite = bitcast(bitcast(size << _DROPPED_BITS, FLOAT32) * 2.0**_BIAS_GAP, UINT32)
    unsigned = select(size >= _INFINITY, (size << _DROPPED_BITS) | 0x7F800000, finite)
    return bitcast(unsigned | ((wide & _SIGN) << 16), FLOAT32)


def to_half(x: Expression, dtype: DType) -> Expression:
    """Round to the nearest, and ties to the even one. A bfloat16 has been rounded already."""
    word = bitcast(x, UINT32)
    if dtype is BFLOAT16:
        return convert(word >> 16, UINT16)
    magnitude = word & 0x7FFFFFFF
    size = bitcast(magnitude, FLOAT32)
    nudge = ((magnitude >> _DROPPED_BITS) & 1) + ((1 << _DROPPED_BITS - 1) - 1)
    normal = (magnitude + nudge - (_BIAS_GAP << 23)) >> _DROPPED_BITS
    subnormal = bitcast(size + 0.5, UINT32) & 0xFFFF  # floats near 0.5 are as far apart as those
    finite = select(size < _SMALLEST_NORMAL, subnormal, normal)
    unsigned = select(
        size < _OVERFLOWS, finite, select(size >= _OVERFLOWS, literal(_INFINITY, word.type), _NAN)
    )
    return convert(unsigned | ((word >> 16) & _SIGN), UINT16)
