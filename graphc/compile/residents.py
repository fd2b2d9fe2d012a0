"""Bringing shared values home before a fork, as the child cannot reach a device's memory."""

from __future__ import annotations

import os
import weakref

from graphc import forking
from graphc.graph.shared import Container

_containers: weakref.WeakSet[Container] = weakref.WeakSet()


def watch(container: Container) -> None:
    """Note a value that a device may come to hold the only copy of."""
    _containers.add(container)


def _fetch() -> None:
    for container in list(_containers):
        if container.lock.acquire(blocking=False):  # else the fork warns of it
            try:
                container.host = container.value
            finally:
                container.lock.release()


def _forget() -> None:
    for container in _containers:
        if container.host is not None:
            forking.inherited.append(container.resident)
            container.resident = None


forking.while_locked.append(_fetch)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
