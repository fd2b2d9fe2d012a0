"""What a function in the mode GRAPHC promises, whatever its ops."""

import pickle

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
import scipy.special
from pytensor.compile.mode import Mode
from pytensor.raise_op import CheckAndRaise

from graphc.pytensor import UntranslatedOpWarning, compiled
from graphc.pytensor.translation import _entry_of

x, a = pt.dvector("x"), pt.dmatrix("a")


def function(inputs, outputs, **options):
    return pytensor.function(inputs, outputs, "GRAPHC", **options)


class Twice(pytensor.graph.Op):
    __props__, itypes, otypes, gufunc_signature = (), [pt.dvector], [pt.dvector], "(n)->(n)"

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * 2


class TwiceByThunk(Twice):
    def perform(self, node, inputs, outputs):
        raise NotImplementedError

    def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
        source, target = storage_map[node.inputs[0]], storage_map[node.outputs[0]]

        def thunk():
            target[0] = np.multiply(source[0], 2, out=target[0])
            compute_map[node.outputs[0]][0] = True

        return thunk


class InMemoryOrder(pytensor.graph.Op):
    __props__, itypes, otypes = (), [pt.dmatrix], [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].flatten("K")


class Hypot(pytensor.scalar.BinaryScalarOp):
    def output_types(self, types):
        return [pytensor.scalar.float64]

    def impl(self, x, y):
        return np.hypot(x, y)


class Dot(pt.math.Dot):
    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] @ inputs[1] + 1


def test_elementwise_work_and_its_sum_are_fused():
    f = function([x], (pt.exp(x) * x + 1).sum())
    assert f(np.zeros(3)) == 3
    assert len(compiled(f).maker.fgraph.toposort()) == 1


def test_only_a_function_in_this_mode_has_one_of_graphcs_behind_it():
    with pytest.raises(TypeError, match="GRAPHC"):
        compiled(pytensor.function([x], x + 1, "FAST_COMPILE"))


def test_untranslated_ops_run_in_python_with_one_warning():
    batched = pt.vectorize(Twice(), "(n)->(n)")(a)
    with pytest.warns(UntranslatedOpWarning, match="Hypot.*Twice") as caught:
        f = function(
            [x, a], [Twice()(Twice()(x) + 1), batched, pt.elemwise.Elemwise(Hypot())(a, x)]
        )
    assert len([w for w in caught if w.category is UntranslatedOpWarning]) == 1
    results = f([1, 2], np.eye(2))
    expected = [6, 10], 2 * np.eye(2), np.hypot(np.eye(2), [1, 2])
    for ours, theirs in zip(results, expected):
        np.testing.assert_allclose(ours, theirs)


def test_a_subclass_that_computes_otherwise_is_not_taken_for_its_base():
    with pytest.warns(UntranslatedOpWarning, match="Dot"):
        f = function([a], Dot()(a, a))
    np.testing.assert_array_equal(f(np.eye(2)), np.eye(2) + 1)


def test_an_op_with_a_property_that_its_translator_does_not_know_runs_itself(monkeypatch):
    kind = pt.extra_ops.CumOp
    monkeypatch.setattr(kind, "__props__", (*kind.__props__, "factor"))
    monkeypatch.setattr(kind, "factor", 3, raising=False)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].cumsum() * self.factor

    plain = x.cumsum()
    with pytest.warns(UntranslatedOpWarning, match="Cumsum"):
        f = function([x], plain)
    monkeypatch.setattr(kind, "perform", perform)
    assert f([1, 2]).tolist() == [3, 9]


def test_the_translators_know_every_property_of_this_release():
    kinds = [pytensor.graph.Op]
    for kind in kinds:
        kinds += kind.__subclasses__()
        entry = _entry_of(kind)
        # Named axes are lowered to plain ones before a graph is translated.
        if entry and entry.props is not None and "xtensor" not in kind.__module__:
            assert set(getattr(kind, "__props__", ())) <= entry.props, kind


def test_an_op_that_has_only_a_thunk():
    with pytest.warns(UntranslatedOpWarning, match="TwiceByThunk"):
        f = function([x], TwiceByThunk()(TwiceByThunk()(x) + 1))
    results = [f([1, 2]), f([0, 1]), pickle.loads(pickle.dumps(f))([1, 1])]
    assert [y.tolist() for y in results] == [[6, 10], [2, 6], [6, 6]]


def test_an_op_behind_cpu_contiguous_reads_memory_in_order():
    with pytest.warns(UntranslatedOpWarning, match="InMemoryOrder"):
        f = function([a], InMemoryOrder()(pt.extra_ops.cpu_contiguous(a.T)))
    assert f([[1, 2], [3, 4]]).tolist() == [1, 3, 2, 4]


def test_what_graphc_does_not_do_with_complex_numbers_is_left_to_pytensor():
    z, values = pt.zvector(), np.array([1 + 2j, 1 + 3j])
    with pytest.warns(UntranslatedOpWarning):
        errors, place = function([z], [pt.erf(z), z.argmax()])(values)
    np.testing.assert_allclose(errors, scipy.special.erf(values))
    assert place == 1


def test_fractions_that_are_declared_as_integers_are_not_cut():
    k = pt.lmatrix()
    with pytest.warns(UntranslatedOpWarning):
        f = function([k], pt.linalg.tensorinv(k, 1))
    assert f([[1, 1], [0, 1]]).tolist() == [[1, -1], [0, 1]]
    with pytest.raises(TypeError, match="do not fit in the int64"):
        f([[2, 0], [0, 2]])


def test_integers_are_rounded_where_numpy_rounds_them():
    k = pt.lvector()
    with pytest.warns(UntranslatedOpWarning):
        f = function([k, x], [k[[0, 1]].inc(x), pt.arange(0, 5, x[1], dtype="int64")])
    assert [y.tolist() for y in f([2, 2], [-0.5, 1.5])] == [[1, 3], [0, 1, 2, 3]]


