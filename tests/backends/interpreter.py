"""A third device, to show that the interface is whole: Python runs its kernels, as they are queued.

It is a GPU with memory of its own, and one work-item in a group.
"""

import ctypes
import operator

import numpy as np

from graphc.backends.device import Accelerator, Buffer, Queue
from graphc.backends.ir.commands import WORD
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.machine import Machine


def _quotient(a, b):
    return a / b if a.dtype.kind == "f" else abs(a) // abs(b) * np.sign(a) * np.sign(b)


_NAMED = "add sub mul neg xor lt le gt ge eq ne"
_OPERATIONS = {
    **{name: getattr(operator, name) for name in _NAMED.split()},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "div": _quotient,
    "rem": np.fmod,
    "convert": np.asarray,
    "any": np.any,
    "first": operator.itemgetter(0),
    "select": lambda condition, a, b: a if condition else b,
    "local_id": lambda: 0,
    "muladd": lambda a, b, c: a * b + c,
}


class _Abort(Exception):
    pass


class _Call:
    """One run of a kernel or a subroutine. ``values`` holds its variables and its arrays."""

    def __init__(self, values):
        self.values, self.fault = values, 0

    def value(self, x):
        match x:
            case ir.Var():
                return self.values[x]
            case ir.Literal(number):
                result = number
            case ir.Load(pointer, index, offsets):
                at = self.value(index) + (self.value(offsets) if offsets else 0)
                array = self.values.get(pointer, pointer.table)
                result = [array[k] for k in at] if offsets else array[at]
            case ir.Ramp(step, None):
                result = np.arange(x.type.lanes) * self.value(step)
            case ir.ShuffleXor(vector, distance):
                result = self.value(vector)[np.arange(x.type.lanes) ^ distance]
            case ir.Operation("bitcast", (source,)):
                return self.value(source).view(x.type.dtype.numpy)
            case ir.Operation(name, operands):
                result = _OPERATIONS[name](*map(self.value, operands))
            case ir.Call(called, arguments):
                inner = _Call(dict(zip(called.parameters, map(self.value, arguments))))
                inner.run(called.body)
                return inner.value(called.result)
        return np.asarray(result).astype(x.type.dtype.numpy)[()]

    def run(self, block):
        for statement in block:
            match statement:
                case ir.Let(var, value) | ir.Declare(var, value) | ir.Assign(var, value):
                    self.values[var] = self.value(value)
                case ir.Store(ir.Load(pointer, index), value):
                    self.values[pointer][self.value(index)] = self.value(value)
                case ir.For(var, start, stop, step, body):
                    for count in np.arange(*map(self.value, (start, stop, step))):
                        self.values[var] = count
                        self.run(body)
                case ir.While(condition, body):
                    while self.value(condition):
                        self.run(body)
                case ir.If(condition, body, otherwise):
                    self.run(body if self.value(condition) else otherwise)
                case ir.Fault(failure):
                    self.fault = self.fault or failure
                case ir.Abort(failure):
                    raise _Abort(failure)


class _Queue(Queue):
    def __init__(self, commands):
        super().__init__()
        self.commands, self.gates = commands, np.zeros(8, bool)

    def _record(self, function, *values):
        """Have the command list stop for a function of some numbers."""
        words = self.commands.data([0] * len(values))
        for position, value in enumerate(values):
            self.commands.store(words + WORD * position, value)
        self.commands.stop(lambda stop: function(*stop.read(words, len(values))))

    def _address(self, location):
        return self.commands.add(*location)

    def launch(self, dispatch):
        kernel = dispatch.launch.kernel

        @np.errstate(all="ignore")
        def run(*numbers):
            if tuple(self.gates[: len(dispatch.gates)]) != dispatch.gates:
                return
            values = {x: np.empty(x.length, x.dtype.numpy) for x in kernel.arrays}
            values |= zip(kernel.scalars, map(np.int64, numbers))
            values |= map(_memory, kernel.pointers, numbers[len(kernel.scalars) :])
            call = _Call(values)
            try:
                call.run(kernel.body)
            except _Abort as abort:
                (call.fault,) = abort.args
            if call.fault:
                raise dispatch.failures[call.fault - 1].exception()

        self._record(run, *dispatch.launch.scalars, *map(self._address, dispatch.locations))

    def launch_source(self, step, buffers):
        raise NotImplementedError("it has no language of its own")

    def upload(self, destination, address, nbytes):
        self._record(ctypes.memmove, self._address(destination), address, nbytes)

    def download(self, address, source, nbytes):
        self._record(ctypes.memmove, address, self._address(source), nbytes)

    def set_gate(self, level, flag):
        copy, source = (ctypes.memmove, self._address(flag)) if flag else (ctypes.memset, 0)
        self._record(copy, self.read_gates() + level, source, 1)

    def read_gates(self):
        return self.gates.ctypes.data

    def wait(self):
        """All is done at once, and a fault raises at once."""

    halt_on_fault = abandon = wait


class _Memory:
    def __init__(self, dtype, address):
        self.elements = ctypes.cast(address, ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))

    def __getitem__(self, index):
        return self.elements[int(index)]

    def __setitem__(self, index, value):
        self.elements[int(index)] = value.item()


def _memory(pointer, address):
    return pointer, _Memory(pointer.dtype.numpy, address)


class Interpreter(Accelerator):
    machine = Machine(is_gpu=True, units=1, group_limit=1, lane_limit=1, shares_memory=False)

    def build(self, launches, commands, is_timed):
        return _Queue(commands)

    def allocate(self, nbytes):
        memory = np.empty(nbytes, "uint8")
        buffer = Buffer(self, memory.ctypes.data)
        buffer.memory = memory
        return buffer

    def share(self, array, is_written=False):
        self.copy(buffer := self.allocate(array.nbytes), array, 0, array.nbytes)
        return buffer

    def copy(self, destination, source, start, nbytes):
        to, at = (
            x.handle if isinstance(x, Buffer) else x.ctypes.data for x in (destination, source)
        )
        ctypes.memmove(to, at + start, nbytes)
