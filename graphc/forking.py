"""Locks that survive a fork.

A child has only the thread that forked, so a lock that another thread held would stay held for
ever, over a value that is half written. A fork therefore waits for a moment when no other thread
holds one. If none comes soon, the child takes the locks over, with a warning.
"""

from __future__ import annotations

import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable

PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.001

pending: list[int] = []
"""The threads that wait to fork. While there are any, calls ``give_way`` before they take a lock."""

while_locked: list[Callable[[], None]] = []
"""What to do just before a fork, once no other thread is inside a call."""

inherited: list[object] = []
"""What a child must never free, as that would call into a driver whose threads are gone."""

_locks: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
_held: dict[int, list[threading.RLock]] = {}


def new_lock() -> threading.RLock:
    lock = threading.RLock()
    _locks[id(lock)] = lock
    return lock


def give_way() -> None:
    """Python's locks are not fair, so a thread that calls in a loop would never let a fork in."""
    while pending and threading.get_ident() not in pending:
        time.sleep(_POLL_SECONDS)


def _every_lock() -> list[threading.RLock]:
    return [lock for reference in _locks.valuerefs() if (lock := reference()) is not None]


def _before_fork() -> None:
    me, deadline = threading.get_ident(), time.monotonic() + PATIENCE_SECONDS
    pending.append(me)
    while True:
        locks = _every_lock()
        _held[me] = [lock for lock in locks if lock.acquire(blocking=False)]
        if len(_held[me]) == len(locks) or time.monotonic() > deadline:
            break
        _release()  # the other thread may need one of these to finish
        time.sleep(_POLL_SECONDS)
    for prepare in while_locked:
        prepare()


def _release() -> None:
    for lock in _held.pop(threading.get_ident(), ()):
        lock.release()


def _in_parent() -> None:
    _release()
    pending.remove(threading.get_ident())


def _in_child() -> None:
    _release()
    pending.clear()
    stuck = []
    for lock in _every_lock():
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]
            stuck.append(lock)
    if stuck:
        warnings.warn(
            "this process was forked while another thread was inside a graphc call, so the shared "
            "values that the call updates may be only partly updated here; fork between calls, or "
            "start workers with 'spawn'",
            RuntimeWarning,
            stacklevel=1,
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
