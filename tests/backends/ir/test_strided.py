"""The arithmetic of views, against NumPy's own."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from graphc.backends.ir.strided import flat_span, layout_of

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@st.composite
def views(draw):
    shape = draw(arrays.array_shapes(min_side=0, max_side=5, max_dims=3))
    whole = np.arange(np.prod(shape)).reshape(shape)
    picked = whole[tuple(draw(st.slices(n)) for n in shape)]
    return picked.transpose(draw(st.permutations(range(len(shape)))))


@SEEDED
@given(views(), st.data())
def test_indexing(array, data):
    key = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True))
    got = layout_of(array, None)[key].array_in(flat_span(array))
    np.testing.assert_array_equal(got, np.asarray(array[key]), strict=True)


@pytest.mark.parametrize("step", [None, 1, 3, -1, -2])
def test_slices_with_bounds_beyond_the_axis(step):
    bounds = [None, *range(-6, 7)]
    for array in (np.arange(0), np.arange(4)):
        for key in (slice(start, stop, step) for start in bounds for stop in bounds):
            assert layout_of(array, None)[key].array_in(array).tolist() == array[key].tolist()


@SEEDED
@given(views(), st.data())
def test_a_reshape_is_a_view_exactly_when_numpy_s_is(array, data):
    sizes = data.draw(st.permutations(array.shape))
    shape = data.draw(st.sampled_from([sizes, [array.size], [1, *sizes], [array.size, 1]]))
    view, expected = layout_of(array, None).reshaped(shape), array.reshape(shape)
    assert (view is not None) == (not array.size or np.shares_memory(array, expected))
    if view is not None:
        np.testing.assert_array_equal(view.array_in(flat_span(array)), expected)


@SEEDED
@given(views())
def test_density_and_span(array):
    view = layout_of(array, None)
    if array.size:
        assert view.is_dense() == array.flags.c_contiguous
        assert view.span() == (0, array.max() - array.min() + 1)


def test_an_index_out_of_range():
    with pytest.raises(IndexError, match="-4 is out of range for axis 1 of size 3"):
        layout_of(np.zeros((2, 3)), None)[0, -4]
