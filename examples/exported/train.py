"""Train a network on scikit-learn's digits, and export it for classify.c.

python examples/exported/train.py build
cc examples/exported/classify.c -Ibuild build/digits.o -o build/classify
build/classify build/digits.state < build/images.txt
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import graphc
import graphc.tensor as T

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
rng, digits = np.random.default_rng(0), load_digits()
order = rng.permutation(len(digits.data))
images, labels = (digits.data[order] / 16).astype("float32"), digits.target[order]

shapes = {"w1": (64, 48), "b1": (48,), "w2": (48, 10), "b2": (10,)}
w1, b1, w2, b2 = parameters = [
    graphc.shared(0.1 * rng.standard_normal(shape, "float32"), name)
    for name, shape in shapes.items()
]
x, y = T.fmatrix("images"), T.lvector("labels")
probabilities = T.nnet.softmax(T.tanh(x @ w1 + b1) @ w2 + b2)
probabilities.name = "probabilities"
loss = T.nnet.categorical_crossentropy(probabilities, y).mean()
updates = [(p, p - 0.5 * g) for p, g in zip(parameters, graphc.grad(loss, parameters))]
train = graphc.function([x, y], loss, updates=updates)
for _ in range(30):
    for batch in rng.permutation(1400).reshape(-1, 50):
        train(images[batch], labels[batch])

predict, held_out = graphc.function([x], probabilities), images[1400:]
free = {"free_axes": {"images": {0: "batch"}}, "sizes": {"batch": range(1, 65)}}
print(graphc.export(predict, folder / "digits", [held_out[:64]], **free))
np.savetxt(folder / "images.txt", held_out, "%g")
np.savetxt(folder / "probabilities.txt", predict(held_out))
print(f"held-out accuracy: {np.mean(predict(held_out).argmax(1) == labels[1400:]):.1%}")
