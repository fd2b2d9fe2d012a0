"""What all transforms share."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable

from graphc.backends.ir.kernel.nodes import Block, Expression, Kernel, Pointer, Var
from graphc.backends.ir.kernel.printer import expression_text
from graphc.backends.ir.kernel.verifier import verify_kernel
from graphc.backends.ir.kernel.walk import variables, with_parameters
from graphc.backends.ir.verification import verify_after


def _text(setting: object) -> str:
    match setting:
        case Expression():
            return expression_text(setting)
        case Pointer(name):
            return name
        case enum.Enum():
            return setting.name.lower()
        case tuple():
            return f"[{', '.join(map(_text, setting))}]"
    return str(setting)


@dataclasses.dataclass(frozen=True)
class Transform:
    def rewritten(self, body: Block) -> Block:
        raise NotImplementedError

    @property
    def operands(self) -> tuple[Expression, ...]:
        """The expressions that it brings into a kernel. Their variables become parameters."""
        return ()

    def __call__(self, kernel: Kernel) -> Kernel:
        added: list[Var] = sorted(variables(*self.operands) - set(kernel.scalars), key=str)
        return dataclasses.replace(
            kernel,
            scalars=(*kernel.scalars, *added),
            body=self.rewritten(kernel.body),
            schedule=(*kernel.schedule, str(self)),
        )

    def __str__(self) -> str:
        settings = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return f"{type(self).__name__}({', '.join(_text(x) for x in settings if x is not None)})"


def apply_all(kernel: Kernel, transforms: Iterable[Transform]) -> Kernel:
    """Return the finished kernel, with only the parameters that it still reads."""
    verify_after("tracing", verify_kernel, kernel)
    for transform in transforms:
        kernel = verify_after(transform, verify_kernel, transform(kernel))
    return with_parameters(kernel)
