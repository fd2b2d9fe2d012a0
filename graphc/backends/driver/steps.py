"""The lines for each kind of step that Python takes itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from graphc.backends.driver.lines import InBuffer, Line
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.driver.ufuncs import ufunc_lines
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.sizes import fixed
from graphc.backends.opencl.device import Device
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely


def _call(function: object, arguments: Sequence[object]) -> Line:
    return Line("{}(" + "{}, " * len(arguments) + ")", [function, *arguments])


def _launch_source(device: Device, run: Callable[..., None], *locations: object) -> None:
    try:
        run(*locations[::2])  # the offsets are all 0
    finally:
        device.queue_for().finish()


def lines_of(step: ir.Step, runtimes: Runtimes) -> Iterator[Line]:
    match step:
        case ir.Compute(_, loop):
            yield from ufunc_lines(loop)
        case ir.LibraryCall(_, function, arguments, result, True):
            call = _call(function, arguments)
            yield Line("{}[...] = " + call.template, [result, *call.arguments])
        case ir.LibraryCall(_, function, arguments) | ir.Check(_, function, arguments):
            yield _call(function, arguments)
        case ir.HostCall(node, inputs, results):
            text = "{}[...], " * len(results) + "= {}({}, [" + "{}, " * len(inputs) + "])"
            yield Line(text, [*results, perform_purely, node, *inputs])
        case ir.SourceLaunch(Apply(op=op), inputs, results):
            run = op.launcher(runtimes.device, [tuple(map(fixed, x.shape)) for x in inputs])
            views = [InBuffer(view) for view in (*inputs, *results)]
            yield _call(functools.partial(_launch_source, runtimes.device, run), views)
        case ir.Transfer(_, destination, source) if destination.memory.on_device:
            yield _call(runtimes.device.upload, [InBuffer(destination), source])
        case ir.Transfer(_, destination, source):
            yield _call(runtimes.device.download, [InBuffer(source), destination])
        case _:
            raise TypeError(f"a finished program holds no {type(step).__name__}")
