import numpy as np

import graphc.tensor as T


def test_an_einsum_and_a_chain(run):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype("float32") for shape in [(33, 4, 20), (33, 33)])

    def formula(module, a, b):
        return [module.einsum("asb,ctd,ac,st->bd", a, a, b, b[:4, :4]), b @ b @ b[0]]

    for got, expected in zip(run(lambda a, b: formula(T, a, b), a, b), formula(np, a, b)):
        np.testing.assert_allclose(got, expected, atol=1e-5 * abs(expected).max())
