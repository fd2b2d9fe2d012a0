"""The layout of the numbers that a launch passes, which is the same for every target."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from graphc.backends.ir.sizes import Size, Term, derived

Part = TypeVar("Part")
Settings = list[tuple[object, int, str]]
"""Some memory, a position there, and the expression for what belongs at it."""
FAULT = 0
"""The position of the word that holds 0, or the number from 1 of a launch's failure."""


def numbers(
    scalars: Sequence[Part], pointers: Sequence[tuple[Part, Part]] = ()
) -> list[Part | int]:
    """Lay out a clear flag, the scalars, and the slot and the offset of any pointers among them."""
    return [0, *scalars, *(part for pair in pointers for part in pair)]


def _filled(layout: struct.Struct, rest: bytes, sources: np.ndarray, *values: int) -> np.ndarray:
    return np.frombuffer(layout.pack(*values) + rest, np.int64).take(sources)


def packed(words: Sequence[Size | str]) -> np.ndarray:
    """Return the array of some numbers, which is a term if any of them is. Text becomes 0."""
    blank = np.array([0 if isinstance(x, (str, Term)) else x for x in words], "int64")
    found = {k: x for k, x in enumerate(list[object](words)) if isinstance(x, Term)}
    if not found:
        return blank
    terms = {x.number: x for x in found.values()}
    ranks = {number: rank for rank, number in enumerate(terms)}
    sources = np.arange(len(words)) + len(terms)
    sources[list(found)] = [ranks[x.number] for x in found.values()]
    layout = struct.Struct(f"{len(terms)}q")
    return derived(_filled, layout, blank.tobytes(), sources, *terms.values())


def moving_words(array: np.ndarray, words: Sequence[Size | str]) -> Settings:
    """List the words that are text, which each run must set in the packed array."""
    moving = [(position, x) for position, x in enumerate(words) if isinstance(x, str)]
    memory = derived(getattr, array, "data") if moving else None
    return [(memory, position, text) for position, text in moving]
