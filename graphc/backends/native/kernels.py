"""Loading a kernel together with the subroutines and the kernels that it calls."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import Kernel, Subroutine
from graphc.backends.native.compiler import MachineCode, load
from graphc.backends.native.expressions import subroutine_name
from graphc.backends.native.processor import Processor
from graphc.backends.native.renderer import (
    KERNEL_NAME,
    SHARE_OUT,
    Source,
    invoked_name,
    kernel_source,
    subroutine_source,
)
from graphc.backends.native.runtime import runtime


@dataclass(slots=True)
class NativeCounts:
    """What the native backend has done in this process."""

    builds: int = 0


counts = NativeCounts()
_kernels: weakref.WeakValueDictionary[object, MachineCode] = weakref.WeakValueDictionary()


def _subroutine_addresses(source: Source, processor: Processor) -> dict[str, int]:
    names = {called: subroutine_name(called) for called in source.needs}
    return {name: _subroutine_code(x, processor).address(name) for x, name in names.items()}


@functools.cache
def _subroutine_code(called: Subroutine, processor: Processor) -> MachineCode:
    """It stays for good, as kernels hold only its address."""
    source = subroutine_source(called)
    return load(source.text, processor, _subroutine_addresses(source, processor))[0]


def load_kernel(kernel: Kernel, processor: Processor, is_timed: bool = False) -> MachineCode:
    if code := _kernels.get((kernel, processor, is_timed)):
        return code
    source = kernel_source(kernel, is_timed)
    invoked = {
        invoked_name(x): load_kernel(x, processor)
        for x in kernel.invoked
        if invoked_name(x) in source.text
    }
    addresses = {name: each.address(KERNEL_NAME) for name, each in invoked.items()}
    if invoked:
        addresses[SHARE_OUT] = runtime().code.address(SHARE_OUT)
    code, is_new = load(
        source.text, processor, addresses | _subroutine_addresses(source, processor)
    )
    _kernels[kernel, processor, is_timed], code.needs = code, list(invoked.values())
    counts.builds += is_new
    return code
