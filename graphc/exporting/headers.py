"""The C header of an exported function. A user's name appears in it only if it is a plain word."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Sequence
from importlib import resources

from graphc.backends.ir.routine import Status
from graphc.exporting.routines import VARIES, Compiled
from graphc.exporting.signatures import Parameter

WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_C_TYPES = {
    "bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double",
    "complex64": "float", "complex128": "double", "bfloat16": "uint16_t",
}  # fmt: skip


def _identifiers(prefix: str, names: Iterable[str | None]) -> list[str]:
    """The prefix keeps them from C's keywords and macros. Positions stand for other names."""
    found = dict[str, str]()
    for position, name in enumerate(names):
        is_fit = name and WORD.fullmatch(name) and name.upper() not in found
        own = name if name and is_fit else str(position)
        found[own.upper()] = f"{prefix}_{own}"
    return list(found.values())


def _c_type(x: Parameter) -> str:
    return _C_TYPES.get(x.dtype.name, f"{x.dtype.name}_t")


def header(compiled: Compiled, name: str) -> str:
    signature, state, macro = compiled.signature, compiled.state, name.upper()
    sizes = dict(zip(signature.sizes, _identifiers("n", signature.sizes)))

    def layout(x: Parameter) -> str:
        axes = (sizes.get(n, VARIES) if isinstance(n, str) else n for n in x.shape)
        return x.dtype.name + "".join(f"[{n}]" for n in axes)

    def pointers(prefix: str, qualifier: str, arrays: Sequence[Parameter]) -> list[tuple[str, str]]:
        pairs = zip(arrays, _identifiers(prefix, (x.name for x in arrays)))
        return [(f"{qualifier}{_c_type(x)} *{identifier}", layout(x)) for x, identifier in pairs]

    inputs = pointers("in", "const ", signature.inputs)
    for k in compiled.pinned.keys() & range(len(inputs)):
        inputs[k] = inputs[k][0], f"{inputs[k][1]}, which must be {signature.examples[k].tolist()}"
    counts = [
        (f"int64_t {sizes[size]}", f"from {values[0]} to {values[-1]}")
        for size, values in signature.sizes.items()
    ]
    parameters = [
        (f"{name}_workspace *workspace", "or NULL, to allocate one for this call"),
        ("void *state", "the shared values" if state.variables else "unused"),
        *counts,
        *inputs,
        *pointers("out", "", compiled.outputs),
    ]
    offsets = _identifiers(f"{macro}_OFFSET", (x.name for x in state.parameters))
    template = (resources.files(__package__) / "header.h").read_text("utf-8")
    return string.Template(template).substitute(
        name=name,
        NAME=macro,
        statuses="\n".join(f"#define {macro}_{x.name} {x.value}" for x in Status),
        state_bytes=state.nbytes,
        offsets="".join(
            f"#define {identifier.upper()} {start} /* {layout(x)} */\n"
            for identifier, start, x in zip(offsets, state.starts, state.parameters)
        ),
        parameters=",\n".join(f"    {text} /* {remark} */" for text, remark in parameters),
        sizes="".join(f"{text}, " for text, _ in counts),
        axes=compiled.routine.result_axes,
    )
