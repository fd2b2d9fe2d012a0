"""The helpers that Theano's own tests, and those of libraries built on it, import."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.testing import verify_grad

__all__ = ["assert_allclose", "fetch_seed", "seed_rng", "verify_grad"]


def fetch_seed(pseed: int | None = None) -> int:
    return 666 if pseed is None else pseed


def seed_rng(pseed: int | None = None) -> int:
    np.random.seed(fetch_seed(pseed))
    return fetch_seed(pseed)


def assert_allclose(
    expected: Any, value: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    is_single = "float32" in (np.asarray(expected).dtype, np.asarray(value).dtype)
    default_atol = 1e-5 if is_single else 1e-8
    np.testing.assert_allclose(
        value, expected, 1e-5 if rtol is None else rtol, default_atol if atol is None else atol
    )
