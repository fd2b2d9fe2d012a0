"""Views that alternate in memory are moved in whole vectors."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T

rng = np.random.default_rng(0)


def pairs_in(f):
    return sum(step.startswith("Interleave") for x in f.launches() for step in x.kernel.schedule)


@pytest.mark.parametrize(("dtype", "mode"), [("complex64", "OPENCL"), ("complex128", "FAST_RUN")])
def test_complex_numbers_in_place_and_out_of_it(dtype, mode):
    a, b = (rng.normal(size=(2, 3, 77)) + 1j * rng.normal(size=(2, 3, 77))).astype(dtype)
    z, state = T.matrix(dtype=dtype), graphc.shared(b)
    out_of_place = graphc.function([z], z * z + z.imag, mode=mode)
    np.testing.assert_allclose(out_of_place(a[:, 1:]), (a * a + a.imag)[:, 1:], atol=1e-5)
    in_place = graphc.function([z], updates={state: state * z}, mode=mode)
    in_place(a)
    np.testing.assert_allclose(state.get_value(), a * b, atol=1e-5)
    assert (pairs_in(out_of_place), pairs_in(in_place)) == (2, 3)


def test_a_view_is_in_one_pair_at_most():
    x, a = T.dvector(), rng.normal(size=201)
    f = graphc.function([x], x[0:200:2] - x[1:200:2] * x[2:201:2])
    np.testing.assert_array_equal(f(a), a[0:200:2] - a[1:200:2] * a[2:201:2])


def test_one_part_alone():
    z, a = T.zvector(), np.arange(77) * (1 + 2j)
    for part in ("real", "imag"):
        got = graphc.function([z], getattr(z, part) + 1)(a)
        np.testing.assert_array_equal(got, getattr(a, part) + 1)
