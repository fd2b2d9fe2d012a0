"""What a workload is, and helpers that make its data."""

import math
from collections.abc import Callable
from dataclasses import dataclass

M = 2**22


@dataclass(frozen=True)
class Workload:
    """``formula(ns, *arguments)`` returns a list; its last ``n_states`` replace the first arguments.

    ``data(rng, scale)`` makes the arguments, with about ``scale`` times the standard elements.
    """

    name: str
    group: str
    formula: Callable
    data: Callable
    n_states: int = 0
    needs_grad: bool = False
    lacking: tuple = ()
    """The systems that cannot run it."""
    draws: bool = False


WORKLOADS: dict[str, Workload] = {}


def workload(group, data, *options, **named):
    def register(formula):
        WORKLOADS[formula.__name__] = Workload(
            formula.__name__, group, formula, data, *options, **named
        )
        return formula

    return register


def normal(rng, *shape, dtype="float32", scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(dtype)


def vectors(count, dtype, size=M, low=-1.0, high=1.0):
    return lambda rng, scale: [
        rng.uniform(low, high, round(size * scale)).astype(dtype) for _ in range(count)
    ]


def sides(rows, columns, scale):
    return max(round(rows * math.sqrt(scale)), 3), max(round(columns * math.sqrt(scale)), 3)


def matrix(rows, columns, *extras):
    """A matrix, and for each extra another one (2) or a row's worth (1)."""

    def data(rng, scale):
        shape = sides(rows, columns, scale)
        return [normal(rng, *shape[-ndim:]) for ndim in (2, *extras)]

    return data
