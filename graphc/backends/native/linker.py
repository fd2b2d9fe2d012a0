"""A processor as a device for calls that have one thread, and no Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.backends.device import Dispatch, Linker, Loaded, Recorder
from graphc.backends.ir.commands import FRAME, CommandList, Operand
from graphc.backends.ir.program.steps import Launch
from graphc.backends.ir.routine import RUN_TASKS, Routine
from graphc.backends.machine import Machine
from graphc.backends.native.device import NativeDevice, record_launch
from graphc.backends.native.loading import LoadedRoutine
from graphc.backends.native.objects import object_file
from graphc.backends.native.processor import Processor
from graphc.backends.native.renderer import scratch_bytes


class _Recorder(Recorder):
    """It names each kernel, and leaves building it to the linker."""

    def __init__(self, commands: CommandList, machine: Machine) -> None:
        self.commands, self.machine = commands, machine

    def launch(self, dispatch: Dispatch) -> None:
        commands, kernel = self.commands, dispatch.launch.kernel
        code = commands.symbol(RUN_TASKS), commands.symbol(kernel)
        scratch = Operand(FRAME, -scratch_bytes(kernel))
        record_launch(commands, dispatch, *code, scratch, self.machine)


@dataclass(frozen=True)
class NativeLinker(NativeDevice, Linker):
    target: Processor | None = None
    """By default, the host's own processor."""

    @property
    def processor(self) -> Processor:
        return self.target or super().processor

    @property
    def triple(self) -> str:
        return self.processor.triple

    def build(self, launches: Sequence[Launch], commands: CommandList, is_timed: bool) -> Recorder:
        return _Recorder(commands, self.machine)

    def load(self, routine: Routine) -> Loaded:
        return LoadedRoutine(routine, self.processor)

    def object_file(self, routine: Routine, name: str, messages: Sequence[str]) -> bytes:
        return object_file(routine, name, messages, self.processor)
