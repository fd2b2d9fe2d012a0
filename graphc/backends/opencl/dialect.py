"""OpenCL C's types, and the few helpers that a printed kernel calls.

No vector is ever passed to one of the runtime's own functions. A runtime may link a library that
was built for other registers than the kernel was, and the two then disagree on how a wide vector is
passed: PoCL 3.0 on a Zen 4 gives wrong lanes, or crashes.
"""

from __future__ import annotations

from collections.abc import Callable

from graphc.backends.ir import dtypes
from graphc.backends.ir.dtypes import DType, DTypeKind
from graphc.backends.ir.kernel.nodes import Kernel, Pointer, Space, ValueType

_ELEMENTS = {
    dtypes.FLOAT16: "half", dtypes.BFLOAT16: "ushort",
    dtypes.FLOAT32: "float", dtypes.FLOAT64: "double",
    dtypes.INDEX: "long", dtypes.BOOL: "int", dtypes.INT8: "char", dtypes.UINT8: "uchar",
    dtypes.INT16: "short", dtypes.INT32: "int", dtypes.INT64: "long",
    dtypes.UINT16: "ushort", dtypes.UINT32: "uint", dtypes.UINT64: "ulong",
}  # fmt: skip
_QUALIFIERS = {space: space.name.lower() for space in Space}

PREAMBLE = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define ON_CPU
#define ROOT(x) (sizeof(x) == 4 ? __builtin_sqrtf(x) : __builtin_sqrt(x))
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address))
#define SELDOM(x) __builtin_expect(x, 0)
// PoCL miscompiles a return before a barrier, so there a work-group only leaves out its stores.
#define DISMISS_GROUP(x)
#else
#define ROOT(x) sqrt(x)
#define INLINE
#define OUTLINE
#define PREFETCH(address)
#define SELDOM(x) (x)
#define DISMISS_GROUP(x) if (x) return
#endif
#ifdef DEVICE_IS_CPU
// Intel's runtime would vectorize across work-items, which doubles its build and gains nothing.
#define VECTORIZED __attribute__((vec_type_hint(float4)))
#else
#define VECTORIZED
#endif
#if defined(ON_CPU) && defined(__x86_64__)
#define STREAM(p, v) __builtin_nontemporal_store(v, p)
#define FENCE() __builtin_ia32_sfence()
#else
#define STREAM(p, v) (*(p) = (v))
#define FENCE()
#endif
"""


def c_type(kind: ValueType) -> str:
    return _ELEMENTS[kind.dtype] + str(kind.lanes) * (kind.lanes > 1)


def index_type(kernel: Kernel) -> str:
    return _ELEMENTS[DType.sized(DTypeKind.SIGNED, kernel.index_bits)]


def element_type(pointer: Pointer) -> str:
    return f"{_QUALIFIERS[pointer.space]} {_ELEMENTS[pointer.dtype]}"


def read(pointer: Pointer, name: str, index: str) -> str:
    if pointer.dtype is dtypes.FLOAT16:
        return f"vload_half(0, {name} + ({index}))"
    if pointer.dtype is dtypes.BFLOAT16:
        return f"as_float((uint){name}[{index}] << 16)"
    return f"{name}[{index}]"


def write(pointer: Pointer, name: str, index: str, value: str) -> str:
    if pointer.dtype is dtypes.FLOAT16:
        return f"vstore_half({value}, 0, {name} + ({index}));"
    if pointer.dtype is dtypes.BFLOAT16:
        value = f"as_uint({value}) >> 16"
    return f"{name}[{index}] = {value};"


def by_lanes(kind: ValueType, lane: Callable[[int], str]) -> str:
    return f"({c_type(kind)})({', '.join(map(lane, range(kind.lanes)))})"


def _function(header: str, *body: str, on_cpu: str = "") -> str:
    lines = [f"    {line}" for line in body]
    if on_cpu:
        lines = ["#ifdef ON_CPU", f"    {on_cpu}", "#else", *lines, "#endif"]
    return "\n".join([f"INLINE {header} {{", *lines, "}\n"])


def _unaligned(pointer: Pointer, kind: ValueType, use: str) -> str:
    """On a CPU, a packed struct is up to twice as fast as ``vloadn``."""
    struct = f"struct __attribute__((packed, may_alias)) unaligned {{ {c_type(kind)} v; }};"
    place = f"(({_QUALIFIERS[pointer.space]} struct unaligned *)p)->v"
    return "" if pointer.dtype.is_half else f"{struct}\n    {use.format(place)}"


def load(name: str, kind: ValueType, pointer: Pointer) -> str:
    return _function(
        f"{c_type(kind)} {name}({element_type(pointer)} *p)",
        f"return {by_lanes(kind, lambda k: read(pointer, 'p', str(k)))};",
        on_cpu=_unaligned(pointer, kind, "return {};"),
    )


def store(name: str, kind: ValueType, pointer: Pointer) -> str:
    return _function(
        f"void {name}({element_type(pointer)} *p, {c_type(kind)} v)",
        " ".join(write(pointer, "p", str(k), f"v.s{k:x}") for k in range(kind.lanes)),
        on_cpu=_unaligned(pointer, kind, "{} = v;"),
    )


def load_aligned(name: str, kind: ValueType, pointer: Pointer) -> str:
    """A processor may be shown the host's memory, however that is aligned."""
    return _function(
        f"{c_type(kind)} {name}({element_type(pointer)} *p)",
        f"return *({_QUALIFIERS[pointer.space]} {c_type(kind)} *)p;",
        on_cpu=_unaligned(pointer, kind, "return {};"),
    )


