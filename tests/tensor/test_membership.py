"""``isin``, against Python's own sets."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T

EDGES = [0, 1, -1, 2, 127, -128, 255, 256, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1]
PAIRS = [
    ("int64", "uint64"),
    ("uint64", "int64"),
    ("int64", "int8"),
    ("int8", "uint8"),
    ("int16", "bool"),
]


def edges_of(dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([n for n in EDGES if low <= n <= high], dtype)


@pytest.mark.parametrize("mode", ["NATIVE", "FAST_COMPILE"])
@pytest.mark.parametrize("dtypes", PAIRS, ids=str)
def test_integers_are_compared_exactly(dtypes, mode):
    x, table = (T.vector(dtype=dtype) for dtype in dtypes)
    f = graphc.function([x, table], T.isin(x, table), mode=mode)
    values, edges = map(edges_of, dtypes)
    for given in (edges, edges[::2], edges[1::2], edges[:3], edges[:0], *edges[:, None]):
        assert f(values, given).tolist() == [n in given.tolist() for n in values.tolist()]
    assert f(values[:0], edges).shape == (0,)


def test_tables_on_both_sides_of_the_widest_that_is_marked():
    x, table, values = T.lmatrix(), T.lvector(), np.arange(-40, 40).reshape(8, 10)
    f = graphc.function([x, table], T.isin(x, table, invert=True), mode="NATIVE")
    for first in (*range(-290, -200), *range(200, 290)):
        given = np.array([first, -3, 7])
        np.testing.assert_array_equal(f(values, given), np.isin(values, given, invert=True))


def test_floats_and_literals():
    values = np.array([np.nan, -0.0, 0.1, 2, np.inf, 9], "float32")
    for x, table in [
        (values, values[:5]),
        (values, [0, 2]),
        (values, values[:0]),
        (0.1, values),
        (300, np.array([44], "int8")),
        (values[1:4] * 1j, [2j]),
    ]:
        np.testing.assert_array_equal(T.isin(x, table).eval(), np.isin(x, table), strict=True)
