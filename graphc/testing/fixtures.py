"""Pytest fixtures: ``rng``, and ``backend_mode``, which runs a test on each backend."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

from graphc.compile import Mode, get_mode
from graphc.config import change_flags


@pytest.fixture
def rng(request: Any) -> np.random.Generator:
    """A generator seeded by the test's name, and by ``GRAPHC_TEST_SEED`` if that is set."""
    return np.random.default_rng(
        [zlib.crc32(request.node.name.encode()), int(os.environ.get("GRAPHC_TEST_SEED", 0))]
    )


@pytest.fixture(params=["numpy", "default", "native", "cpu-schedule", "gpu-schedule"])
def backend_mode(request: Any) -> Iterator[Mode]:
    """Each backend in turn, as the default mode. The GPU schedule comes with transfers."""
    name = request.param
    mode = get_mode(
        {"numpy": "NUMPY", "default": "FAST_RUN", "native": "NATIVE"}.get(name, "OPENCL")
    )
    mode = mode.including("gpu") if name == "gpu-schedule" else mode
    with change_flags({"mode": mode, "opencl.schedule": name[:3] if "-" in name else "auto"}):
        yield mode
