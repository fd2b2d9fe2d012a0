"""An MLP, a convnet and an LSTM in Keras 2.2.4. Prints figures as JSON; runs on Theano or on graphc."""

import json
import os
import tempfile

import numpy as np

os.environ["KERAS_BACKEND"] = "theano"
from keras import layers, models

rng = np.random.RandomState(0)
labels = np.eye(3)[np.arange(24) % 3]


def losses(shape, *hidden, is_random=False):
    """Return the loss before training and, unless dropout makes it random, after."""
    data = rng.randn(24, *shape).astype("float32")
    model = models.Sequential(
        [
            layers.Activation("linear", input_shape=shape),
            *hidden,
            layers.Dense(3, activation="softmax"),
        ]
    )
    for layer in model.layers:
        if not isinstance(layer, layers.BatchNormalization):
            layer.set_weights([0.3 * rng.randn(*w.shape) for w in layer.get_weights()])
    model.compile("adam", "categorical_crossentropy")
    before = model.evaluate(data, labels, verbose=0)
    model.fit(data, labels, batch_size=12, epochs=12, shuffle=False, verbose=0)
    after = model.evaluate(data, labels, verbose=0)
    assert after < before
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model.h5"))
        loaded = models.load_model(os.path.join(folder, "model.h5"))
    np.testing.assert_allclose(loaded.predict(data), model.predict(data), rtol=1e-5)
    return [float(before)] if is_random else [float(before), float(after)]


convolution = [
    layers.Conv2D(4, 3, padding="same"),
    layers.BatchNormalization(),
    layers.Activation("relu"),
]
head = [layers.MaxPooling2D(), layers.Dropout(0.2), layers.Flatten()]
figures = {
    "mlp": losses((5,), layers.Dense(8, activation="relu")),
    "convnet": losses((6, 6, 2), *convolution, *head, is_random=True),
    "lstm": losses((5, 3), layers.LSTM(6)),
}
print(json.dumps(figures))
