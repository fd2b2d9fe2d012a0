"""The translators, a file to each family of PyTensor's ops."""

from graphc.pytensor.ops import (
    control,
    elementwise,
    indexing,
    libraries,
    linalg,
    loops,
    reductions,
    shapes,
    sparse,
)
