"""The values and types of C's numeric literals."""

from __future__ import annotations

import re

import numpy as np

_INTEGER = re.compile(r"(0x[0-9a-f]+|[0-9]+)(u?l{0,2}|l{1,2}u)")


def _integer(digits: str, suffix: str) -> np.generic:
    """Take the first type that holds the number. Only a decimal one avoids the unsigned ``int``."""
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    if base == 8 and set(digits) & set("89"):
        raise ValueError(f"{digits} starts with 0, so it is octal, and has no digit 8 or 9")
    number = int(digits, base)
    dtypes = ["int32", "int64", "uint64"] if base == 10 else ["int32", "uint32", "int64", "uint64"]
    for dtype in ["uint32", "uint64"] if "u" in suffix else dtypes:
        if number <= np.iinfo(dtype).max and ("l" not in suffix or dtype.endswith("64")):
            return np.dtype(dtype).type(number)
    raise OverflowError(f"the integer {digits} does not fit in 64 bits")


def value_of(token: str) -> np.generic:
    """Return the number that a literal stands for, in the dtype that C gives it."""
    text = token.lower()
    if match := _INTEGER.fullmatch(text):
        return _integer(*match.groups())
    if text.endswith(("u", "l")):
        raise ValueError(f"{token} has no valid suffix")
    with np.errstate(over="ignore"):
        return np.float32(text[:-1]) if text.endswith("f") else np.float64(text)
