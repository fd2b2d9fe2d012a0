"""Moving arrays to and from a device, and computing on them without building a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import tensor
from graphc.backends import registry
from graphc.backends.device import DeviceArray, Devices
from graphc.backends.driver.executable import Executable
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.sizes import SizeTable
from graphc.backends.lower.arguments import argument_view
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.passes import finished
from graphc.backends.machine import Place
from graphc.backends.opencl.handles import device_of, from_handle, is_device_array, to_handle
from graphc.compile import Out, function
from graphc.config import config
from graphc.opencl.runtime import current_device, use_device
from graphc.tensor.conversion import as_numbers
from graphc.tensor.dispatch import functions


def to_device(array: Any) -> Any:
    """Return a ``pyopencl.array.Array`` on the current device, or raise a ``RuntimeError``."""
    device = current_device()
    if is_device_array(array) and device_of([array]) is device:
        return array
    host = to_host(array)
    return to_handle(DeviceArray.from_host(device, np.asarray(host, host.dtype.newbyteorder("="))))


def to_host(array: Any) -> np.ndarray:
    """Return a NumPy array with the values of a host or device array, strided or not."""
    return (
        from_handle(array, device_of([array])).to_host()
        if is_device_array(array)
        else as_numbers(array)
    )


@functools.lru_cache(maxsize=256)
def _compiled(build: Callable[..., Any], kinds: tuple[Any, ...], device: Any, settings: Any) -> Any:
    inputs = [kind() for kind in kinds]
    if device is None:
        return function(inputs, build(*inputs), on_unused_input="ignore")
    with use_device(device):
        return function(inputs, Out(build(*inputs), device="opencl"), on_unused_input="ignore")


def _compute(build: Callable[..., Any], operands: Sequence[Any], device: Any) -> Any:
    """As in NumPy, any axis of size 1 broadcasts."""
    arrays = [x if is_device_array(x) else as_numbers(x) for x in operands]
    kinds = tuple(tensor.TensorType(x.dtype, [size == 1 for size in x.shape]) for x in arrays)
    return _compiled(build, kinds, device, (config.floatX, config.device))(*arrays)


@functools.lru_cache(maxsize=256)
def _expression(text: str, dtype: str) -> Callable[..., Any]:
    return lambda *inputs: tensor.from_expression(text, *inputs).astype(dtype)


def _copy_on_device(out: DeviceArray, source: DeviceArray) -> None:
    devices, sizes = Devices(registry.host(), out.memory.device), SizeTable()
    views = tuple(argument_view(sizes, k, x) for k, x in enumerate([out, source]))
    (plan := Plan(devices.machines, place=Place.DEVICE)).copy(*views)
    program = finished(Program(views, tuple(plan.steps), (), sizes), plan.machines)
    Executable(program, devices).runner({})(out, source)


def elementwise_kernel(out: Any, expression: str, inputs: Sequence[Any]) -> Any:
    """Evaluate a C-like expression of ``in0``, ``in1``, ... into ``out``, and return that.

    Any of the arrays may be on the host or a device, strided, or overlap ``out``.
    """
    if not isinstance(out, np.ndarray) and not is_device_array(out):
        raise TypeError(f"out must be a NumPy or device array, got {type(out).__name__}")
    shapes = [x.shape if is_device_array(x) else np.shape(x) for x in inputs]
    if np.broadcast_shapes(out.shape, *shapes) != out.shape:
        raise ValueError(f"inputs of shapes {shapes} do not fit an output of shape {out.shape}")
    device = (
        device_of([x for x in (out, *inputs) if is_device_array(x)])
        if is_device_array(out)
        else None
    )
    result = _compute(_expression(expression, out.dtype.name), inputs, device)
    if device is None:
        out[...] = result
    else:
        _copy_on_device(from_handle(out, device), from_handle(result, device))
    return out


@functools.lru_cache(maxsize=256)
def _with_options(
    name: str, numbers: tuple[Any, ...], options: tuple[Any, ...]
) -> Callable[..., Any]:
    def build(*inputs: Any) -> Any:
        supply = iter(inputs)
        operands = [next(supply) if given is None else given[1] for given in numbers]
        theirs = getattr(np, name)
        if theirs in functions.FUNCTIONS:
            return functions.call(theirs, operands, dict(options))
        if isinstance(theirs, np.ufunc) and inputs:
            return theirs(*operands, **dict(options))
        return getattr(tensor, name)(*operands, **dict(options))

    return build


class DeviceNamespace:
    """NumPy's functions, where ``graphc.tensor`` has them, run at once on device arrays."""

    asarray = staticmethod(to_device)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(np, name) or not hasattr(tensor, name):
            raise AttributeError(f"graphc cannot run numpy.{name} on a device; use to_host first")

        def call(*operands: Any, **options: Any) -> Any:
            is_array = [is_device_array(x) or isinstance(x, np.ndarray) for x in operands]
            arrays = [x for x, flag in zip(operands, is_array) if flag]
            held = [x for x in arrays if is_device_array(x)]
            numbers = tuple(None if flag else (repr(x), x) for x, flag in zip(operands, is_array))
            return _compute(
                _with_options(name, numbers, tuple(options.items())),
                arrays,
                device_of(held) if held else current_device(),
            )

        return call


def get_array_module(*arrays: Any) -> Any:
    """Return NumPy, or if any array is on a device, a namespace with its names that runs there."""
    held = [x for x in arrays if is_device_array(x)]
    return DeviceNamespace() if held and device_of(held) else np
