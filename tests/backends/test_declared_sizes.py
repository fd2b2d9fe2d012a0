"""What is planned otherwise when a variable's type gives its sizes."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T


@pytest.mark.parametrize("columns", [3, None])
def test_a_narrow_table_is_laid_out_along_its_rows_if_its_width_is_known(columns):
    x, cuts = T.dvector(), T.TensorType("float64", shape=(columns,))()
    table = T.concatenate([T.tanh(x[:, None] - cuts), x[:, None]], axis=1)
    given = np.linspace(0, 1, 301), np.arange(3.0)
    result = graphc.function([x, cuts], table, mode="NATIVE")(*given)
    np.testing.assert_allclose(result, np.c_[np.tanh(np.subtract.outer(*given)), given[0]])
    assert result.flags.f_contiguous == (columns is not None)


@pytest.mark.parametrize(("size", "fetches"), [(500, False), (None, True), (2**18, True)])
def test_nothing_is_fetched_ahead_that_is_known_to_fit_the_cache(size, fetches):
    x = T.TensorType("float64", shape=(size,))()
    f = graphc.function([x], T.exp(x).sum(), mode="NATIVE")
    assert f(np.zeros(size or 500)) == (size or 500)
    assert ("prefetch" in f.kernel_ir()) == fetches
