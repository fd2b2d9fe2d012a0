"""An LSTM that learns a sentence by heart, a character at a time."""

import numpy as np

import graphc
import graphc.tensor as T

TEXT, UNITS = "a graph is built once, and then it runs as often as you like.", 24
alphabet, codes = np.unique(list(TEXT), return_inverse=True)
rng = np.random.default_rng(0)
shapes = [(len(alphabet), 4 * UNITS), (UNITS, 4 * UNITS), (UNITS, len(alphabet))]
embedding, recurrent, readout = parameters = [graphc.shared(rng.normal(0, 0.3, s)) for s in shapes]


def cell(embedded, hidden, memory):
    enter, keep, show, news = T.split(embedded + hidden @ recurrent, [UNITS] * 4, 4)
    memory = T.nnet.sigmoid(keep) * memory + T.nnet.sigmoid(enter) * T.tanh(news)
    return T.nnet.sigmoid(show) * T.tanh(memory), memory


def write_one(code, hidden, memory):
    hidden, memory = cell(embedding[code], hidden, memory)
    return (hidden @ readout).argmax(), hidden, memory


text, blank = T.lvector("text"), [T.zeros(UNITS)] * 2
(hidden, _), _ = graphc.scan(cell, embedding[text[:-1]], blank)
loss = T.nnet.categorical_crossentropy(T.nnet.softmax(hidden @ readout), text[1:]).mean()
updates = graphc.optimizers.sgd(parameters, graphc.grad(loss, parameters), 2)
train = graphc.function([text], loss, updates=updates)
for _ in range(400):
    train(codes)

(written, _, _), _ = graphc.scan(write_one, None, [codes[0], *blank], n_steps=len(TEXT) - 1)
print(recited := TEXT[0] + "".join(alphabet[written.eval()]))
assert recited == TEXT
