"""The memory that calls really take, as ``tracemalloc`` sees it."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS
from tests.memory import with_megabytes


@pytest.mark.parametrize("name", [w.name for w in WORKLOADS.values() if w.group == "fusion"])
def test_a_fused_graph_needs_little_beside_its_inputs_and_outputs(name, rng):
    workload = WORKLOADS[name]
    data = workload.data(rng, 1)
    with graphc.change_flags(floatX="float64"):  # the benchmark sets floatX
        call, _ = SYSTEMS["graphc"](workload, data)
    results, peak = with_megabytes(call)
    inputs, outputs = (sum(x.nbytes for x in arrays) / 1e6 for arrays in (data, results))
    assert outputs <= peak <= outputs + 0.1 * (inputs + outputs)
    assert call.func.launches()


@pytest.mark.parametrize("where", ["auto", "cpu"])
def test_only_kernels_spare_the_cube_of_differences_and_the_profile_knows(where, rng):
    (a, b), (u, v) = T.fmatrices("a", "b"), rng.random((2, 300, 32), "float32")
    with graphc.change_flags(device=where):
        f = graphc.function([a, b], T.sqrt(((a[:, None] - b[None]) ** 2).sum(2)), profile=True)
    distances, peak = with_megabytes(f, u, v)
    np.testing.assert_allclose(distances, np.linalg.norm(u[:, None] - v, axis=2), 1e-5)
    assert (peak < 1.2e-6 * distances.nbytes) == bool(f.launches()) == (where == "auto")
    if where == "auto":
        assert f.profile.peak_bytes / 1e6 == pytest.approx(peak, 0.15)
    assert ("peak working memory" in str(f.profile)) == (where == "auto")
