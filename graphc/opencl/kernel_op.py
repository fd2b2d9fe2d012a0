"""Ops made of hand-written OpenCL C."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.backends.device import DeviceArray
from graphc.backends.ir.program.steps import SourceLaunch
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners import planner
from graphc.backends.machine import Place
from graphc.backends.opencl.device import OpenCLDevice
from graphc.graph import Apply, Op
from graphc.graph.op import Cells
from graphc.opencl.runtime import current_device

if TYPE_CHECKING:
    import pyopencl as cl

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">].*$', re.MULTILINE)
_PARAMETER = re.compile(r"(?:u|unsigned)?(char|short|int|long|half|float|double)[0-9]*")
_HELD = {
    "char": "bool int8 uint8", "short": "int16 uint16", "int": "int32 uint32", "long": "int64 uint64",
    "half": "float16", "float": "float32 complex64", "double": "float64 complex128",
}  # fmt: skip


def _may_hold(declared: str, given: str, source: str) -> bool:
    """Compare a parameter's type with a dtype; ``*`` marks arrays. Of a struct, only that is known."""
    name = declared.rstrip("* ")
    meanings = re.findall(rf"\btypedef\s+([\w\s]+?)\s+{re.escape(name)}\s*;", source) or [name]
    is_alike = any(
        known is None or given.rstrip("*") in _HELD[known.group(1)].split()
        for known in (_PARAMETER.fullmatch("".join(meaning.split())) for meaning in meanings)
    )
    return is_alike and declared.endswith("*") == given.endswith("*")


def _with_includes(text: str, folders: Sequence[Path], chain: tuple[Path, ...] = ()) -> str:
    """Paste included files in, so that the cache's key covers them and no driver sees a path."""

    def pasted(match: re.Match[str]) -> str:
        nearby = [chain[-1].parent] if chain else []
        path = next(
            (p for folder in (*nearby, *folders) if (p := folder / match.group(1)).is_file()), None
        )
        if path is None:
            return match.group()
        path = path.resolve()
        return (
            ""
            if path in chain
            else _with_includes(path.read_text("utf-8"), folders, (*chain, path))
        )

    return _INCLUDE.sub(pasted, text)


