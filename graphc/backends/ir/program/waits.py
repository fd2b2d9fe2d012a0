"""Where the host must wait for a device. Everything else is only queued."""

from __future__ import annotations

from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Repeat,
    Step,
    Steps,
    Transfer,
    written_by,
)
from graphc.backends.ir.program.storage import Kind

_DOWNLOAD, _FAULT, _OPEN_FAULT = "download", "fault", "open fault"
_Pending = frozenset[str]


def writes_state(step: Step) -> bool:
    """Say whether it overwrites an argument, which nothing may do after a fault."""
    is_whole = isinstance(step, Launch)
    written = written_by((step,)) if is_whole else {view.memory for view in step.writes}
    return any(storage.kind is Kind.ARGUMENT for storage in written)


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
        match step:
            case Launch() if step.on_device:
                if _OPEN_FAULT in pending and writes_state(step):
                    self.halts.add(step)
                    pending -= {_OPEN_FAULT}
                return pending | {_FAULT, _OPEN_FAULT} if step.kernel.may_fault else pending
            case Repeat():
                return self._block(step.body, pending | self._block(step.body, pending))
        is_download = isinstance(step, Transfer) and step.source.memory.on_device
        must_be_sound = _FAULT in pending and writes_state(step)
        if must_be_sound or (_DOWNLOAD in pending and not is_download):
            self.steps.add(step)
            pending = frozenset()
        if isinstance(step, Branch):
            return self._block(step.if_true, pending) | self._block(step.if_false, pending)
        return pending | {_DOWNLOAD} if is_download else pending
