"""How many threads native kernels get."""

import os

import loky
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.native import processor


@pytest.mark.parametrize(
    ("variable", "setting", "threads"), [("1", 0, 1), ("5", 0, 5), (" 3,2", 0, 3), ("1", 4, 4)]
)
def test_openmp_s_variable_counts_unless_the_setting_is_given(
    variable, setting, threads, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    x = T.fvector()
    with graphc.change_flags(threads=setting):
        assert processor.thread_count() == threads
        f = graphc.function([x], T.exp(x), "NATIVE")
    assert f(np.zeros(10**6, "float32")).all()
    assert (f.launches()[0].groups > 1) == (threads > 1)


def test_a_variable_that_holds_no_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    cores = processor.thread_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    with pytest.warns(UserWarning, match="OMP_NUM_THREADS"):
        assert processor.thread_count() == cores


@pytest.mark.parametrize(
    ("text", "is_limited"),
    [("150000 100000", True), ("50000", True), ("max 100000", False), ("-1", False)],
)
def test_loky_counts_where_there_is_a_quota(text, is_limited, tmp_path, monkeypatch):
    (quota := tmp_path / "quota").write_text(text + os.linesep)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(processor, "_QUOTA_FILES", (tmp_path / "missing", quota))
    monkeypatch.setattr(processor, "_has_quota", processor._has_quota.__wrapped__)
    monkeypatch.setattr(loky, "cpu_count", lambda only_physical_cores: 251)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert (processor.thread_count() == 251) == is_limited


def test_of_many_cores_only_the_physical_ones_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)), raising=False)
    monkeypatch.setattr(loky, "cpu_count", lambda only_physical_cores: 32 >> only_physical_cores)
    assert processor.thread_count() == 16
