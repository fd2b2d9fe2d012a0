"""``graphc export``, which takes shapes and sizes as text."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from graphc.compile import Function
from graphc.exporting.libraries import Exported, export
from graphc.exporting.signatures import tensor_type
from graphc.graph import Variable
from graphc.saving import load

_USUAL_LENGTH = 32


def _sizes(text: str) -> tuple[str, range]:
    if not (found := re.fullmatch(r"(\w+)=(\d+):(\d+)(?::([1-9]\d*))?", text)):
        raise ValueError(
            f"write sizes as batch=1:256, or with a step as width=8:512:8, not {text!r}"
        )
    return found[1], range(int(found[2]), int(found[3]) + 1, int(found[4] or 1))


def export_saved(
    source: str, path: str, examples: Sequence[str], sizes: Sequence[str], processor: str | None
) -> Exported:
    if not isinstance(function := load(source), Function):
        raise TypeError(f"{source} holds a {type(function).__name__}, and not one function")
    if len(examples) != len(specs := function.definition.inputs):
        raise TypeError(f"the function has {len(specs)} inputs; give a shape or a file for each")
    arrays, free_axes = [], dict[int | str | Variable, dict[int, str]]()
    for position, (spec, text) in enumerate(zip(specs, examples)):
        if text.endswith(".npy"):
            arrays.append(np.load(text))
            continue
        if not re.fullmatch(r"\(?((\d+|[A-Za-z]\w*) *(, *|(?=\)?$)))*\)?", text):
            raise ValueError(
                f"write a shape as 32,784 or batch,784, or () for a number, not {text!r}"
            )
        axes = re.findall(r"\w+", text)
        free_axes[position] = {axis: n for axis, n in enumerate(axes) if not n.isdecimal()}
        shape = [int(n) if n.isdecimal() else _USUAL_LENGTH for n in axes]
        arrays.append(np.zeros(shape, tensor_type(spec.variable).numpy_dtype))
    ranges = dict(map(_sizes, sizes))
    return export(function, path, arrays, free_axes=free_axes, sizes=ranges, processor=processor)
