"""The host's own processor as a device."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphc.backends.device import Builtins, Dispatch, Host, Pattern, Recorder
from graphc.backends.ir.commands import FRAME, SCRATCH, CommandList, Operand, Value
from graphc.backends.ir.program.durations import threads_of
from graphc.backends.ir.program.failures import Raise
from graphc.backends.ir.program.steps import Launch, all_steps
from graphc.backends.ir.sizes import Size, are_plain, largest
from graphc.backends.machine import Machine
from graphc.backends.native.kernels import load_kernel
from graphc.backends.native.processor import Processor, machine_of, processor_for, thread_count
from graphc.backends.native.renderer import KERNEL_NAME, LAPS, SHARE_OUT
from graphc.backends.native.runtime import ANY, runtime
from graphc.config import config


def _launches_within(steps: Sequence[Launch]) -> list[Launch]:
    return [x for x in all_steps(tuple(steps)) if isinstance(x, Launch)]


def record_launch(
    commands: CommandList,
    dispatch: Dispatch,
    runner: Value,
    kernel: Value,
    scratch: Operand,
    machine: Machine,
) -> None:
    """``runner`` is the function that calls the kernel for each of its tasks."""
    launch = dispatch.launch
    pointers = [commands.add(*location) for location in dispatch.locations]
    numbers = [*launch.scalars, *(word for x in pointers for word in (x.register, x.constant))]
    commands.call(
        runner,
        kernel,
        commands.data(numbers),
        Operand(FRAME),
        scratch,
        dispatch.first,
        dispatch.groups,
        launch.groups,
        threads_of(launch, machine),
        on_failure=Raise(dispatch.failures),
    )


class _Recorder(Recorder):
    def __init__(
        self,
        device: NativeDevice,
        launches: Sequence[Launch],
        commands: CommandList,
        is_timed: bool,
    ) -> None:
        self.machine, self.commands = device.machine, commands
        self.code = {
            x: load_kernel(x.kernel, device.processor, is_timed and bool(x.blocks))
            for x in launches
        }
        most = largest(
            device.threads
            if x.kernel.shares_tasks and not x.blocks
            else threads_of(x, self.machine)
            for x in _launches_within(launches)
        )
        if not (are_plain([most]) and most == 1):
            self._start_workers(most)

    def _start_workers(self, most: Size) -> None:
        """They start when a call first needs them, and so again in a forked child."""
        commands, wanted = self.commands, self.commands.data([most])
        with commands.if_less(commands.load(ctypes.addressof(runtime().threads)), most):
            commands.stop(lambda stop: runtime().start_workers(*stop.read(wanted, 1)))

    def launch(self, dispatch: Dispatch) -> None:
        kernel = self.code[dispatch.launch].address(KERNEL_NAME)
        share_out = runtime().code.address(SHARE_OUT)
        record_launch(self.commands, dispatch, share_out, kernel, SCRATCH, self.machine)

    def laps(self, launch: Launch) -> np.ndarray:
        if not (count := sum(not x.is_plain for x in _launches_within([launch])[1:])):
            return super().laps(launch)
        words = self.code[launch].words(LAPS, 2 * count)
        laps, words[:] = words.reshape(count, 2).copy(), 0
        return laps


@dataclass(frozen=True)
class NativeDevice(Host):
    """The processor as the settings offered it when a function was compiled."""

    vectors: str
    threads: int
    flushes: bool = field(default=False, kw_only=True)

    @classmethod
    def now(cls) -> NativeDevice:
        return cls(config.native.vectors, thread_count(), flushes=config.native.flush_bfloat16)

    @property
    def processor(self) -> Processor:
        return processor_for(self.vectors)

    @functools.cached_property
    def machine(self) -> Machine:
        return machine_of(self.processor, self.threads, self.flushes)

    @functools.cached_property
    def builtins(self) -> Builtins:
        return runtime().builtins

    def build(self, launches: Sequence[Launch], commands: CommandList, is_timed: bool) -> Recorder:
        return _Recorder(self, launches, commands, is_timed)

    def pattern_words(self, patterns: Sequence[Pattern]) -> list[Size]:
        """A dtype that is equal to the pattern's, but not the same object, does not fit."""
        words: list[Size] = []
        for dtype, shape, strides in patterns:
            words += [id(np.ndarray), id(dtype), len(shape)]
            words += [ANY if n is None else n for pair in zip(shape, strides) for n in pair]
        return words

    def __str__(self) -> str:
        name = f"{self.processor.name}, {self.processor.vectors}"
        return f"native code ({name}, {self.threads} thread{'s' * (self.threads > 1)})"
