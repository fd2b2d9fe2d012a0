"""Time a step of a GPT-2 of 124 million random weights: ``python -m benchmarks.decoding``."""

import functools
import tempfile

import ml_dtypes
import numpy as np

import graphc
import graphc.tensor as T
from benchmarks.comparison import line
from benchmarks.products import in_turns
from examples import gpt2

WIDTH, LAYERS, HEADS, SYMBOLS, CONTEXT = 768, 12, 12, 50257, 16
TOKENS = 1, 2, 4, 8


def model():
    with tempfile.TemporaryDirectory() as folder:
        gpt2.save_random_model(folder, WIDTH, LAYERS)
        arrays, config = gpt2.load(folder)
    arrays["wte.weight"] = np.random.default_rng(0).standard_normal((SYMBOLS, WIDTH), "float32")
    return {name: x / 25 for name, x in arrays.items()}, config | {"n_head": HEADS}


def main():
    arrays, config = model()
    line(["ms a step", *(f"{n} token{'s' * (n > 1)}" for n in TOKENS), "share of bandwidth"])
    line(["---", *["--:"] * (len(TOKENS) + 1)])
    for dtype in np.float32, ml_dtypes.bfloat16, np.float16:
        is_narrow = {name: x.ndim == 2 and name != "wpe.weight" for name, x in arrays.items()}
        weights = {name: x.astype(dtype) if is_narrow[name] else x for name, x in arrays.items()}
        step, caches = gpt2.compile_step(weights, config)
        _, caches = step(np.arange(CONTEXT), caches)
        calls = [functools.partial(step, np.arange(n), caches) for n in TOKENS]
        # The quickest way that is known to read as many bytes.
        words = graphc.shared(np.ones(sum(x.nbytes for x in weights.values()) // 8, "int64"))
        calls.append(graphc.function([], T.sum(words)))
        for call in calls:
            call()
        *times, reading = in_turns(calls, rounds=3)
        cells = [f"{seconds * 1e3:.1f}" for seconds in times]
        line([np.dtype(dtype).name, *cells, f"{reading / times[0]:.0%}"])


if __name__ == "__main__":
    main()