class KernelOp(Op):
    """An op that launches the kernel ``name`` of ``source``: OpenCL C, or the ``Path`` of a file.

    The kernel takes a pointer to each input and then to each output, all dense and in C order,
    and then one scalar for each of ``scalar_dtypes``. The functions ``output_shapes``,
    ``scalars``, ``global_size`` and ``local_size`` get the inputs' shapes; by default there is a
    work-item for each element of the first output. ``gradient(inputs, output_grads)`` builds the
    gradients, and ``numpy_form(*arrays)`` computes the outputs where there is no device.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        name: str,
        itypes: Sequence[Any],
        otypes: Sequence[Any],
        output_shapes: Callable[..., Sequence[Sequence[int]]],
        *,
        scalar_dtypes: Sequence[Any] = (),
        scalars: Callable[..., Sequence[Any]] = lambda *shapes: (),
        global_size: Callable[..., Sequence[int]] | None = None,
        local_size: Callable[..., Sequence[int]] | Sequence[int] | None = None,
        options: Sequence[str] = (),
        defines: Mapping[str, Any] | None = None,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        gradient: Callable[..., list[Any]] | None = None,
        numpy_form: Callable[..., Any] | None = None,
    ) -> None:
        is_file = isinstance(source, os.PathLike) or (source.endswith(".cl") and "\n" not in source)
        self.source, self.name = Path(source).resolve() if is_file else source, name
        self.itypes, self.otypes, self.output_shapes = itypes, otypes, output_shapes
        self.scalar_dtypes, self.scalars = scalar_dtypes, scalars
        self.global_size, self.local_size = global_size, local_size
        self.options = list(options)
        self.defines = dict(defines or {})
        self.include_dirs = list(include_dirs)
        self.gradient, self.numpy_form = gradient, numpy_form

    def text(self) -> str:
        """Return the whole program, as its files are now."""
        folders = [Path(folder) for folder in self.include_dirs]
        defines = "".join(f"#define {name} {value}\n" for name, value in self.defines.items())
        if isinstance(self.source, Path):
            return defines + _with_includes(self.source.read_text("utf-8"), folders, (self.source,))
        return defines + _with_includes(str(self.source), folders)

    def bound_kernel(
        self, device: OpenCLDevice, shapes: Sequence[tuple[int, ...]]
    ) -> tuple[cl.Kernel, Sequence[int], Sequence[int] | None]:
        """Return the kernel with its scalars set, and its global and local size, for such inputs."""
        source, options = self.text(), [*self.options, "-cl-kernel-arg-info"]
        kernel = device.cl.Kernel(device.modules.from_source(source, options), self.name)
        numbers = [
            np.dtype(kind).type(n)
            for kind, n in zip(self.scalar_dtypes, self.scalars(*shapes), strict=True)
        ]
        wanted = len(shapes) + len(self.otypes or ()) + len(numbers)
        if kernel.num_args != wanted:
            raise TypeError(
                f"the kernel {self.name} takes {kernel.num_args} arguments, but the op passes {wanted}"
            )
        passed = [f"{kind.dtype}*" for kind in (*(self.itypes or ()), *(self.otypes or ()))]
        for position, given in enumerate([*passed, *(n.dtype.name for n in numbers)]):
            declared = kernel.get_arg_info(position, device.cl.kernel_arg_info.TYPE_NAME)
            if not _may_hold(declared, given, source):
                raise TypeError(
                    f"parameter {position} of the kernel {self.name} is {declared}, but the op "
                    f"passes {given}; change the kernel, or itypes, otypes or scalar_dtypes"
                )
        grid = tuple(
            self.global_size(*shapes)
            if self.global_size
            else [int(np.prod(self.output_shapes(*shapes)[0]))]
        )
        group = self.local_size(*shapes) if callable(self.local_size) else self.local_size

        for position, number in enumerate(numbers, len(passed)):
            kernel.set_arg(position, number)
        return kernel, grid, group and tuple(group)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        if self.numpy_form is not None:
            computed = self.numpy_form(*inputs)
            results = [np.array(y) for y in ([computed] if node.nout == 1 else computed)]
        else:
            device, shapes = current_device(), [x.shape for x in inputs]
            blanks = [
                np.empty(shape, y.dtype)
                for shape, y in zip(self.output_shapes(*shapes), node.outputs)
            ]
            held = [DeviceArray.from_host(device, x) for x in (*inputs, *blanks)]
            kernel, grid, group = self.bound_kernel(device, shapes)
            for position, x in enumerate(held):
                kernel.set_arg(position, device.cl.Buffer.from_int_ptr(x.memory.handle))
            if all(grid):
                device.counts.launches += 1
                with device.modules.lock:  # so that no binary is taken while it runs
                    device.cl.enqueue_nd_range_kernel(device.queue, kernel, grid, group).wait()
                device.save_kernels()
            results = [y.to_host() for y in held[len(inputs) :]]
        for cell, value in zip(outputs, results, strict=True):
            cell[0] = value

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        return (self.gradient or super().grad)(inputs, output_grads)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return f"KernelOp{{{self.name}}}"


def _starts_a_buffer(x: View) -> bool:
    """The kernel takes no offset, and a device argument's is known only when the program runs."""
    storage = x.memory
    is_hosts = storage.kind is Kind.ARGUMENT and storage.place is Place.HOST
    is_own = storage.kind is Kind.TEMPORARY or isinstance(storage.elements, np.ndarray)
    return (is_hosts or is_own) and x.is_dense() and not x.offset


@planner(KernelOp)
def plan_kernel(plan: Plan, node: Apply[KernelOp], *inputs: View) -> list[View]:
    shapes = [tuple(map(int, x.shape)) for x in inputs]  # the user's functions get plain numbers
    output_shapes = node.op.output_shapes(*shapes)
    results = [
        plan.allocate(shape, y.dtype) for shape, y in zip(output_shapes, node.outputs, strict=True)
    ]
    if not plan.machine.builds_source:
        plan.perform(inputs, results)
        return results
    operands = [x if _starts_a_buffer(x) else plan.copied(x) for x in inputs]
    plan.steps.append(SourceLaunch(node, tuple(operands), tuple(results)))
    return results
