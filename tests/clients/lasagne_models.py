"""A convnet and an LSTM in Lasagne 0.1. Prints figures as JSON; runs on Theano or on graphc."""

import json

import lasagne
import lasagne.layers as L
import numpy as np
import theano
import theano.tensor as T


def losses(network, x, data, labels, steps=15):
    y = T.ivector()
    loss = lasagne.objectives.categorical_crossentropy(L.get_output(network), y).mean()
    updates = lasagne.updates.adam(loss, L.get_all_params(network, trainable=True), 0.02)
    train = theano.function([x, y], loss, updates=updates)
    history = [float(train(data, labels)) for _ in range(steps)]
    return [history[0], history[-1]]


np.random.seed(0)
labels = np.arange(12, dtype="int32") % 3
images, sequences = np.random.randn(12, 1, 8, 8), np.random.randn(12, 6, 4)
softmax = lasagne.nonlinearities.softmax

x = T.tensor4()
layer = L.MaxPool2DLayer(L.Conv2DLayer(L.InputLayer((None, 1, 8, 8), x), 4, (3, 3)), (2, 2))
figures = {"convnet": losses(L.DenseLayer(layer, 3, nonlinearity=softmax), x, images, labels)}

x = T.tensor3()
layer = L.SliceLayer(L.LSTMLayer(L.InputLayer((None, 6, 4), x), 5, grad_clipping=5), -1, 1)
figures["lstm"] = losses(L.DenseLayer(layer, 3, nonlinearity=softmax), x, sequences, labels)
print(json.dumps(figures))
