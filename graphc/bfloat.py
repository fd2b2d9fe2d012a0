"""The dtype bfloat16. Its package is imported on first use, as that can take a second."""

from __future__ import annotations

import numpy as np


def bfloat16() -> np.dtype:
    """Return the dtype. From then on, NumPy knows it by its name too."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"
