import contextlib
import platform
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import graphc
import graphc.tensor as T
from graphc.backends.lower import launches
from graphc.backends.schedule import cpu_steps
from graphc.backends.schedule.transforms.vectors import Tail, Vectorize
from graphc.config import parse_flags
from graphc.opt import pipeline, rule, unregister
from tests.fuzzing import entry_points, formulas, loops, products, slices
from tests.fuzzing.graphs import SIZES, compare, random_case

pytestmark = pytest.mark.long
SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("backend", ["numpy", "default"])
@settings(SEEDED, max_examples=400)
@given(st.randoms(use_true_random=False, note_method_calls=False))
def test_optimized_graphs_agree_with_the_reference(backend, source):
    with graphc.change_flags(device="cpu"):
        compare(random_case(source), backend)


@pytest.mark.parametrize("backend", SIZES)
@pytest.mark.parametrize("seed", range(8))
def test_kernels_agree_with_the_reference(backend, seed):
    compare(random_case(random.Random(f"{backend}{seed}"), SIZES[backend]), backend)


@pytest.mark.parametrize(
    ("mode", "seeds"),
    [
        *[("NUMPY", range(k, k + 50)) for k in (0, 50)],
        ("OPENCL", range(100, 108)),
        ("NATIVE", range(108, 130)),
    ],
)
def test_loops_agree_with_their_steps_written_out(mode, seeds):
    for seed in seeds:
        loops.compare(loops.random_case(random.Random(seed)), mode)


@pytest.mark.parametrize(
    ("mode", "schedule", "seeds"),
    [("NATIVE", "cpu", range(25)), ("OPENCL", "cpu", range(25, 28)), (None, "gpu", range(28, 31))],
)
def test_products_and_their_neighbours_agree_with_the_reference(mode, schedule, seeds):
    with graphc.change_flags({"opencl.schedule": schedule}):
        for seed in seeds:
            products.compare(seed, mode or products.on_device())


def test_entry_points_agree_with_their_functions():
    assert sum(map(entry_points.compare, range(25, 45))) > 20


def test_writes_to_slices_on_a_gpu_agree_with_the_reference():
    with graphc.change_flags({"opencl.schedule": "gpu"}):
        for seed in range(4):
            slices.compare(seed)


@pytest.mark.parametrize(
    ("mode", "seeds"),
    [("NUMPY", range(150)), ("NATIVE", range(150, 162)), ("OPENCL", range(162, 166))],
)
def test_no_formula_is_less_accurate_than_as_written(mode, seeds):
    assert not [loss for seed in seeds for loss in formulas.losses(seed, mode)]


def test_the_fuzzer_finds_a_rule_that_cancels():
    @rule(T.expm1, tags="planted", stage="specialize")
    def written_out(node):
        return T.exp(*node.inputs) - 1

    try:
        mode = graphc.Mode("numpy").including("planted")
        assert any(formulas.losses(seed, mode) for seed in range(100))
    finally:
        unregister("written_out")


def test_the_fuzzer_finds_bodies_that_get_no_rules(monkeypatch):
    monkeypatch.setattr(pipeline, "rewrite_bodies", lambda *_: None)
    with pytest.raises((AssertionError, IndexError)):
        for seed in range(200):
            loops.compare(loops.random_case(random.Random(seed)), "NUMPY")


def test_the_fuzzer_finds_a_planted_rule():
    @rule(T.lt, tags="planted")
    def wrong_on_ties(node):
        return T.le(*node.inputs)

    try:
        with pytest.raises(AssertionError):
            for seed in range(3000):
                compare(random_case(random.Random(seed)), "numpy", "planted")
    finally:
        unregister("wrong_on_ties")


def test_the_fuzzer_finds_a_planted_fault_in_a_tail(monkeypatch):
    # With every tail repeated, a sum counts some of its terms twice.
    planted = {Tail.MASKED: Tail.REPEATED}
    monkeypatch.setattr(
        cpu_steps,
        "Vectorize",
        lambda *arguments: Vectorize(*[planted.get(x, x) for x in arguments]),
    )
    monkeypatch.setattr(launches, "kernel_for", launches.kernel_for.__wrapped__)
    # Where masked loads are cheap, a sum's tail does not step back at all.
    narrowest = "sse2" if platform.machine() in ("x86_64", "AMD64") else "neon"
    with graphc.change_flags({"native.vectors": narrowest}), pytest.raises(AssertionError):
        for seed in range(60):
            compare(random_case(random.Random(seed), (17, 33)), "native")


TOKENS = [
    *[
        "in0",
        "in1",
        "in9",
        "out",
        "=",
        "1",
        "2.5f",
        "1e9",
        "99999999999999999999",
        "(",
        ")",
        "?",
        ":",
        ",",
        "+",
        "-",
        "*",
        "/",
        "%",
        "<",
        "==",
        "&&",
        "|",
        "~",
        "!",
        ";",
        "exp",
        "pow",
        "float",
    ],
    "\u03c3",
    '"',
]


@settings(SEEDED, max_examples=1500)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join) | st.text())
def test_any_text_is_an_expression_or_a_clear_error(text):
    try:
        assert isinstance(T.from_expression(text, T.fvector(), T.lscalar()), graphc.Variable)
    except ValueError as error:
        assert str(error).startswith("column ")


@settings(SEEDED, max_examples=500)
@given(st.text("ab.=, '\"\\\n#"))
def test_any_text_is_flags_or_a_clear_error(text):
    try:
        assert all(parse_flags(text))
    except ValueError as error:
        assert "flag" in str(error)


@settings(SEEDED, max_examples=300)
@given(st.data())
def test_a_damaged_archive_is_refused_or_intact(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed.graphc"
    graphc.save(path, graphc.shared(np.arange(3.0)) * 2)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, 999)) * len(content) // 1000] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([None, None, -1, 100]))])
    with contextlib.suppress(graphc.errors.ArchiveError):
        assert graphc.load(path).eval().tolist() == [0, 2, 4]
