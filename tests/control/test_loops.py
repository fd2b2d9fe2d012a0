"""What holds outside a loop, an ``OpFromGraph`` or a branch holds inside it."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.opt import rule, unregister
from graphc.opt.rule import STAGES
from graphc.testing import verify_grad

MODES = pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "OPENCL", "DebugMode"])


def mapped(step, x):
    return graphc.map(step, x)[0]


def nested(step, x):
    return mapped(lambda row: mapped(step, row), x[None])[0]


def packed(step, x):
    inner = x.clone()
    return graphc.OpFromGraph([inner], [step(inner)])(x)


def branched(step, x):
    return ifelse(x.size > 0, step(x), x)


def branched_in_a_loop(step, x):
    return mapped(lambda e: branched(step, e), x)


PLACES = pytest.mark.parametrize("inside", [mapped, nested, packed, branched, branched_in_a_loop])


@PLACES
def test_stable_forms(inside):
    x = T.dvector()
    for step, values, slopes in [
        (lambda e: T.log(1 + T.exp(e)), [800, 0], [1, 0]),
        (lambda e: T.log(T.nnet.sigmoid(e)), [0, -800], [0, 1]),
    ]:
        y = inside(step, x)
        results = graphc.function([x], [y, graphc.grad(y.sum(), x)])([800.0, -800.0])
        assert [r.tolist() for r in results] == [values, slopes]


def test_the_logarithm_of_a_picked_chance_is_stable():
    scores, labels = T.dmatrix(), T.lvector()
    losses = graphc.map(lambda row, k: -T.log(T.nnet.softmax(row)[0][k]), [scores, labels])[0]
    f = graphc.function([scores, labels], [losses, graphc.grad(losses.sum(), scores)])
    assert [r.tolist() for r in f([[800, 0]], [1])] == [[800], [[1, -1]]]


@PLACES
@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "loops"])
def test_the_users_rules_apply(inside, stage):
    @rule(T.sin, stage=stage, tags="planted")
    def sine_as_cosine(node):
        return T.cos(*node.inputs)

    try:
        x, mode = T.dvector(), graphc.compile.get_default_mode().including("planted")
        assert graphc.function([x], inside(T.sin, x), mode=mode)([0.0]).tolist() == [1]
    finally:
        unregister("sine_as_cosine")


@PLACES
def test_a_switch_masks_work_that_is_the_same_at_each_step(inside):
    x, scale = T.dvector(), graphc.shared(0.0)
    y = inside(lambda e: T.switch(scale > 0, e * T.log(scale), e), x)
    slopes = graphc.function([x], graphc.grad(y.sum(), [x, scale]))([1.0, 2.0])
    assert [r.tolist() for r in slopes] == [[1, 1], 0]


@PLACES
def test_gradients_have_test_values(inside):
    with graphc.change_flags(compute_test_value="raise"):
        x, w = T.dvector(), graphc.shared(3.0)
        x.tag.test_value = np.array([1.0, 2.0])
        for_x, for_w = graphc.grad(inside(lambda e: w * e**2, x).sum(), [x, w])
        second = graphc.grad(for_x.sum(), x)
    assert [y.tag.test_value.tolist() for y in (for_x, for_w, second)] == [[6, 12], 5, [6, 6]]


def test_jacobians_and_empty_loops_have_test_values():
    with graphc.change_flags(compute_test_value="raise"):
        x, rows = T.dvector(), T.dmatrix()
        x.tag.test_value, rows.tag.test_value = np.array([1.0, 2.0]), np.zeros((0, 2))
        jacobian = graphc.gradient.jacobian(x**2, x)
        hessian = graphc.gradient.hessian((x**3).sum(), x)
        nothing = mapped(lambda row: row * x, rows)
        slope = graphc.grad(nothing.sum(), x)
    assert jacobian.tag.test_value.tolist() == [[2, 0], [0, 4]]
    assert hessian.tag.test_value.tolist() == [[6, 0], [0, 12]]
    assert (nothing.tag.test_value.shape, slope.tag.test_value.tolist()) == ((0, 2), [0, 0])


def test_a_stabilized_elementwise_body_is_still_one_kernel():
    x = T.dvector()
    f = graphc.function([x], graphc.scan(lambda s: T.log(1 + T.exp(s)), None, x, n_steps=2)[0])
    assert f([800.0]).tolist() == [[800], [800]]
    assert len(f.launches()) == 1


@MODES
def test_guarded_work_stays_in_its_branch(mode):
    """Each would otherwise be done before the loop, once or for all steps together."""
    xs, w, spare = T.dmatrix(), T.dmatrix(), T.dvector()
    for risky in (
        lambda row: row * spare[0],
        lambda row: row * T.assert_op(spare.sum(), spare.size > 0),
        lambda row: row.dot(w),
        lambda row: row + w.dot(spare),
    ):
        y = mapped(lambda row, risky=risky: ifelse(row[0] > 0, row, risky(row)), xs)
        slopes = graphc.grad(y.sum(), [xs, w, spare], disconnected_inputs="ignore")
        f = graphc.function([xs, w, spare], [y, *slopes], mode=mode)
        results = f([[1.0, 2.0]], np.ones((3, 3)), [])
        assert [r.tolist() for r in results] == [[[1, 2]], [[1, 1]], [[0] * 3] * 3, []]
        with pytest.raises((IndexError, AssertionError, ValueError)):
            f([[-1.0, 2.0]], np.ones((3, 3)), [])


@MODES
def test_a_loop_of_no_steps_keeps_its_sizes_and_runs_nothing(mode):
    xs, w = T.dtensor3(), T.dmatrix()

    def step(x, h):
        return T.tanh(h + x.dot(w)), T.concatenate([h.T, x.T]) * xs.max(), T.outer(x[0], h[0])

    stacks = graphc.scan(step, xs, [T.zeros((xs.shape[1], w.shape[1])), None, None])[0]
    slopes = graphc.grad(sum(stack.sum() for stack in stacks), [xs, w])
    f = graphc.function([xs, w], [*stacks, *slopes], mode=mode)
    results = f(np.ones((0, 2, 3)), np.ones((3, 5)))
    assert [r.shape for r in results] == [(0, 2, 5), (0, 8, 2), (0, 3, 5), (0, 2, 3), (3, 5)]
    assert not results[-1].any()


@MODES
def test_a_broadcastable_axis_can_be_scanned(mode):
    x, w = T.drow(), T.dscalar()
    trace = graphc.scan(lambda row, h: h * w + row, x, T.ones_like(x[0]))[0]
    f = graphc.function([x, w], [trace, *graphc.grad(trace.sum(), [x, w])], mode=mode)
    assert [r.tolist() for r in f([[1.0, 2.0]], 3)] == [[[4, 5]], [[1, 1]], 2]


@MODES
def test_a_shared_state_may_grow(mode):
    x, seen = T.dvector(), graphc.shared(np.zeros(0))
    sums, updates = graphc.scan(lambda e: (seen.sum(), {seen: T.concatenate([seen, [e]])}), x)
    f = graphc.function([x], sums, updates=updates, mode=mode)
    assert [f([1.0, 2.0, 3.0]).tolist() for _ in range(2)] == [[0, 1, 3], [6, 7, 9]]


def test_the_gradient_of_a_state_that_grows_is_refused():
    x, seen = T.dvector(), graphc.shared(np.ones(1))
    sums, _ = graphc.scan(lambda e: ((seen**2).sum(), {seen: T.concatenate([seen, [e]])}), x)
    with pytest.raises(ValueError, match="changed its shape"):
        graphc.function([x], graphc.grad(sums.sum(), x))([1.0, 2.0, 3.0])


def until_large(x, w):
    def step(e, h):
        return (following := h * w.sum() + T.exp(e)), graphc.until(following > 3)

    return graphc.scan(step, x, x[0])[0]


def with_taps(x, w):
    def step(before, now, older, old):
        return ifelse(now > before, T.tanh(older * T.exp(w).sum()), old * w[0]) + now

    return graphc.scan(step, {"input": x, "taps": [-1, 0]}, {"initial": w, "taps": [-2, -1]})[0]


def with_a_listed_expression(x, w):
    square = w**2
    return graphc.scan(lambda e, listed, _: e * listed + square + w, x, None, [square, w])[0]


def of_a_gradient(x, w):
    return graphc.grad((with_taps(x, w) ** 2).sum(), w)


@pytest.mark.parametrize("loop", [until_large, with_taps, with_a_listed_expression, of_a_gradient])
def test_gradient(loop, rng):
    verify_grad(loop, [np.array([0.1, 0.7, 0.3, 0.9, 0.5, 1.1]), np.array([0.4, 0.2])], rng=rng)


def test_strict_takes_what_is_listed_and_nothing_else():
    x, w, other = T.dvector(), graphc.shared(1.0), graphc.shared(5.0)
    doubled = 2 * w
    y = graphc.scan(lambda e, _: e * doubled, x, None, [doubled], strict=True)[0]
    assert graphc.function([x], graphc.grad(y.sum(), w))([1.0, 2.0]) == 6
    with pytest.raises(graphc.errors.MissingInputError):
        graphc.scan(lambda e, _: e * doubled * other, x, None, [doubled], strict=True)