def store_aligned(name: str, kind: ValueType, pointer: Pointer) -> str:
    return _function(
        f"void {name}({element_type(pointer)} *p, {c_type(kind)} v)",
        f"*({_QUALIFIERS[pointer.space]} {c_type(kind)} *)p = v;",
        on_cpu=_unaligned(pointer, kind, "{} = v;"),
    )


def load_some(name: str, kind: ValueType, pointer: Pointer) -> str:
    element = read(pointer, "p", "(k < count ? k : count - 1) * stride")
    return _function(
        f"{c_type(kind)} {name}({element_type(pointer)} *p, long stride, int count)",
        f"union {{ {c_type(kind)} v; {_ELEMENTS[kind.dtype]} lane[{kind.lanes}]; }} x;",
        f'_Pragma("unroll") for (int k = 0; k < {kind.lanes}; k++) x.lane[k] = {element};',
        "return x.v;",
    )


def store_some(name: str, kind: ValueType, pointer: Pointer) -> str:
    return _function(
        f"void {name}({element_type(pointer)} *p, long stride, int count, {c_type(kind)} v)",
        f"union {{ {c_type(kind)} v; {_ELEMENTS[kind.dtype]} lane[{kind.lanes}]; }} x;",
        "x.v = v;",
        f"for (int k = 0; k < count; k++) {write(pointer, 'p', 'k * stride', 'x.lane[k]')}",
    )


def gather(name: str, kind: ValueType, pointer: Pointer) -> str:
    return _function(
        f"{c_type(kind)} {name}({element_type(pointer)} *p, long{kind.lanes} at)",
        f"return {by_lanes(kind, lambda k: read(pointer, 'p', f'at.s{k:x}'))};",
    )


def convert(name: str, kind: ValueType, source: ValueType) -> str:
    return _function(
        f"{c_type(kind)} {name}({c_type(source)} x)",
        f"return {by_lanes(kind, lambda k: f'({_ELEMENTS[kind.dtype]})x.s{k:x}')};",
        on_cpu=f"return __builtin_convertvector(x, {c_type(kind)});",
    )


def root(name: str, kind: ValueType) -> str:
    lanes = by_lanes(kind, lambda k: f"ROOT(x.s{k:x})")
    return _function(f"{c_type(kind)} {name}({c_type(kind)} x)", f"return {lanes};")


def shuffle(name: str, kind: ValueType) -> str:
    scalar = c_type(kind)
    if kind.bits == 64:
        halves = ", ".join(f"shuffle_int(as_int2(x).s{k}, lane)" for k in range(2))
        moved = f"as_{scalar}((int2)({halves}))"
    else:
        moved = (
            "as_float(shuffle_int(as_int(x), lane))"
            if kind.dtype.is_float
            else "shuffle_int(x, lane)"
        )
    return _function(f"{scalar} {name}({scalar} x, int lane)", f"return {moved};")


def any_lane(name: str, kind: ValueType) -> str:
    halves, lanes = [], kind.lanes
    while lanes > 1:
        half = c_type(ValueType(kind.dtype, lanes // 2))
        halves.append(f"const {half} m{lanes // 2} = m{lanes}.lo | m{lanes}.hi;")
        lanes //= 2
    return _function(f"int {name}({c_type(kind)} m{kind.lanes})", *halves, "return m1 != 0;")
