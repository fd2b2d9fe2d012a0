"""The code that is there once in a process: the pool of threads, and the way in from Python.

It asks the system for nothing but to yield a core. Threads and locks are the interpreter's own.
"""

from __future__ import annotations

import ctypes
import functools
import os
import string
import sys
from collections.abc import Callable, Sequence
from importlib import resources
from typing import cast

import numpy as np

from graphc.backends.ir.program.arguments import FAULT, packed
from graphc.backends.native import compiler
from graphc.backends.native.imports import imported
from graphc.backends.native.processor import MOST_THREADS, processor_for

ANY = -(2**63)
_PATIENCE = 4096
"""The turns for which a worker looks for another job before it sleeps: some 100 microseconds."""
_MEMBER_WORDS, _SLEEPS, _LOCK = 8, 1, 2
_FAST_CALL = 0x80
_IMPORTS = {
    "PyThread_acquire_lock": ("i32", ["ptr", "i32"]),
    "PyThread_release_lock": ("void", ["ptr"]),
    "PyEval_SaveThread": ("ptr", []),
    "PyEval_RestoreThread": ("void", ["ptr"]),
    "PyLong_FromLongLong": ("ptr", ["i64"]),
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


class Runtime:
    def __init__(self) -> None:
        files = (resources.files(__package__) / name for name in ("threads.ll", "calls.ll"))
        source = string.Template("".join(file.read_text("utf-8") for file in files)).substitute(
            MOST_THREADS=MOST_THREADS,
            PATIENCE=_PATIENCE,
            HEAD_WORDS=object.__basicsize__ // 8 - 1,
            ANY=ANY,
            FAULT=FAULT,
        )
        source += "".join(imported(name, *types) for name, types in _IMPORTS.items())
        addresses = {name: _address_of(name) for name in _IMPORTS}
        self.code, _ = compiler.load(source, processor_for("auto"), addresses)
        self.methods = [
            _Method(name.encode(), self.code.address(name), _FAST_CALL)
            for name in ("run", "differs")
        ]
        self.members = self.code.words("members", MOST_THREADS * _MEMBER_WORDS).reshape(
            -1, _MEMBER_WORDS
        )
        self.threads, self._state = (
            1,
            [self.code.words(name) for name in ("open", "joined", "busy")],
        )
        new = _python("PyCFunction_NewEx", ctypes.py_object, _ADDRESS, _ADDRESS, _ADDRESS)
        self.run, self.differs = (
            cast(Callable[..., int], new(ctypes.addressof(method), None, None))
            for method in self.methods
        )
        # Workers never end, so their code must outlive the interpreter.
        _python("Py_IncRef", None, ctypes.py_object)(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self.threads, self.members[:, _SLEEPS] = 1, 0
        for word in self._state:
            word[0] = 0

    def start_workers(self, threads: int) -> None:
        """If the system refuses a thread, the others take its tasks."""
        if threads <= self.threads:
            return
        with compiler.lock:
            for member in range(self.threads, threads):
                self.members[member, _LOCK] = lock = _python("PyThread_allocate_lock", _ADDRESS)()
                _python("PyThread_acquire_lock", ctypes.c_int, _ADDRESS, ctypes.c_int)(lock, 0)
                start = _python("PyThread_start_new_thread", ctypes.c_ulong, _ADDRESS, _ADDRESS)
                start(self.code.address("worker"), member)
                self.threads = member + 1


@functools.cache
def _runtime() -> Runtime:
    return Runtime()


def runtime() -> Runtime:
    with compiler.lock:
        return _runtime()


Pattern = tuple[np.dtype, Sequence[int | None], Sequence[int | None]]
"""A dtype, a shape and strides in bytes, where ``None`` fits any number."""


def packed_patterns(patterns: Sequence[Pattern]) -> np.ndarray:
    """Return what ``differs`` compares plain arrays with. The caller must keep the dtypes alive.

    It takes a dtype that is equal to the pattern's, but not the same object, for another.
    """
    numbers = []
    for dtype, shape, strides in patterns:
        numbers += [id(np.ndarray), id(dtype), len(shape)]
        numbers += [ANY if n is None else n for pair in zip(shape, strides) for n in pair]
    return packed(numbers)
