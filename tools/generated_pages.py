"""Write the manual's generated pages: ``python -m tools.generated_pages``."""

from pathlib import Path

import graphc
import graphc.sparse
import graphc.tensor as T
from graphc.backends.lower.planners import PLANNERS
from graphc.backends.lower.support import has_kernel
from graphc.graph.stable import NAMES
from graphc.opt.rule import RULES, STAGES
from graphc.scalar import SCALAR_OPS

NOTE = "This page is written by `python -m tools.generated_pages`."


def table(header, rows):
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def rule_table():
    built_in = [rule for rule in RULES.values() if rule.function.__module__.startswith("graphc.")]
    rows = [
        [
            f"`{rule.name}`",
            rule.stage,
            ", ".join(sorted(rule.tags - {rule.stage})),
            rule.doc.replace("``", "`"),
        ]
        for rule in sorted(built_in, key=lambda rule: (STAGES.index(rule.stage), rule.name))
    ]
    return f"# The built-in rules\n\n{NOTE}\n\n{table(['rule', 'stage', 'tags', 'what it does'], rows)}\n"


def _runs_in_kernels(op):
    dtype = (
        "uint64"
        if op.name in ("and_", "or_", "xor", "invert", "left_shift", "right_shift", "random_bits")
        else "float64"
    )
    return has_kernel(op(*[T.vector(dtype=dtype)] * op.nin).owner, fp64=True)


ALWAYS, SAME = "always", "as native code"
_FACTORS = "up to order 8, or 32 in a batch of 256 or more"
_SMALL_ON_GPU = "with no side above 8, or 32 in a batch of 256 or more; the host takes the rest"
PARTLY = [
    (
        "Dot Dot22 Dot22Scalar BatchedDot Gemm Gemv Ger",
        ["unless complex", SAME, ALWAYS, "NumPy's BLAS"],
    ),
    (
        "Sort",
        [
            "half precision; rows of up to 32; up to 2,048 elements in a loop's step; or with work "
            "for two or more threads, whose vectors together hold at least 16 elements",
            SAME,
            ALWAYS,
            "NumPy",
        ],
    ),
    (
        "ArgSort",
        [
            "always, but bools and 8- or 16-bit integers only in rows of up to 32, up to 2,048 elements "
            "in a loop's step, or with enough work for 8 threads, or 4 at 16 bits",
            SAME,
            ALWAYS,
            "NumPy",
        ],
    ),
    ("ArgTopK SearchSorted", [ALWAYS, SAME, ALWAYS, "NumPy"]),
    ("Cholesky SymmetricSolve", [ALWAYS, "up to order 32", ALWAYS, "LAPACK"]),
    (
        "Solve",
        [
            "if triangular; else up to order 32, while order² x columns ≤ 32³",
            "the same, but triangles too only up to order 32",
            f"if triangular; else {_FACTORS}, and as many columns",
            "LAPACK",
        ],
    ),
    ("Det SLogDet LogOfDet MatrixInverse", ["up to order 32", SAME, _FACTORS, "LAPACK"]),
    ("Cofactors", ["orders 2 to 7, for a first derivative", SAME, SAME, "LAPACK"]),
    (
        "QR",
        [
            'while rows x columns x columns of Q ≤ 24³, but for mode "raw"',
            SAME,
            _SMALL_ON_GPU,
            "LAPACK",
        ],
    ),
    ("Eigh Eigenvalues", ["up to order 8", SAME, SAME, "LAPACK"]),
    (
        "SVD",
        [
            "a shorter side of up to 8, while its square x the longer ≤ 24³",
            SAME,
            _SMALL_ON_GPU,
            "LAPACK",
        ],
    ),
    ("Expm", ["up to order 16", SAME, _SMALL_ON_GPU, "SciPy"]),
    ("FFT RFFT IRFFT", ["lengths with no prime factor above 13", SAME, SAME, "SciPy"]),
    ("GammaDraws", [ALWAYS, SAME, "up to 64 draws; the host takes the rest", "NumPy"]),
]
"""The ops that a library takes at some sizes or dtypes: when each backend has a kernel, and which."""


def op_table():
    packages = ("graphc.tensor.", "graphc.control.")
    ops = [
        k
        for k in NAMES.values()
        if isinstance(k, type) and issubclass(k, graphc.Op) and k.__module__.startswith(packages)
    ]
    concrete = [
        kind
        for kind in ops
        if kind is T.Dot or not any(other is not kind and issubclass(other, kind) for other in ops)
    ]
    planned = {kind.__name__ for kind in concrete if any(base in PLANNERS for base in kind.__mro__)}
    partly = {name for names, _ in PARTLY for name in names.split()}
    unpacked = {
        *("Softmax", "LogSoftmax", "LogSumExp", "Shares", "RootSumSquares", "Quotient"),
        *("OpFromGraph", "IfElse", "Conditional", "Scan", "ScanInBlocks", "Stretch", "Checkpoint"),
    }
    fast = {name for name, op in SCALAR_OPS.items() if _runs_in_kernels(op)}
    groups = {
        "ops in kernels, or free as views": planned - partly,
        "ops whose inner work is in kernels": unpacked,
        "ops that Python runs": {kind.__name__ for kind in concrete} - planned - unpacked,
        "scalar functions in kernels": fast,
        "scalar functions that NumPy runs": set(SCALAR_OPS) - fast,
    }
    everywhere = table(["", ""], [[key, listed(names)] for key, names in groups.items() if names])
    header = ["op", "native code", "OpenCL on a CPU", "a GPU", "otherwise"]
    by_backend = table(header, [[listed(names.split()), *cells] for names, cells in PARTLY])
    return f"""# What runs where

{NOTE}

## On every backend

{everywhere}

Everything else in `graphc.tensor` is composed of these ops and those below. `Sample` makes binomial, Poisson and
multinomial draws; for gamma, beta and Dirichlet draws it becomes `GammaDraws`. Many uses of a
[mask](array-functions.md#boolean-masks) need no `MaskIndices`.

## By size and backend

Each cell says when the op is a kernel. The last column names the library that the host calls otherwise.

{by_backend}

Complex numbers have kernels everywhere except in sorts, selections, searches, factorizations, solves, `Expm`,
product reductions and a CPU's matrix products. Factorizations, solves, `Expm` and gamma draws work in float64, so a
device that lacks it leaves them to the host.
Even with a GPU, a matrix that is still in the host's memory is factored on the host.
"""


def settings_table():
    rows = [[f"`{s.name}`", f"`{s.default!r}`", s.doc] for s in graphc.config.settings()]
    usage = "Set them on `graphc.config`, inside `graphc.change_flags(...)`, or in the environment, as in"
    usage += "\n`GRAPHC_FLAGS=floatX=float32,device=opencl0:1`."
    return f"# Settings\n\n{NOTE}\n\n{usage}\n\n{table(['setting', 'default', 'meaning'], rows)}\n"


PAGES = {"rule-table.md": rule_table, "op-table.md": op_table, "settings.md": settings_table}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (Path(__file__).parents[1] / "docs" / name).write_text(write())
