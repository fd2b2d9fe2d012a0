"""Which calls of the user's functions are under way, so that nodes can be grouped by them."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import operator
import os
import threading
from types import CodeType, FrameType

NOT_THE_USERS = os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__
_DEEPEST = 128
"""A deeper stack is not recorded, or a recursive model would take quadratic time to build."""

Position = tuple[CodeType, int]
"""A frame's code, and the offset of the instruction that it is at."""


class _Previous(threading.local):
    """The stack when this thread last built a variable. Holding frames would keep their arrays alive."""

    stack: list[Position] = []
    paths = [""]
    """The path of calls down to each depth."""


_PREVIOUS, _SERIALS = _Previous(), itertools.count()


def _stack(frame: FrameType | None) -> list[Position]:
    """List the positions from the outermost frame inward."""
    stack: list[Position] = []
    for _ in range(_DEEPEST):
        if frame is None:
            return stack[::-1]
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return []


@functools.lru_cache(256)
def _loops(code: CodeType) -> list[tuple[int, int]]:
    jumps = [x for x in dis.get_instructions(code) if x.opcode in dis.hasjrel]
    return [(x.argval, x.offset) for x in jumps if x.argval < x.offset]


def _is_same_call(before: Position, now: Position) -> bool:
    """Within one call, the position goes back only in a loop."""
    (code, old), (other, new) = before, now
    return code is other and (
        old <= new or any(start <= new and old <= end for start, end in _loops(code))
    )


def _step(code: CodeType) -> str:
    """Comprehensions, lambdas and wrappers that take only ``*args`` say nothing about a model."""
    is_wrapper = code.co_flags & inspect.CO_VARARGS and code.co_argcount <= 1
    if is_wrapper or code.co_filename.startswith(NOT_THE_USERS) or not code.co_name.isidentifier():
        return ""
    name = code.co_qualname.rpartition(">.")[2].removesuffix(".__call__")
    return f"{name}:{next(_SERIALS)} "


def call_path(frame: FrameType) -> str:
    """Name and number the calls that lead to a frame, as in ``"model:0 Block:7 gelu:9 "``."""
    stack, previous = _stack(frame), _PREVIOUS.stack
    differences = itertools.compress(itertools.count(), map(operator.ne, previous, stack))
    if (kept := next(differences, None)) is None:
        kept = min(len(previous), len(stack))
    elif _is_same_call(previous[kept], stack[kept]):
        kept += 1
    paths = _PREVIOUS.paths[: kept + 1]
    for code, _ in stack[kept:]:
        # A script or a notebook's cell starts anew, whatever runs it.
        paths.append("" if code.co_name == "<module>" else paths[-1] + _step(code))
    _PREVIOUS.stack, _PREVIOUS.paths = stack, paths
    return paths[-1]
