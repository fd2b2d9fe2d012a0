"""Each runs in a new interpreter, as ``install`` changes the whole process."""

import subprocess
import sys
from pathlib import Path

import pytest

NAMES = Path(__file__).parents[1] / "recorded" / "theano_names.txt"


def test_every_name_that_programs_use_resolves(python):
    script = f"""
import pkgutil, graphc.compat
graphc.compat.install()
for name in open({str(NAMES)!r}).read().split():
    pkgutil.resolve_name(name)
import theano.tensor.var, theano.tensor as T
from theano.tensor import *
assert var(dvector()).ndim == T.var(dvector()).ndim == 0
for lookup in (lambda: T.nnet.sofmax, lambda: __import__("theano.tensor.nnnet")):
    try:
        lookup()
    except (AttributeError, ImportError) as error:
        print(error)
"""
    printed = python(script)
    assert "no theano.tensor.nnet.sofmax; the nearest that it has is softmax" in printed
    assert "the nearest that it has is theano.tensor.nnet" in printed


def test_nothing_is_aliased_unasked_and_the_real_theano_is_refused(python):
    script = """
import importlib.util, sys, types, graphc.compat
assert importlib.util.find_spec("theano") is None
sys.modules["theano"] = types.ModuleType("theano")
try:
    graphc.compat.install()
except ImportError as error:
    print(error)
"""
    assert "already imported" in python(script)


def test_graphc_run_reads_theanos_settings_and_restores_old_names(tmp_path, monkeypatch):
    (tmp_path / "rc").write_bytes(
        b"\xef\xbb\xbf[global]\r\nfloatx = 'float32'\r\n  device=cuda0\r\n"
        b"[gcc]\r\ncxxflags = -O3 -g\r\n[odd]\r\nx=1\r\n"
    )
    (tmp_path / "old.py").write_text(
        "import collections, inspect, sys, numpy as np, theano\n"
        "assert np.float is float and collections.Iterable and inspect.getargspec(lambda a: a).args == ['a']\n"
        "c = theano.config\n"
        "print(c.floatX, c.device, c.gcc.cxxflags, c.blas.ldflags, sorted(c.mode.exclude), sys.argv[1:])"
    )
    monkeypatch.setenv("THEANORC", str(tmp_path / "rc"))
    monkeypatch.setenv(
        "THEANO_FLAGS", ' blas.ldflags="-la,-lb", optimizer_excluding=local_elemwise_fusion:cudnn,'
    )
    printed = subprocess.check_output(
        [sys.executable, "-m", "graphc", "run", tmp_path / "old.py", "--flag"], text=True
    )
    assert printed == "float32 cuda0 -O3 -g -la,-lb ['fusion'] ['--flag']\n"


def test_the_pytest_plugin_and_a_scalar_op_in_theanos_style(tmp_path):
    (tmp_path / "test_old.py").write_text("""
import numpy as np, theano
from theano.tests import unittest_tools as utt

class Cube(theano.scalar.UnaryScalarOp):
    def impl(self, x): return x ** 3
    def grad(self, inputs, grads): return [3 * inputs[0] ** 2 * grads[0]]

def test_cube():
    cube = theano.tensor.Elemwise(Cube(theano.scalar.upgrade_to_float, name="cube"))
    utt.assert_allclose([9], (cube(np.array([2])) + 1).eval())
    utt.verify_grad(cube, [np.array([0.5, 2])])
""")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "graphc.compat", "-q"], cwd=tmp_path, check=True
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("FAST_RUN,device=gpu,floatX=float32", "float32 gpu True False"),
        ("device=cuda*, ,=3,gcc__cxxflags=-g,compute_test_value=pdb", "float64 cuda* False True"),
    ],
)
def test_theanos_flags_are_taken(python, flags, expected):
    script = """
import graphc.compat
graphc.compat.install()
import theano
c = theano.config
print(c.floatX, c.device, theano.sandbox.cuda.cuda_enabled, theano.gpuarray.pygpu_activated)
assert graphc.config.device == "auto" and c.gcc__cxxflags == c.gcc.cxxflags
"""
    assert expected in python(script, THEANO_FLAGS=flags)
