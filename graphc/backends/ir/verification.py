"""What the verifiers share."""

from collections.abc import Callable
from typing import TypeVar

from graphc.config import config

IR = TypeVar("IR")


class MalformedIR(Exception):
    """A pass has made something that it should not have. It is a fault in graphc."""


def require(condition: object, flaw: str) -> None:
    if not condition:
        raise MalformedIR(flaw)


def verify_after(step: object, verify: Callable[[IR], None], made: IR) -> IR:
    """Return what a pass made, having verified it if ``config.verify_ir`` says so."""
    try:
        if config.verify_ir:
            verify(made)
    except MalformedIR as error:
        error.add_note(f"after: {step}")
        raise
    return made
