"""Time calls at shapes that were never seen: ``python -m benchmarks shapes``.

Each figure comes from a new process, as a pass that has been made once is no longer new.
"""

import os
import statistics
import tempfile
import time

import numpy as np

from benchmarks import systems
from benchmarks.processes import in_new_process
from benchmarks.workloads.dense import SYMBOLS, gpt_features, gpt_weights

PROMPT, TOKENS = 8, 200


def _scores(ns, weights, tokens):
    return gpt_features(ns, weights, tokens)[0, -1] @ weights[-1]


def _graphc(weights):
    import graphc
    import graphc.tensor as T

    graphc.config.floatX, tokens = "float32", T.lrow()
    shared = [graphc.shared(w) for w in weights]
    return graphc.function([tokens], _scores(systems.graphc_namespace(), shared, tokens))


def _torch(weights):
    import torch

    ns, tensors = systems.torch_namespace(), [torch.tensor(w) for w in weights]
    return torch.inference_mode()(lambda x: _scores(ns, tensors, torch.from_numpy(x)).numpy())


def _seconds(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def generate(make, cache):
    """Return the seconds of each call in a first and a second pass, and the last scores."""
    os.environ["XDG_CACHE_HOME"] = cache
    rng = np.random.default_rng(0)
    weights = gpt_weights(rng, PROMPT + TOKENS)
    function, passes = make(weights), []
    text = rng.integers(0, SYMBOLS, (1, PROMPT + TOKENS))
    for _ in range(2):
        calls = [_seconds(function, text[:, : PROMPT + k].copy()) for k in range(TOKENS)]
        passes.append([seconds for seconds, _ in calls])
    return *passes, calls[-1][1]


def new_against_repeated():
    """Return the median seconds of a small attention model's gradient at a new length, and again."""
    import graphc
    import graphc.tensor as T

    rng, x = np.random.default_rng(0), T.fmatrix()
    weights = [graphc.shared(rng.standard_normal((32, 32), "float32") / 8) for _ in range(6)]
    y = x
    for q, k, v in (weights[:3], weights[3:]):
        y = y + T.tanh(T.nnet.softmax(y @ q @ (y @ k).T) @ (y @ v))
    function = graphc.function([x], graphc.grad((y * y).mean(), weights))
    batches = [rng.standard_normal((n, 32), "float32") for n in rng.permutation(range(20, 120))]
    pairs = [[_seconds(function, batch)[0] for _ in range(2)] for batch in batches]
    return [statistics.median(times) for times in zip(*pairs)]


def main(rounds):
    runs = {"graphc, empty caches": [], "graphc, disk cache warm": [], "torch": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, found in runs.items():
                found.append(
                    in_new_process(generate, _torch if name == "torch" else _graphc, cache)
                )
        for found in runs.values():
            np.testing.assert_allclose(found[-1][2], runs["torch"][-1][2], 1e-3, 1e-4)
    print("| generate, ms | first call | rest of the first pass | rest of a second pass |")
    print("| --- | --: | --: | --: |")
    for name, found in runs.items():
        parts = [(first[0], sum(first[1:]), sum(second[1:])) for first, second, _ in found]
        print(
            f"| {name} | {' | '.join(f'{statistics.median(x) * 1e3:.0f}' for x in zip(*parts))} |"
        )
    new, repeated = in_new_process(new_against_repeated)
    print(f"\nA new length takes {new * 1e3:.3f} ms, and a repeated one {repeated * 1e3:.3f} ms.\n")
