"""Random draws have the stated distribution and shape."""

import numpy as np

from graphc.tensor.random import RandomStreams


def test_rare_events_in_single_precision(G, T):
    """A float32 chance below the spacing of the uniform draws had the wrong frequency.

    https://github.com/jax-ml/jax/issues/28017
    """
    p = T.fscalar()
    f = G.function([p], RandomStreams(1).binomial((10**7,), p=p, dtype="int8").sum())
    hits = sum(int(f(np.float32(5e-8))) for _ in range(40))
    assert 4 <= hits <= 45  # 20 are expected; chance alone fails 4 times in a million


def test_size_that_contradicts_the_parameters(G, T):
    """A size smaller than the parameters' shape repeated one draw.

    https://github.com/aesara-devs/aesara/issues/590
    """
    centres = T.dvector()
    drawn = G.function([centres], RandomStreams(3).normal((1,), avg=centres))(np.zeros(5))
    assert len(set(drawn)) == 5


def test_random_integers_over_wide_ranges(G, T):
    """Taking 64 bits modulo the span favours low numbers, and the full span is a modulus of 0."""
    source = RandomStreams(8)
    wide = source.random_integers((200000,), 0, 3 * 2**61 - 1)
    full = source.random_integers((9,), -(2**63), 2**63 - 1)
    wide, full = G.function([], [wide, full])()
    assert abs((wide < 2**62).mean() - 2 / 3) < 0.01
    assert len(set(full)) == 9
