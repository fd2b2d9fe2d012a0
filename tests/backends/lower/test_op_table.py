"""The manual's table says truly where native code hands an op to a library."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.tensor import linalg
from tests.backends.lower.test_sorting import calls_python
from tools.generated_pages import PARTLY

# The limit as the table gives it, a formula, and the largest shape with a kernel.
LIMITS = {
    "Sort": ("32", T.sort, (2, 32)),
    "ArgSort": ("32", lambda x: T.argsort(x > 0), (2, 32)),
    "Det": ("32", linalg.det, (32, 32)),
    "QR": ("24³", lambda x: linalg.qr(x, "r"), (24, 24)),
    "Eigh": ("8", linalg.eigvalsh, (8, 8)),
    "SVD": ("8", linalg.svdvals, (8, 8)),
    "Expm": ("16", linalg.expm, (16, 16)),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_kernel_runs_up_to_the_limit_and_no_further(name, rng):
    limit, formula, shape = LIMITS[name]
    (cells,) = [cells for names, cells in PARTLY if name in names.split()]
    assert f" {limit}" in cells[0]
    x = T.dmatrix()
    for more in (0, 1):
        f = graphc.function([x], formula(x), mode="NATIVE")
        f(rng.normal(size=np.add(shape, more)))
        assert calls_python(f) == bool(more)
