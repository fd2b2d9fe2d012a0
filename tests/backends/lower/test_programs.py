"""Programs that serve a class of shapes, and the loops and choices that become their steps."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.steps import Branch, HostCall, Launch, Repeat, Step, all_steps
from graphc.backends.ir.program.storage import motion
from graphc.ifelse import ifelse


def steps_of(f, kind):
    return [step for p in f.programs() for step in all_steps(p.steps) if isinstance(step, kind)]


def attention(x, w):
    scores = T.nnet.softmax((x @ w) @ x.T / T.sqrt(x.shape[1]))
    joined = T.concatenate([scores @ x, x[::-1][1:]]).reshape((-1,))
    return [joined[2:-3:2], T.zeros((x.shape[0] * 2, 3)) + T.arange(3), x.argmax(0)]


def test_one_program_serves_many_shapes(backend_mode, rng):
    x, w = T.dmatrices(2)
    f, plain = (graphc.function([x, w], attention(x, w), m) for m in (None, "FAST_COMPILE"))
    for length in [*range(70, 100), 1, 2, 3, 40, 0]:
        values = rng.normal(size=(length, 9)), rng.normal(size=(9, 9))
        if not length:
            with pytest.raises(ValueError, match="empty"):
                f(*values)
            continue
        for got, expected in zip(f(*values), plain(*values)):
            np.testing.assert_allclose(got, expected, 1e-9, 1e-12, strict=True)
        if length == 99:
            assert all(len(programs.classes) <= 3 for programs in f.linked.programs)


def test_a_known_class_still_reports_shapes_that_do_not_fit():
    a, b = T.dvectors(2)
    f = graphc.function([a, b], T.Assert()(a + b, a.shape[0] < 9))
    assert f(np.ones(4), np.ones(4)).tolist() == [2] * 4
    with pytest.raises(ValueError, match="differ"):
        f(np.ones(4), np.ones(5))
    with pytest.raises(AssertionError):
        f(np.ones(9), np.ones(9))


def test_only_an_op_with_no_kernel_needs_python():
    z = T.zmatrix()
    f = graphc.function([z], -(z @ z))
    assert f([[1j]]) == 1
    assert [type(step) for step in steps_of(f, Step)] == [HostCall, Launch]


def recurrent(xs, w, start, kept):
    def step(x, a, b):
        return T.tanh(x + b @ w), a[::-1], (a * b).sum()

    stacks, _ = graphc.scan(step, xs, [start, start * 2, None])
    return [stack[kept] for stack in stacks]


@pytest.mark.parametrize("kept", [slice(None), slice(-3, None)], ids=["all", "last three"])
@pytest.mark.parametrize("width", [5, 300])
def test_a_loop_is_one_step_at_any_length(kept, width, backend_mode, rng):
    xs, w, start = T.dmatrix(), T.dmatrix(), T.dvector()
    outputs = recurrent(xs, w, start, kept)
    f, plain = (graphc.function([xs, w, start], outputs, m) for m in (None, "FAST_COMPILE"))
    for length in (0, 1, 2, 7, 8):
        values = (
            rng.random((length, width)),
            rng.normal(size=(width,) * 2) / width,
            rng.random(width),
        )
        for got, expected in zip(f(*values), plain(*values)):
            np.testing.assert_allclose(got, expected, 1e-10, strict=True)
        assert len(steps_of(f, Repeat)) == (length > 0 and backend_mode.uses_kernels)


def test_a_step_computes_straight_into_its_state(rng):
    xs, w = T.dmatrices(2)
    f = graphc.function([xs, w], graphc.scan(lambda x, h: (x * h) @ w, xs, xs[0])[0][-1])
    f(rng.random((6, 100)), rng.random((100, 100)))
    (loop,) = steps_of(f, Repeat)
    _, product = loop.body
    assert all(motion(x).phases for x in product.writes)


def test_a_state_that_changes_its_shape_is_left_to_python():
    grown, n = graphc.shared(np.ones(1)), T.lscalar()
    _, updates = graphc.scan(lambda: {grown: T.concatenate([grown, grown * 2])}, n_steps=n)
    f = graphc.function([n], updates=updates)
    f(2), f(1)
    assert grown.get_value().tolist() == [1, 2, 2, 4, 2, 4, 4, 8] and not steps_of(f, Repeat)


def test_a_choice_is_a_step_unless_an_arm_does_not_fit(backend_mode):
    c, a, b = T.bscalar(), T.dvector(), T.dvector()
    f = graphc.function([c, a, b], ifelse(c, T.exp(a) + b, a[::-1] * 2) - 1)
    assert f(1, [0, 0], [1, 2]).tolist() == [1, 2] and f(0, [3, 4], [1, 2]).tolist() == [7, 5]
    assert len(steps_of(f, Branch)) == backend_mode.uses_kernels
    assert f(0, [3, 4], [1, 2, 3]).tolist() == [7, 5] and not steps_of(f, Branch)
    with pytest.raises(ValueError, match="differ"):
        f(1, [3, 4], [1, 2, 3])
