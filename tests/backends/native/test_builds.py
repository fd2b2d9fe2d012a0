import gc
import weakref

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.native import compiler, kernels
from graphc.backends.native.kernels import counts
from graphc.backends.native.processor import processor_for


def called(shift, length=100):
    x = T.fvector()
    f = graphc.function([x], T.exp(x) + shift, "NATIVE")
    assert f(np.zeros(length, "float32"))[-1] == 1 + shift
    return f


def test_equal_kernels_are_built_once_and_freed_with_their_last_function():
    before, loaded = counts.builds, set(compiler._loaded.values())
    functions = [called(12345), called(12345, 70_001)]
    assert counts.builds == before + 1
    (code,) = (
        weakref.ref(x) for x in set(compiler._loaded.values()) - loaded if x.address("kernel")
    )
    del functions
    gc.collect()
    assert code() is None


def test_the_cache_tells_processors_apart(tmp_path):
    if (best := processor_for("auto")).vectors == "sse2":
        pytest.skip("this processor has only one kind of vector")
    with graphc.change_flags(cache_dir=tmp_path, cache_megabytes=10):
        builds = []
        for vectors in ("auto", "sse2" if best.is_x86 else "neon") * 2:
            with graphc.change_flags({"native.vectors": vectors}):
                before = counts.builds
                called(54321)
                gc.collect()
                builds.append(counts.builds - before)
    assert builds == [1, 1, 0, 0]


def test_vectors_that_the_processor_lacks_are_refused():
    foreign = "neon" if processor_for("auto").is_x86 else "avx2"
    with (
        graphc.change_flags({"native.vectors": foreign}),
        pytest.raises(RuntimeError, match="has only"),
    ):
        called(1)


def test_the_source_is_there_in_both_languages():
    f = called(3)
    assert "gc_exp_float" in f.kernel_source() and "define void @kernel" in f.llvm_source()


def test_evaluating_a_small_graph_builds_nothing():
    x, before = T.dvector(), counts.builds
    assert (T.exp(x) * 7.25 + x).sum().eval({x: np.zeros(4)}) == 29
    assert counts.builds == before


def test_debug_mode_catches_a_wrong_native_kernel(monkeypatch):
    source = kernels.kernel_source

    def planted(*arguments):
        return source(*arguments)._replace(text=source(*arguments).text.replace("fsub", "fadd"))

    monkeypatch.setattr(kernels, "kernel_source", planted)
    monkeypatch.setattr(kernels, "_kernels", {})
    x = T.dvector()
    with pytest.raises(graphc.errors.DebugModeError, match="on native code"):
        graphc.function([x], 3.5 - x, "DebugMode")(np.ones(5))
