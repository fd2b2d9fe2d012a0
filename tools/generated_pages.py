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
    unpacked = {
        "Softmax",
        "LogSoftmax",
        "LogSumExp",
        "Shares",
        "RootSumSquares",
        "OpFromGraph",
        "IfElse",
        "Conditional",
        "Scan",
    }
    fast = {name for name, op in SCALAR_OPS.items() if _runs_in_kernels(op)}
    rows = [
        ["ops in kernels, or free as views", listed(planned)],
        ["ops whose inner work is in kernels", listed(unpacked)],
        ["ops on the host", listed({kind.__name__ for kind in concrete} - planned - unpacked)],
        ["scalar functions in kernels", listed(fast)],
        ["scalar functions on the host", listed(set(SCALAR_OPS) - fast)],
    ]
    remarks = (
        "Everything else in `graphc.tensor` is composed of these. Kernels take every dtype; a product\n"
        "reduction of complex numbers runs on the host. So do products of complex matrices."
    )
    return f"# What runs where\n\n{NOTE}\n\n{table(['', ''], rows)}\n\n{remarks}\n"


def settings_table():
    rows = [[f"`{s.name}`", f"`{s.default!r}`", s.doc] for s in graphc.config.settings()]
    usage = "Set them on `graphc.config`, inside `graphc.change_flags(...)`, or in the environment, as in"
    usage += "\n`GRAPHC_FLAGS=floatX=float32,device=opencl0:1`."
    return f"# Settings\n\n{NOTE}\n\n{usage}\n\n{table(['setting', 'default', 'meaning'], rows)}\n"


PAGES = {"rule-table.md": rule_table, "op-table.md": op_table, "settings.md": settings_table}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (Path(__file__).parents[1] / "docs" / name).write_text(write())
