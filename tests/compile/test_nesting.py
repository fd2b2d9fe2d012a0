"""Dicts, tuples, named tuples and dataclasses, wherever a list is taken."""

import collections
import dataclasses
import doctest
import pickle
import re

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import tree_leaves, tree_map
from graphc.graph import stable

Pair = collections.namedtuple("Pair", "w b")


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    w: object
    b: object


@pytest.fixture(
    params=[dict, lambda w, b: (w, b), Pair, Layer], ids=["dict", "tuple", "pair", "layer"]
)
def nest(request):
    return lambda w, b: request.param(w=w, b=b)


W, B = np.array([1.0, 2.0]), np.array(0.5)


def function(*arguments, **options):
    return graphc.function(*arguments, mode="NUMPY", **options)


def assert_same(got, expected):
    assert repr(tree_map(lambda _: 0, got)) == repr(tree_map(lambda _: 0, expected))
    tree_map(np.testing.assert_allclose, got, expected)


def test_arguments_results_and_gradients(nest, tmp_path):
    w, b, x = T.dvector("w"), T.dscalar("b"), T.dvector("x")
    parameters = {"layers": [nest(w, b)]}
    cost = w @ x + b**2
    f = graphc.function([parameters, x], [cost, graphc.grad(cost, parameters)])
    graphc.save(tmp_path / "f", f)
    loaded = graphc.load(tmp_path / "f")
    for twin in f, pickle.loads(pickle.dumps(loaded)), loaded.copy():
        expected = [11.25, {"layers": [nest(np.array([3, 4]), 1)]}]
        assert_same(twin({"layers": [nest(W, B)]}, [3, 4]), expected)
    assert f({"layers": [nest(W, B)]}, x=[3, 4])[0] == 11.25


def test_pickle_keeps_the_class():
    x = T.dscalar()
    f = pickle.loads(pickle.dumps(function([x], Layer(x, Pair(-x, x)))))
    assert f(1) == Layer(1, Pair(-1, 1))


def test_keys_are_matched_by_name():
    a, b = T.dscalars("a", "b")
    assert function({"a": a, "b": b}, a - b)({"b": 1, "a": 5}) == 4
    assert function([Pair(a, b)], a - b)(collections.namedtuple("Other", "b w")(1, 5)) == 4
    chosen = graphc.ifelse(a > b, {"p": a, "q": b}, {"q": a, "p": b})
    assert function([a, b], chosen)(1, 2) == {"p": 2, "q": 1}
    swapped, _ = graphc.reduce(
        lambda _, s: {"q": s["p"], "p": s["q"]}, T.arange(3), {"p": a, "q": b}
    )
    assert function([a, b], swapped)(1, 2) == {"p": 2, "q": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"w": W}], "bad argument 0: expected a dict with the keys ['w', 'rest'], got a dict"),
        ([{"w": W, "rest": W}], "argument 0['rest']: expected a tuple of 1 items, got a single"),
        ([{"w": W, "rest": (W,)}], "bad argument 0['rest'][0], for 'b'"),
        ([], "argument 0['w'] is missing"),
        ([W, B], "got 2 arguments, but the function takes 1"),
    ],
)
def test_an_error_says_where_in_the_argument(arguments, message):
    w, b = T.dvector("w"), T.dscalar("b")
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        function([{"w": w, "rest": (b,)}], w + b)(*arguments)


def test_updates_and_givens(nest):
    state, given = tree_map(graphc.shared, nest(W, B)), nest(T.dvector(), T.dscalar())
    doubled = tree_map(T.add, state, given)
    function([], updates=[(state, doubled)], givens=[(given, state)])()
    _, updates = graphc.scan(lambda: [(state, tree_map(T.add, state, state))], n_steps=2)
    function([], updates=updates)()
    assert_same(tree_map(lambda x: x.get_value(), state), nest(8 * W, 8 * B))


@pytest.mark.parametrize("loop", [graphc.scan, graphc.scan_checkpoints])
def test_a_loop(nest, loop):
    def step(element, state, fixed):
        w, b = tree_leaves(tree_map(lambda e, s, f: e + s * f, element, state, fixed))
        return nest(w, b), {"total": w.sum(), "b": b}

    first, rows = nest(T.constant(W), T.constant(B)), nest(np.ones((2, 2)), np.ones(2))
    (states, extra), _ = loop(step, [rows], [first, None], [first])
    got = function([], tree_map(lambda x: x[-1], [states, extra]))()
    assert_same(got, [nest(np.array([3, 11]), 1.625), {"total": 14, "b": 1.625}])


