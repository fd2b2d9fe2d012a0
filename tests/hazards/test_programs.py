"""Ordinary programs in Theano's idiom."""

import numpy as np


def test_stable_forms_inside_a_loop(G, T, same):
    """A loop of elementwise ops was made a kernel before any rule had seen its body."""
    x = T.dvector()
    last = G.scan(lambda s: T.log(1 + T.exp(s)), outputs_info=x, n_steps=2)[0][-1]
    same(G.function([x], last)([800.0]), np.array([800.0]))


def test_jacobian_by_rows(G, T, same):
    """Passing an expression as a non-sequence cut it off from what it was computed from."""
    x = T.dvector()
    cube = x**3
    rows = G.scan(lambda k, y, at: G.grad(y[k], at), T.arange(x.shape[0]), non_sequences=[cube, x])[
        0
    ]
    same(G.function([x], rows)([1.0, 2.0]), np.diag([3.0, 12.0]))


def test_strict_loop_closes_over_a_listed_expression(G, T, same):
    """Recurrent layers list an expression among the non-sequences, and then use it by closure."""
    x, doubled = T.dmatrix(), 2 * G.shared(np.ones(2))
    y = G.scan(lambda row, *_: T.dot(row, doubled), x, non_sequences=[doubled], strict=True)[0]
    same(G.function([x], y)(np.eye(2)), np.array([2.0, 2.0]))


def test_loop_gradient_with_test_values(G, T, same):
    """PyMC3 builds every model with test values on."""
    with G.change_flags(compute_test_value="raise"):
        x, k = T.dvector(), T.dscalar()
        x.tag.test_value, k.tag.test_value = np.array([1.0, 2.0]), 3.0
        trace = G.scan(lambda e, s, k: s * k + e, x, T.zeros((), "float64"), k)[0]
        slope = G.grad(trace.sum(), k)
    same(G.function([x, k], slope)([1.0, 2.0], 3.0), np.float64(1))


def test_list_of_slices(G, T, same):
    """Libraries that crop or reverse along a chosen axis build their index as a list."""
    m, v = T.dmatrix(), np.arange(6.0).reshape(2, 3)
    same(G.function([m], m[[slice(0, 1), slice(1, 3)]])(v), v[0:1, 1:3])


def test_sizes_as_separate_arguments(G, T, same):
    """In reshape(-1, 1) the 1 was silently read as the rank."""
    x, n, v = T.dvector(), T.lscalar(), np.arange(6.0)
    shape = T.lvector()
    same(x.reshape(shape, 2).eval({x: v, shape: [3, 2]}), v.reshape(3, 2))
    same(x.reshape(shape, 1).eval({x: v, shape: [6]}), v)
    same(x.reshape(-1, ndim=1).eval({x: v}), v)
    same(x.reshape(n, 1).eval({x: v, n: 6}), v[:, None])
    same(x.reshape((3, 2), 2).eval({x: v}), v.reshape(3, 2))
    for sizes in [(3, 2), (-1, 1), (6, 1), (1, -1), (2, 3, 1), (np.int64(2), -1)]:
        same(x.reshape(*sizes).eval({x: v}), v.reshape(*sizes))
    same(x.reshape(n, 2).eval({x: v, n: 3}), v.reshape(3, 2))
