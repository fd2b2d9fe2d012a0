"""From LLVM IR to machine code in this process, through the disk cache."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.cache import cache, key_for
from graphc.backends.native.imports import address_name
from graphc.backends.native.processor import Processor
from graphc.backends.native.renderer import UNROLLED
from graphc.config import config
from graphc.errors import KernelBuildError
from graphc.forking import new_lock

if TYPE_CHECKING:
    import llvmlite.binding as llvm

# Schedules have done the work on loops, and LLVM's code generator does the rest.
_PASSES = ("always_inliner", "global_dead_code_eliminate", "sroa", "simplify_cfg")
# Once loops are written out, private arrays become registers, and equal work shows.
_UNROLLING_PASSES = (
    *("loop_unroll", "simplify_cfg") * 3,
    *("sroa", "instruction_combine", "new_gvn", "aggressive_dce", "simplify_cfg"),
)
_X86_INSTRUCTIONS = """
declare void @llvm.x86.sse.sfence()
declare void @llvm.x86.sse2.pause()
define internal void @fence() alwaysinline { call void @llvm.x86.sse.sfence() ret void }
define internal void @pause() alwaysinline { call void @llvm.x86.sse2.pause() ret void }
"""
_HALVES = "define internal i1 @converts_halves() alwaysinline {{ ret i1 {:d} }}\n"
_PORTABLE_INSTRUCTIONS = """
define internal void @fence() alwaysinline { fence seq_cst ret void }
define internal void @pause() alwaysinline { ret void }
"""

lock = new_lock()
_loaded: weakref.WeakValueDictionary[str, MachineCode] = weakref.WeakValueDictionary()


def _target_machine(processor: Processor, is_jit: bool = True) -> llvm.TargetMachine:
    import llvmlite.binding as llvm

    if is_jit:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.features, opt=2, reloc="pic", codemodel="small", jit=is_jit
    )


_compiling_machine = functools.cache(_target_machine)


def _optimized(
    source: str, processor: Processor, target: llvm.TargetMachine, context: llvm.ContextRef
) -> llvm.ModuleRef:
    import llvmlite.binding as llvm

    header = f'target datalayout = "{target.target_data}"\ntarget triple = "{processor.triple}"\n'
    try:
        module = llvm.parse_assembly(header + source + _instructions(processor), context)
        module.verify()
    except RuntimeError as error:
        raise KernelBuildError(f"LLVM cannot build this module: {error}\n{source}") from None
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES + _UNROLLING_PASSES * (UNROLLED in source):
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(2)))
    return module


def _instructions(processor: Processor) -> str:
    halves = _HALVES.format(processor.vectors != "sse2")
    return halves + (_X86_INSTRUCTIONS if processor.is_x86 else _PORTABLE_INSTRUCTIONS)


def _compiled(source: str, processor: Processor) -> bytes:
    import llvmlite.binding as llvm

    target = _compiling_machine(processor)
    # A context of its own takes the module's constants with it.
    return target.emit_object(_optimized(source, processor, target, llvm.create_context()))


def object_file(sources: Sequence[str], processor: Processor, public: Collection[str]) -> bytes:
    """Link some modules into one object file, in which only the ``public`` names can be seen."""
    import llvmlite.binding as llvm

    with lock:
        target, context = _target_machine(processor, is_jit=False), llvm.create_context()
        whole, *others = (_optimized(x, processor, target, context) for x in sources)
        for module in others:
            whole.link_in(module)
        for value in (*whole.functions, *whole.global_variables):
            if not value.is_declaration and value.name not in public:
                value.linkage = "internal"
        return target.emit_object(whole)


class MachineCode:
    """An object file in executable memory, for as long as something refers to this."""

    def __init__(self, binary: bytes, processor: Processor) -> None:
        import llvmlite.binding as llvm

        empty = llvm.parse_assembly(f'target triple = "{processor.triple}"')
        # llvmlite's memory manager keeps the sections together, as the small code model needs.
        self.engine = llvm.create_mcjit_compiler(empty, _target_machine(processor), use_lmm=True)
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        self.engine.finalize_object()
        self.needs: list[MachineCode] = []
        """The code that it holds addresses in."""

    def address(self, name: str) -> int:
        return self.engine.get_function_address(name)

    def words(self, name: str, count: int = 1) -> np.ndarray:
        """Return a view of a global variable."""
        address = self.engine.get_global_value_address(name)
        return np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))


def load(source: str, processor: Processor, imports: Mapping[str, int]) -> tuple[MachineCode, bool]:
    """Return a module's code, and whether it had to be compiled."""
    import llvmlite.binding as llvm

    settings = _instructions(processor), _PASSES, _UNROLLING_PASSES, llvm.llvm_version_info
    key = key_for(source, processor, *settings)
    with lock:
        if code := _loaded.get(key):
            return code, False
        binary = cached = cache.get(key) if config.cache_megabytes else None
        if binary is None:
            binary = _compiled(source, processor)
            if config.cache_megabytes:
                cache.put(key, binary)
        code = MachineCode(binary, processor)
        for name, address in imports.items():
            code.words(address_name(name))[0] = address
        _loaded[key] = code
        return code, cached is None


def load_uncached(source: str, processor: Processor) -> MachineCode:
    """Return the code of a module whose text holds addresses of this process."""
    with lock:
        return MachineCode(_compiled(source, processor), processor)
