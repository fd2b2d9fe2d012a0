"""A convolutional network with dropout, on scikit-learn's digits."""

import numpy as np
from sklearn.datasets import load_digits

import graphc
import graphc.tensor as T
from graphc.tensor.random import RandomStreams
from graphc.tensor.signal.pool import pool_2d

graphc.config.floatX = "float32"
rng, digits = np.random.default_rng(0), load_digits()
order = rng.permutation(len(digits.images))
images, labels = (digits.images[order, None] / 16).astype("float32"), digits.target[order]

shapes = [(16, 1, 3, 3), (16,), (256, 10), (10,)]
filters, shifts, w, b = parameters = [
    graphc.shared(0.1 * rng.standard_normal(s, "float32")) for s in shapes
]
x, y = T.tensor4("x"), T.lvector("y")
maps = T.nnet.relu(T.nnet.conv2d(x, filters, border_mode="half") + shifts[:, None, None])
features = pool_2d(maps, (2, 2), ignore_border=True).flatten(2)
kept = RandomStreams(0).binomial(features.shape, p=0.8, dtype="float32")
loss = T.nnet.categorical_crossentropy(T.nnet.softmax(features * kept / 0.8 @ w + b), y).mean()
updates = graphc.optimizers.sgd(parameters, graphc.grad(loss, parameters), 0.3)
train = graphc.function([x, y], loss, updates=updates)

for _ in range(20):
    for batch in rng.permutation(1400).reshape(-1, 50):
        train(images[batch], labels[batch])
accuracy = np.mean((features @ w + b).argmax(1).eval({x: images[1400:]}) == labels[1400:])
print(f"held-out accuracy: {accuracy:.1%}")
assert accuracy > 0.94
