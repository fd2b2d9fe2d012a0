"""PyTensor's own Python code is the standard here, so it needs no compiler."""

import os

os.environ["PYTENSOR_FLAGS"] = "cxx="
