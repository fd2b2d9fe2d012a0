"""Random graphs through their C entry points, with one size free: ``FIRST_SEED COUNT``."""

import random
import sys

import numpy as np

import graphc
from graphc.errors import NeedsPythonError
from tests.fuzzing.graphs import KERNEL_SIZES, random_case


def compare(seed):
    """Return at how many sizes the entry point gave the function's results and updates."""
    r = random.Random(seed)
    inputs, values, outputs, updates = random_case(r, KERNEL_SIZES)
    f = graphc.function(inputs, outputs, "NATIVE", updates, on_unused_input="ignore")
    length = r.choice([n for x in values for n in x.shape if n > 1] or [2])
    axes = {k: {a: "n" for a, n in enumerate(x.shape) if n == length} for k, x in enumerate(values)}
    calls = {}
    for size in (length, length + 1, 3 * length + 40) if any(axes.values()) else (length,):
        arrays = [np.resize(x, [size if n == length else n for n in x.shape]) for x in values]
        try:
            f.copy(delete_updates=True)(*arrays)
        except (IndexError, ValueError):
            continue
        calls[size] = arrays
    sizes = {"n": [length] if updates else calls} if any(axes.values()) else {}
    try:
        entry = graphc.entry_point(f, values, free_axes=axes, sizes=sizes)
    except NeedsPythonError:
        return 0
    state = entry.state()
    for size in sizes.get("n", calls):
        arrays, free = calls[size], [size] * len(sizes)
        expected = f(*arrays)
        results = [np.empty(n, y.dtype) for n, y in zip(entry.shapes(*free), expected)]
        pointers = [x.ctypes.data for x in (*arrays, *results)]
        assert entry.ctypes(None, state.ctypes.data, *free, *pointers) == 0
        results += entry.compiled.state.arrays_in(state)
        expected += [x.get_value() for x in entry.compiled.state.variables]
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-4, strict=True)
    return len(sizes.get("n", calls))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    compared = failed = 0
    for seed in range(first, first + count):
        try:
            compared += compare(seed)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{count} graphs, {compared} calls, {failed} failed")
    sys.exit(bool(failed))
