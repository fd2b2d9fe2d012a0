import copy
import pickle

import numpy as np
import pytest

from graphc.backends.ir.dtypes import INDEX, INT64, DType, DTypeKind
from graphc.scalar.dtypes import all_dtypes, dtype_name, kind_of

KINDS = dict(zip("biufc", DTypeKind))


@pytest.mark.parametrize("name", all_dtypes)
def test_each_of_the_graphs_dtypes_has_one_record_that_agrees_with_numpy(name):
    dtype, theirs = DType.of(name), np.dtype(dtype_name(name))
    assert dtype is DType.of(theirs)
    assert DType.sized(dtype.kind, dtype.bits).name == name.replace("bfloat", "float")
    assert dtype is pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype)
    assert dtype.numpy == theirs and dtype.kind is KINDS[kind_of(theirs)]
    assert dtype.itemsize == dtype.stored.itemsize == theirs.itemsize
    assert np.can_cast(theirs, dtype.loaded.numpy)


def test_no_array_has_the_dtype_of_an_index():
    assert DType.of(INDEX.numpy) is DType.of(np.dtype(np.longlong)) is INT64