def test_taps_of_a_nested_state():
    first = {"initial": Pair(np.array([0.0, 1]), np.array([2.0, 1])), "taps": [-2, -1]}
    numbers, _ = graphc.scan(lambda a, b: tree_map(T.add, a, b), None, first, n_steps=3)
    assert_same(function([], numbers)(), Pair(np.array([1, 2, 3]), np.array([3, 4, 7])))


def test_a_list_of_numbers_or_scalars_is_still_an_array():
    a = T.dscalar()
    sums, _ = graphc.scan(lambda x, s, k: s + x * k, [[1, 2]], [[a, a]], [(1.0, 10.0)])
    assert sums.eval({a: 0}).tolist() == [[1, 10], [3, 30]]
    assert graphc.ifelse(a, [[1, 2]], [[3, 4]])[0].eval({a: 0}).tolist() == [3, 4]


@pytest.mark.parametrize("row", [W, T.constant(W), graphc.shared(W)])
def test_a_list_of_arrays_of_equal_rank_is_stacked_as_in_theano(row):
    def values(y):
        return function([], y)().tolist()

    rows = [row, 2 * row]
    assert values(graphc.scan(lambda x: x * 2, [rows])[0]) == [[2, 4], [4, 8]]
    assert values(graphc.scan(T.add, None, {"initial": rows, "taps": [-2, -1]}, n_steps=1)[0]) == [
        [3, 6]
    ]
    assert values(graphc.scan(lambda i, table: table[i], T.arange(1, 2), None, [rows])[0]) == [
        [2, 4]
    ]
    assert values(graphc.ifelse(0, [T.zeros((2, 2))], [rows])[0]) == [[1, 2], [2, 4]]


def test_containers_that_theano_takes_keep_their_meaning():
    a, b = T.dscalars("a", "b")
    pairs, _ = graphc.scan(lambda p, q: Pair(p + q, q), None, Pair(a, b), n_steps=2)
    assert function([a, b], pairs[0])(1, 2).tolist() == [3, 5]
    doubled, _ = graphc.scan(
        lambda p: 2 * p, None, {"initial": a, "taps": [-1], "inplace": True}, n_steps=2
    )
    assert doubled.eval({a: 1}).tolist() == [2, 4]
    square = a**2
    assert graphc.grad(square * a, a, consider_constant={square: b}).eval({a: 3}) == 9


def test_other_nesting_is_refused():
    a = T.dscalar()
    with pytest.raises(ValueError, match="output 0 of the step function: expected a dict"):
        graphc.scan(lambda s: {"y": s["x"]}, None, {"x": a}, n_steps=2)
    with pytest.raises(ValueError, match=r"output 0\['y'\] of the step function is float64\[1\]"):
        graphc.scan(lambda s: {"x": s["x"], "y": s["y"][None]}, None, {"x": a, "y": a}, n_steps=2)
    with pytest.raises(TypeError, match="checkpoint wraps a function"):
        graphc.checkpoint(a)
    with pytest.raises(ValueError, match="second branch of ifelse: expected a dict"):
        graphc.ifelse(a, {"x": a}, [a])
    with pytest.raises(ValueError, match="updates: expected a dict"):
        function([], updates=[({"x": graphc.shared(0.0)}, a)])


def test_vmap_and_forward_mode(nest):
    layer = nest(T.constant(np.outer(W, W)), T.constant(B))
    got = graphc.vmap(lambda x: tree_map(T.sum, x), [nest(1, None)])(layer)
    assert_same(function([], [got])(), [nest(3 * W, B)])
    x = tree_map(graphc.shared, nest(W, B))
    tangents = graphc.Rop(tree_map(T.sqr, x), x, nest(W, B))
    assert_same(function([], [tangents])(), [nest(2 * W**2, 0.5)])


def test_a_dataclass_that_is_not_mapped_arrives_itself():
    layer, seen = Layer([W], "settings"), []
    graphc.vmap(lambda x, given: seen.append(given) or x, (0, None))(W, layer)
    assert seen[0] is layer


def test_printing(nest):
    w, b = T.dscalars("w", "b")
    assert graphc.dprint(nest(w, -b), file="str") == graphc.dprint([w, -b], file="str")


def test_a_dict_of_outputs_that_an_earlier_release_saved():
    x = T.dscalar()
    old = {"inputs": [graphc.In(x)], "outputs": [graphc.Out(-x)], "updates": [], "packing": ["y"]}
    assert stable.rebuild("Definition", old).returns == {"y": 0}


@pytest.mark.parametrize(
    "name", ["checkpoint", "function", "grad", "scan", "scope", "shared", "tree_map", "vmap"]
)
def test_the_example_in_a_docstring(name):
    entry = getattr(graphc, name)
    (examples,) = doctest.DocTestFinder().find(entry, globs={name: entry})
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed
