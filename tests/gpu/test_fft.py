import numpy as np
import pytest

from graphc import fft


@pytest.mark.parametrize("shape", [(2, 30), (17, 4)])
def test_transforms(run, shape):
    a = np.random.default_rng(0).normal(size=shape).astype("float32")

    def formula(module, x):
        spectrum = module.rfft2(x * x) * np.complex64(1 + 2j)
        return [spectrum, module.irfft2(spectrum, shape), module.ifft(spectrum, axis=0)]

    for got, expected in zip(run(lambda x: formula(fft, x), a), formula(np.fft, a)):
        np.testing.assert_allclose(got, expected, atol=1e-6 * abs(expected).max())
