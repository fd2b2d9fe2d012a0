"""The code that is there once in a process: the pool of threads, and the way in from Python.

It asks the system for nothing but to yield a core. Threads and locks are the interpreter's own.
"""

from __future__ import annotations

import ctypes
import functools
import os
import string
import sys
import threading
from collections.abc import Callable
from importlib import resources

import numpy as np

from graphc.backends.device import Builtins
from graphc.backends.ir import commands
from graphc.backends.native import compiler
from graphc.backends.native.imports import imported
from graphc.backends.native.processor import MOST_THREADS, processor_for
from graphc.pool import reserved

ANY = -(2**63)
_PATIENCE = 4096
"""The spins for which a worker looks for another job before it sleeps: some 100 microseconds."""
_FAN_OUT = 4
_STATES = {"IDLE": 0, "OFFERED": 1, "WORKING": 2, "ASLEEP": 3}
_MEMBER_WORDS, _STATE, _LOCK, _SCRATCH = 8, 1, 2, 3
_STACK_BYTES = 1 << 23
_FAST_CALL = 0x80
_IMPORTS = {
    "PyThread_acquire_lock": ("i32", ["ptr", "i32"]),
    "PyThread_release_lock": ("void", ["ptr"]),
    "PyEval_SaveThread": ("ptr", []),
    "PyEval_RestoreThread": ("void", ["ptr"]),
    "PyLong_FromLongLong": ("ptr", ["i64"]),
    "PyLong_AsLongLong": ("i64", ["ptr"]),
    "yield": ("i32", []),
}
_ADDRESS = ctypes.c_void_p


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _ADDRESS),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python(name: str, result: type | None, *parameters: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address_of(name: str) -> int:
    if name != "yield":
        function = getattr(ctypes.pythonapi, name)
    elif sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, _ADDRESS).value or 0


def assembly(*names: str, **constants: object) -> str:
    """Return some of this package's LLVM files, with these constants and those of command lists."""
    text = "".join((resources.files(__package__) / name).read_text("utf-8") for name in names)
    opcodes = {opcode.name: opcode.value for opcode in commands.Opcode}
    return string.Template(text).substitute(vars(commands) | opcodes | constants)


def _source() -> str:
    text = assembly(
        *("replay.ll", "threads.ll", "builtins.ll"),
        MOST_THREADS=MOST_THREADS,
        PATIENCE=_PATIENCE,
        FAN_OUT=_FAN_OUT,
        **_STATES,
        ANY=ANY,
        HEAD_WORDS=object.__basicsize__ // commands.WORD - 1,
    )
    return text + "".join(imported(name, *types) for name, types in _IMPORTS.items())


class Runtime:
    def __init__(self) -> None:
        addresses = {name: _address_of(name) for name in _IMPORTS}
        self.code, _ = compiler.load(_source(), processor_for("auto"), addresses)
        self._methods = [
            _Method(name.encode(), self.code.address(name), _FAST_CALL) for name in Builtins._fields
        ]
        new = _python("PyCFunction_NewEx", ctypes.py_object, _ADDRESS, _ADDRESS, _ADDRESS)
        functions = (new(ctypes.addressof(method), None, None) for method in self._methods)
        self.builtins = Builtins._make(functions)
        self.threads = ctypes.c_int64(1)
        """How many members the pool has, the caller among them."""
        words = self.code.words("members", MOST_THREADS * _MEMBER_WORDS)
        self._members, self._scratch = words.reshape(-1, _MEMBER_WORDS), dict[int, np.ndarray]()
        self._busy = self.code.words("busy")
        # Workers never end, so their code must outlive the interpreter.
        _python("Py_IncRef", None, ctypes.py_object)(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self.threads.value, self._members[:, _STATE], self._busy[0] = 1, _STATES["IDLE"], 0

    def start_workers(self, threads: int) -> None:
        """Grow the pool to so many members. If the system refuses a thread, the others take its tasks."""
        start = _python("PyThread_start_new_thread", ctypes.c_ulong, _ADDRESS, _ADDRESS)
        with compiler.lock:
            users = threading.stack_size(_STACK_BYTES)
            try:
                for member in range(self.threads.value, threads):
                    lock = _python("PyThread_allocate_lock", _ADDRESS)()
                    _python("PyThread_acquire_lock", ctypes.c_int, _ADDRESS, ctypes.c_int)(lock, 0)
                    self._scratch[member] = scratch = reserved(commands.SCRATCH_BYTES)
                    self._members[member, [_LOCK, _SCRATCH]] = lock, scratch.ctypes.data
                    start(self.code.address("worker"), member)
                    self.threads.value = member + 1
            finally:
                threading.stack_size(users)


@functools.cache
def _runtime() -> Runtime:
    return Runtime()


def runtime() -> Runtime:
    with compiler.lock:
        return _runtime()
