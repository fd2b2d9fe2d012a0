"""Types, values and gradients recorded from Theano 1.0.5. ``runner.py`` runs any of them in any mode."""

from pathlib import Path

import pytest

import graphc
from tests.recorded.runner import Library, load_cases, run_case, spread

CASES = load_cases(Path(__file__).with_name("cases"))


def failures(cases, library):
    return [f"{case['src']}: {problem}" for case in cases if (problem := run_case(library, case))]


@pytest.mark.parametrize("mode", ["FAST_RUN", "NUMPY", "FAST_COMPILE"])
@pytest.mark.parametrize("group", sorted({case["group"] for case in CASES}))
def test_every_case(group, mode):
    assert not failures([case for case in CASES if case["group"] == group], Library("graphc", mode))


@pytest.mark.parametrize("case", spread(CASES, 24), ids=lambda case: case["id"])
def test_a_sample_through_cpu_kernels(case):
    assert not failures([case], Library("graphc", "OPENCL"))


@pytest.mark.parametrize("case", spread(CASES, 17), ids=lambda case: case["id"])
def test_a_sample_through_gpu_kernels_and_transfers(case):
    with graphc.change_flags({"opencl.schedule": "gpu"}):
        assert not failures([case], Library("graphc", including="gpu"))
