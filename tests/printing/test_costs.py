"""What the profile books to which node and line, and what ``explain`` leads with."""

import re

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.compile.profile_tables import seconds_by_line


def recurrent(x, w):
    def step(h):
        return T.tanh(h @ w)

    last = graphc.scan(step, outputs_info=x, n_steps=7)[0][-1]
    return (last * last).sum()


def codes(profile):
    return {(site.code, site.is_gradient) for site in seconds_by_line(profile.nodes)}


def test_a_profile_times_the_program_that_runs_without_one(rng):
    x, w = T.dmatrices(2)
    values = rng.normal(size=(40, 30)), rng.normal(size=(30, 30))
    plain, timed = (
        graphc.function([x, w], graphc.grad(recurrent(x, w), w), "NATIVE", profile=wish)
        for wish in (False, True)
    )
    np.testing.assert_array_equal(timed(*values), plain(*values))
    assert timed.program_ir() == plain.program_ir()


def test_a_profile_opens_loops_and_books_gradients_to_their_lines(rng):
    x, w = T.dmatrices(2)
    f = graphc.function([x, w], graphc.grad(recurrent(x, w), x), "NATIVE", profile=True)
    for rows in (40, 44):
        f(rng.normal(size=(rows, 30)), rng.normal(size=(30, 30)))
    profile = f.profile
    products = [entry for entry in profile.nodes.values() if entry.operations]
    assert [entry.operations for entry in products] == [7 * 2 * (40 + 44) * 30 * 30] * 2
    assert all(entry.calls == 2 and "Scan" in str(entry.within.op) for entry in products)
    assert {("return T.tanh(h @ w)", side) for side in (False, True)} <= codes(profile)
    assert not any("graphc.function" in code for code, _ in codes(profile))
    booked = sum(entry.own_seconds for entry in profile.nodes.values())
    assert booked + profile.planning_seconds + profile.overhead_seconds <= profile.seconds
    assert re.search(r"(?m)^.* Scan at .*\n.*    \S.* at test_costs.py", str(profile))


def test_steps_that_are_written_out_are_marked_as_estimates():
    x = T.dvector()
    states = graphc.scan(lambda h: T.sin(h[::-1]) + h.sum(), outputs_info=x, n_steps=500)[0]
    f = graphc.function([x], states[-1], "NATIVE", profile=True)
    f(np.ones(3))
    assert any(entry.is_estimate and entry.within for entry in f.profile.nodes.values())
    assert "~" in str(f.profile)


@pytest.mark.parametrize("mode", ["NATIVE", "FAST_COMPILE"])
def test_a_profile_opens_a_loop_that_python_steers(mode):
    x = T.dmatrix()
    f = graphc.function([x], graphc.map(lambda row: T.unique(row).sum(), x)[0], mode, profile=True)
    f(np.ones((5, 4)))
    assert [x.within is not None for n, x in f.profile.nodes.items() if "Unique" in str(n.op)] == [
        True
    ]


def test_an_error_in_a_gradient_names_the_forward_line():
    x = T.dvector()
    forward = T.exp(x)
    assert graphc.graph.trace.origin(graphc.grad(forward.sum(), x)).endswith(
        "forward = T.exp(x) (its gradient)"
    )


def costs(f):
    return " ".join(graphc.explain(f).partition("Kernels run as")[0].split())


def test_explain_finds_where_float64_starts():
    x = T.fmatrix()
    scaled = x / np.sqrt(65)
    text = costs(graphc.function([x], graphc.grad((scaled * x).sum(), x)))
    assert text.count("into float64") == 1
    assert re.search(r"scaled = x / np.sqrt\(65\) .*constant 8.06.*np.float32", text)
    assert "Nothing stands out" in costs(graphc.function([x], x.astype("float64") * 2))


def test_explain_leads_with_a_host_op_in_a_loop():
    x = T.dmatrix()
    f = graphc.function([x], graphc.map(lambda row: T.unique(row).sum(), x)[0])
    assert re.search("^What costs time .*returns to Python at each step.*Unique", costs(f))


def test_explain_finds_a_large_temporary():
    x = T.dvector()
    f = graphc.function([x], T.cumsum(x[:, None] * x, 1)[:, ::-1].cumsum(0).sum())
    f(np.ones(1500))
    assert "temporary of 18 MB" in costs(f)


def test_explain_leads_with_the_line_that_takes_the_time():
    x = T.dmatrix()
    light = x[:2].sum()
    heavy = graphc.scan(lambda h: T.gammaln(h) + 3, None, x, n_steps=20)[0][-1]
    f = graphc.function([x], [light, heavy])
    f(np.ones((100, 100)))
    assert re.match(r"What costs time Shares [^%]*estimate[^%]* (9\d|100)% \S+ heavy = ", costs(f))


def test_explain_names_an_op_that_numpy_runs():
    x = T.dvector()
    f = graphc.function([x], T.unique(x + 1))
    f(np.ones(5))
    assert re.search("Unique runs outside the kernels.*Shares", costs(f))


def test_explain_advises_another_order_of_products():
    x = T.dmatrix()
    square = x @ x.T
    f = graphc.function([x], (square @ square)[:, :70] + square[:, -70:])
    f(np.ones((1500, 70)))
    assert re.search("temporary of 18 MB.*another order", costs(f))


def test_explain_finds_transfers():
    x = T.fmatrix("batch")
    f = graphc.function([x], x + 1, graphc.compile.get_mode("OPENCL").including("gpu"))
    assert re.search("batch is copied to the device.*shared variable.*to the host", costs(f))


def test_a_large_solve_is_not_blamed_on_its_dtypes(rng):
    a = T.dmatrix()
    f = graphc.function([a], T.linalg.solve(a, a[0]))
    f(rng.normal(size=(50, 50)))
    assert "Solve is on the host: at the last call's shapes" in graphc.explain(f)
