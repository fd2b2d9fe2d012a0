"""The implementations of ``Device``. Nothing else above ``native/`` and ``opencl/`` names them."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.backends.device import Accelerator, Host, Linker
from graphc.backends.ir.program.steps import Launch
from graphc.backends.machine import Place
from graphc.backends.native import renderer as llvm
from graphc.backends.native.device import NativeDevice
from graphc.backends.native.linker import NativeLinker
from graphc.backends.native.processor import processor_named
from graphc.backends.opencl import discovery, renderer as opencl_c
from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.discovery import are_lost as is_lost, is_requested
from graphc.backends.opencl.handles import device_of, from_handle, is_device_array, to_handle
from graphc.backends.speeds import Speeds
from graphc.config import config

__all__ = ["device_of", "from_handle", "is_device_array", "is_lost", "is_requested", "to_handle"]


def host() -> Host:
    """Return the processor, as the settings offer it now."""
    return NativeDevice.now()


def linker() -> Linker:
    """Return that processor, for code that this process calls with no Python."""
    return NativeLinker(config.native.vectors, 1)


def exporter(processor: str | None) -> Linker:
    """Return a kind of processor, for code that other programs call."""
    return NativeLinker("auto", 1, processor_named(processor))


def accelerator(request: str, required: bool = False) -> Accelerator | None:
    """Return the device for a value of ``config.device``; only ``auto`` may fall back to none."""
    return discovery.device_for(request, required)


def working_accelerator(request: str) -> Accelerator | None:
    """The same, with no error and no warning."""
    return None if is_lost() else discovery.choose(request)[0]


def has_gpu() -> bool:
    """Say whether a GPU is listed, and could be opened. It loads no runtime."""
    return bool(discovery.gpus()) and not is_lost()


def gpu_speeds() -> Speeds | None:
    """Return the figures of the first GPU that passes its trial, without opening it."""
    return discovery.gpu_speeds()


def default_gpu() -> Accelerator | None:
    """Open that GPU."""
    return None if is_lost() else discovery.default_gpu()[0]


def opencl_source(launches: Sequence[Launch]) -> str:
    """Print the launches' kernels, as ``k0``, ``k1`` and so on, in one OpenCL C program."""
    entries = {launch.kernel: Entry.of(launch) for launch in launches}
    return opencl_c.module_source([*entries.values()]) if entries else ""


def opencl_listing(launch: Launch, name: str) -> str:
    """Print one kernel in OpenCL C, without what it calls."""
    return opencl_c.entry_source(Entry.of(launch), name)


def llvm_source(launches: Sequence[Launch]) -> str:
    """Print the LLVM IR of those kernels that native code could run."""
    native = (x for x in launches if x.place is Place.HOST and x.group_size == 1)
    return "\n".join(llvm.kernel_source(x).text for x in dict.fromkeys(x.kernel for x in native))
