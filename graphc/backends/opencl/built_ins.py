"""The only calls of the runtime's own functions on vectors, in the library's generic terms.

None takes or returns more than ``WIDEST_BITS``. A runtime may link a library that was built for
other registers than the kernel was, and the two then disagree on how a wider vector is passed:
PoCL 3.0 on a Zen 4 gives wrong lanes, or crashes. A wider vector therefore goes by halves.
"""

from __future__ import annotations

WIDEST_BITS = 256

_UNARY = "sqrt trunc round exp2 log2 log10 sinh cosh asin acos atan asinh acosh atanh tgamma"
_BINARY = "atan2 fmod"

# For each: the signature, the body for a narrow vector, and the body for a wide one.
_FORMS = {
    **{
        name: ("T @(T x)", f"return {name}(x);", "return (T)(HALF(@)(x.lo), HALF(@)(x.hi));")
        for name in _UNARY.split()
    },
    **{
        name: (
            "T @(T x, T y)",
            f"return {name}(x, y);",
            "return (T)(HALF(@)(x.lo, y.lo), HALF(@)(x.hi, y.hi));",
        )
        for name in _BINARY.split()
    },
    "vload": (
        "T @(global const E *p)",
        "return VLOAD(0, p);",
        "return (T)(HALF(@)(p), HALF(@)(p + LANES / 2));",
    ),
    "vstore": (
        "void @(global E *p, T v)",
        "VSTORE(v, 0, p);",
        "HALF(@)(p, v.lo), HALF(@)(p + LANES / 2, v.hi);",
    ),
}


def definitions(is_wide: bool) -> dict[str, str]:
    """Define ``gc_runtime_<name>`` for each function."""
    return {
        f"gc_runtime_{name}": f"INLINE {signature} {{\n    {bodies[is_wide]}\n}}\n".replace(
            "@", f"gc_runtime_{name}"
        )
        for name, (signature, *bodies) in _FORMS.items()
    }
