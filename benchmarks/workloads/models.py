"""A training step of each of three small networks."""

from benchmarks.workloads.registry import normal, workload

PYTENSOR = "pytensor-numba", "pytensor-c"
"""It has no convolution layer or pooling."""


def descend(ns, loss, parameters):
    value, *gradients = ns.value_and_grad(loss, *parameters)
    return [value, *[p - 0.01 * g for p, g in zip(parameters, gradients)]]


def model(*shapes, batch):
    def data(rng, scale):
        weights = [normal(rng, *shape, scale=0.05) for shape in shapes]
        return [
            *weights,
            normal(rng, *batch),
            rng.integers(0, 10, batch[1] if len(batch) == 3 else batch[0]),
        ]

    return data


@workload("model", model((784, 500), (500,), (500, 10), (10,), batch=(60, 784)), 4, True)
def mlp(ns, *arguments):
    *parameters, x, labels = arguments
    return descend(
        ns, lambda w, b, v, c: ns.cross_entropy(ns.tanh(x @ w + b) @ v + c, labels), parameters
    )


@workload("model", model((128, 512), (128, 512), (512,), (128, 10), batch=(50, 32, 128)), 4, True)
def lstm(ns, *arguments):
    *parameters, xs, labels = arguments

    def loss(w, u, b, v):
        def step(x, h, c):
            gates = x @ w + h @ u + b
            enter, keep, show = (ns.sigmoid(gates[:, k * 128 : (k + 1) * 128]) for k in range(3))
            c = keep * c + enter * ns.tanh(gates[:, 384:])
            return [show * ns.tanh(c), c]

        return ns.cross_entropy(ns.fold(step, xs, [ns.zeros_like(xs[0])] * 2)[0] @ v, labels)

    return descend(ns, loss, parameters)


@workload(
    "model",
    model((20, 1, 5, 5), (20,), (50, 20, 5, 5), (50,), (800, 10), (10,), batch=(60, 1, 28, 28)),
    6,
    True,
    lacking=PYTENSOR,
)
def lenet(ns, *arguments):
    *parameters, x, labels = arguments

    def loss(k1, b1, k2, b2, w, b):
        maps = x
        for filters, bias in ((k1, b1), (k2, b2)):
            maps = ns.tanh(ns.max_pool(ns.correlate(maps, filters)) + bias[None, :, None, None])
        return ns.cross_entropy(maps.reshape((-1, 800)) @ w + b, labels)

    return descend(ns, loss, parameters)
