"""A small GPT that learns a text and samples from it: ``python gpt.py [FILE [STEPS]]``."""

import sys
from pathlib import Path

import numpy as np

import graphc
import graphc.tensor as T

SENTENCE = "a graph is built once, and then it runs as often as you like. "
TEXT = Path(sys.argv[1]).read_text("utf-8") if sys.argv[1:] else SENTENCE * 8
STEPS = int(sys.argv[2]) if sys.argv[2:] else 300
CONTEXT, WIDTH, HEADS, LAYERS, BATCH = (64, 128, 4, 3, 16) if sys.argv[1:] else (16, 32, 2, 1, 16)

alphabet, codes = np.unique(list(TEXT), return_inverse=True)
rng, weights = np.random.default_rng(0), []


def new_weights(*shape):
    weights.append(graphc.shared(rng.normal(0, 0.05, shape).astype("float32")))
    return weights[-1]


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / T.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5))


def attention(x):
    batch, length, places = x.shape[0], x.shape[1], T.arange(x.shape[1])
    mixed = (x @ new_weights(WIDTH, 3 * WIDTH)).reshape((batch, length, 3, HEADS, WIDTH // HEADS))
    queries, keys, values = (mixed[:, :, k].swapaxes(1, 2) for k in range(3))
    scores = queries @ keys.mT * np.float32((WIDTH // HEADS) ** -0.5)
    heads = T.special.softmax(T.switch(places[:, None] >= places, scores, -np.inf), -1) @ values
    return heads.swapaxes(1, 2).reshape((batch, length, WIDTH)) @ new_weights(WIDTH, WIDTH)


graphc.config.floatX = "float32"
tokens, targets = T.lmatrices("tokens", "targets")
x = new_weights(len(alphabet), WIDTH)[tokens] + new_weights(CONTEXT, WIDTH)[: tokens.shape[1]]
for _ in range(LAYERS):
    x += attention(normalised(x))
    x += T.gelu(normalised(x) @ new_weights(WIDTH, 4 * WIDTH)) @ new_weights(4 * WIDTH, WIDTH)
scores = normalised(x) @ new_weights(WIDTH, len(alphabet))

chances = T.nnet.softmax(scores.reshape((-1, len(alphabet))))
loss = T.nnet.categorical_crossentropy(chances, targets.flatten()).mean()
updates = graphc.optimizers.adam(weights, graphc.grad(loss, weights), 3e-3, beta2=0.99)
train = graphc.function([tokens, targets], loss, updates=updates)
predict = graphc.function([tokens], scores[0, -1])

for step in range(STEPS):
    rows = codes[rng.integers(len(codes) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)]
    last_loss = train(rows[:, :-1], rows[:, 1:])
    if step % 100 == 0:
        print(f"step {step}: loss {last_loss:.3f}")

written, temperature = list(codes[:8]), 0.5
while len(written) < 120:
    noise = rng.gumbel(size=len(alphabet))
    written.append(np.argmax(predict([written[-CONTEXT:]]) / temperature + noise))
print(sample := "".join(alphabet[written]))
assert sys.argv[1:] or SENTENCE in sample
