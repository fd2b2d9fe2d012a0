"""Where the host must wait for a device. Everything else is only queued."""

from __future__ import annotations

from graphc.backends.ir.program.gates import is_gated
from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Repeat,
    Step,
    Steps,
    Transfer,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.machine import Place

_FAULT, _OPEN_FAULT = "a fault that the host has not seen", "a fault that halts nothing yet"
_Pending = frozenset[str | Storage | tuple[Storage]]
"""With the storages that downloads are still filling and, in tuples, those that uploads read."""


def writes_state(step: Step) -> bool:
    """Say whether it overwrites an argument, which nothing may do after a fault."""
    is_whole = isinstance(step, Launch)
    written = written_by((step,)) if is_whole else {view.memory for view in step.writes}
    return any(storage.kind is Kind.ARGUMENT for storage in written)


def _meets_transfer(step: Step, pending: _Pending) -> bool:
    is_early = any(view.memory in pending for view in views_in((step,)))
    return is_early or any((storage,) in pending for storage in written_by((step,)))


class Waits:
    """The host waits before each step in ``steps``, and once more when the program ends.

    Before each launch in ``halts``, the device is told to skip all further kernels if one has faulted.
    """

    def __init__(self, steps: Steps) -> None:
        self.steps, self.halts = set[Step](), set[Step]()
        self._block(steps, frozenset())

    def _block(self, steps: Steps, pending: _Pending) -> _Pending:
        for step in steps:
            pending = self._step(step, pending)
        return pending

    def _step(self, step: Step, pending: _Pending) -> _Pending:
        if isinstance(step, Launch) and step.place is Place.DEVICE:
            if _OPEN_FAULT in pending and writes_state(step):
                self.halts.add(step)
                pending -= {_OPEN_FAULT}
            return pending | {_FAULT, _OPEN_FAULT} if step.kernel.may_fault else pending
        if _meets_transfer(step, pending) or (_FAULT in pending and writes_state(step)):
            self.steps.add(step)
            pending = frozenset()
        match step:
            case Repeat():
                return self._block(step.body, pending | self._block(step.body, pending))
            case Branch() if is_gated(step):
                return self._block((*step.if_true, *step.if_false), pending)
            case Branch():
                return self._block(step.if_true, pending) | self._block(step.if_false, pending)
            case Transfer(_, destination, source) if source.memory.place is Place.DEVICE:
                return pending | {destination.memory}
            case Transfer(_, _, source):
                return pending | {(source.memory,)}
        return pending