def test_sparse_matrices_pass_through():
    matrix = pytensor.sparse.csr_matrix(dtype="float64")
    with pytest.warns(UntranslatedOpWarning):
        f = function([matrix, a], pytensor.sparse.dense_from_sparse(matrix) @ a + 1)
    np.testing.assert_array_equal(f(scipy.sparse.csr_matrix(np.eye(2)), np.eye(2)), np.eye(2) + 1)


def test_shared_values_are_read_at_each_call_and_updated():
    total = pytensor.shared(np.zeros(2))
    f = function([x], total, updates={total: total + x})
    first, second = f([1, 2]), f([1, 2])
    total.set_value(np.ones(3))
    assert [y.tolist() for y in (first, second, f([1, 2, 3]))] == [[0, 0], [1, 2], [1, 1, 1]]
    assert total.get_value().tolist() == [2, 3, 4]


def test_a_function_may_have_no_outputs():
    assert function([x], [], on_unused_input="ignore")([1]) == []


def test_a_running_count_of_bools_is_not_cut_to_its_declared_type():
    counts = (x > 0).cumsum()
    results = function([x], [counts, counts[-1] * 0.5])([1, -1, 1, 1])
    assert [y.tolist() for y in results] == [[1, 1, 2, 3], 1.5]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64", "float32"])
def test_running_totals_have_their_declared_dtype(dtype):
    terms = pt.vector(dtype=dtype)
    outputs = [terms.cumsum(), terms.cumprod(), terms.cumsum()[-1], terms.cumsum() * terms]
    results = function([terms], outputs)(np.array([0, 1], dtype))
    assert [y.dtype for y in results] == [y.dtype for y in outputs]
    assert [y.tolist() for y in results] == [[0, 1], [0, 0], 1, [0, 1]]


def test_results_belong_to_the_caller():
    f, given = function([x], [x, x[::-1], pt.constant([1.0, 2.0]), x + 1, x + 1]), np.zeros(2)
    for result in f(given):
        result += 5
    assert [y.tolist() for y in f(given)] == [[0, 0], [0, 0], [1, 2], [1, 1], [1, 1]]


def test_a_function_is_pickled_and_copied():
    f = function([x], pt.exp(x).sum())
    assert pickle.loads(pickle.dumps(f))(np.zeros(4)) == f.copy()(np.zeros(4)) == 4


def test_scalars_that_are_no_tensors_go_in_and_out():
    number = pytensor.scalar.float64()
    result = function([number], number * 2)(1.5)
    assert (type(result), result) == (np.float64, 3)


def test_a_check_raises_its_own_exception():
    f = function([x], CheckAndRaise(KeyError, "not positive")(x, (x > 0).all()) * 2)
    assert f([1]) == 2
    with pytest.raises(KeyError, match="not positive"):
        f([-1])


def test_a_branch_that_is_not_taken_does_not_run():
    f = function([x], pytensor.ifelse(x.size > 3, x[3], x.sum()))
    assert (f([1, 2]), f([1, 2, 3, 7])) == (3, 7)


def test_bad_indices_and_shapes_raise():
    i = pt.lvector()
    with pytest.raises(IndexError):
        function([x, i], x[i])([1, 2], [2])
    with pytest.raises(ValueError, match="shapes"):
        function([x, a], x + a)([1, 2], np.eye(3))


@pytest.mark.parametrize(
    "solve", [pt.linalg.solve, pt.linalg.solve_triangular, lambda a, _: pt.linalg.cholesky(a)]
)
def test_a_singular_matrix_gives_nan(solve):
    f = function([a, x], solve(a, x), on_unused_input="ignore")
    assert np.isnan(f(np.zeros((2, 2)), [1, 1])).all()
    assert np.isfinite(f(np.eye(2), [1, 1])).all()


def test_a_singular_matrix_in_a_loop_gives_nan_and_so_does_its_gradient():
    states = pytensor.scan(
        lambda h: pt.linalg.solve(a, h), None, x, n_steps=2, return_updates=False
    )
    f = function([a, x], [states, pytensor.grad(states.sum(), x)])
    assert all(np.isnan(y).all() for y in f(np.zeros((2, 2)), [1, 1]))
    assert [y.tolist() for y in f(np.eye(2) / 2, [1, 1])] == [[[2, 2], [4, 4]], [6, 6]]


def test_a_table_and_its_transpose_are_one_array_that_is_dense_along_the_observations():
    table = np.random.default_rng(0).normal(size=(300, 3))
    f = function([x], pytensor.grad(pt.sin(table @ x).sum(), x))
    np.testing.assert_allclose(f([1, 2, 3]), np.cos(table @ [1, 2, 3]) @ table)
    variables = compiled(f).maker.fgraph.variables
    first, second = (v.data for v in variables if np.size(getattr(v, "data", 0)) == 900)
    assert np.shares_memory(first, second)
    assert first.strides[first.shape.index(300)] == 8


def test_a_seed_gives_the_draws_of_the_python_mode():
    def draws(mode):
        generator = pytensor.shared(np.random.default_rng(1))

        def step(level, state):
            return pt.random.normal(level, 2, rng=state).owner.outputs[::-1]

        walk, last = pytensor.scan(step, None, [x, generator], n_steps=4, return_updates=False)
        after, counts = pt.random.poisson(pt.exp(x), size=(3, 2), rng=last).owner.outputs
        f = pytensor.function([x], [walk, counts], mode, updates={generator: after})
        return np.concatenate([*f([0, 1]), *f([0, 1])])

    np.testing.assert_allclose(draws("GRAPHC"), draws(Mode("py", None)))
