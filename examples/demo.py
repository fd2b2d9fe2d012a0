"""A graph before and after optimization, a fused kernel on each backend, and a network on digits."""

import functools
import timeit

import numpy as np
from sklearn.datasets import load_digits

import graphc
import graphc.tensor as T

graphc.config.floatX = "float32"
rng = np.random.default_rng(0)
print(graphc.runtime_info())


def row_softmax(library, x):
    powers = library.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


x = T.matrix("x")
written = row_softmax(T, 2 * x + 1)
fused = graphc.function([x], written)
for title, graph in (("As written", written), ("As it runs", fused)):
    print(f"\n{title}:")
    graphc.printing.debugprint(graph)

data = rng.standard_normal((4096, 1024), "float32")
calls = {"NumPy": lambda: row_softmax(np, 2 * data + 1)}
for mode in ("NATIVE", "OPENCL")[: 1 + graphc.opencl.is_available()]:
    calls[mode] = functools.partial(graphc.function([x], written, mode), data)
    np.testing.assert_allclose(calls[mode](), calls["NumPy"](), rtol=1e-4)
print("\nThat one kernel on 4096 x 1024 numbers:")
for name, call in calls.items():
    print(f"{name}: {min(timeit.repeat(call, number=1, repeat=10)) * 1e3:.1f} ms")

digits = load_digits()
order = rng.permutation(len(digits.data))
images, labels = (digits.data[order] / 16).astype("float32"), digits.target[order]
shapes = [(64, 128), (128,), (128, 10), (10,)]
w1, b1, w2, b2 = parameters = [
    graphc.shared(0.1 * rng.standard_normal(s, "float32")) for s in shapes
]
y = T.lvector("y")
chances = T.nnet.softmax(T.tanh(x @ w1 + b1) @ w2 + b2)
loss = T.nnet.categorical_crossentropy(chances, y).mean()
updates = graphc.optimizers.sgd(parameters, graphc.grad(loss, parameters), 0.3)
train = graphc.function([x, y], loss, updates=updates)
for _ in range(40):
    for batch in rng.permutation(1400).reshape(-1, 50):
        train(images[batch], labels[batch])
accuracy = (chances.argmax(axis=1) == y).mean().eval({x: images[1400:], y: labels[1400:]})
print(f"\nAccuracy on {len(images) - 1400} held-out digits: {accuracy:.1%}")
assert accuracy >= 0.95
