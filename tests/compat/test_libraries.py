"""What Lasagne and Blocks ask of Theano, beyond its documented interface."""

import pytest

SCRIPT = """
import io, pickle
import numpy as np
import graphc.compat
graphc.compat.install()
import theano
import theano.tensor as T
from theano.compile import ProfileStats
from theano.scan_module.scan_op import Scan
from theano.tensor.shared_randomstreams import RandomStateSharedVariable, RandomStreams
from theano.tensor.signal.pool import pool_2d

assert theano.config.floatX == "float32"

w = theano.shared(np.ones(2))
assert isinstance(RandomStreams(0).normal(()).rng, RandomStateSharedVariable)
assert not isinstance(w, RandomStateSharedVariable)

met, pickler = [], pickle.Pickler(io.BytesIO())
pickler.persistent_id = lambda x: met.append(x)
pickler.dump(w)
assert any(x is w.container.storage[0] for x in met)

def step(h):
    y = T.tanh(h)
    y.tag.roles = ["output"]
    return 2 * y
states, _ = theano.scan(step, outputs_info=w, n_steps=2)
(op,) = [x.op for x in theano.gof.graph.io_toposort([], [states]) if isinstance(x.op, Scan)]
inner = theano.gof.graph.ancestors(op.outputs)
assert op.inputs[0] in inner and any(hasattr(x.tag, "roles") for x in inner)

profile = ProfileStats(message="training")
theano.function([], w + 1, "NUMPY", profile=profile)()
assert str(profile).startswith("training: 1 calls")

assert T.nnet.relu(np.array([-2.0, 3.0]), 0.5).tolist() == [-1, 3]
assert T.nnet.relu(-w).eval().tolist() == [0, 0]
assert pool_2d(np.eye(2), (2, 2), True, pad=None, mode="sum").eval().tolist() == [[2]]
"""


def test_their_needs_and_flags_in_any_case(python):
    python(SCRIPT, THEANO_FLAGS="floatx=float32,optimizer_requiring=x,odd.name=1")


@pytest.mark.parametrize(("given", "meant"), [("mdoe", "mode"), ("float", "floatX")])
def test_a_misspelt_flag_is_refused(python, given, meant):
    script = """
import graphc.compat
try:
    graphc.compat.install()
    import theano
except ValueError as error:
    print(error)
"""
    printed = python(script, THEANO_FLAGS=f"{given}=1")
    assert f"no flag {given!r}; did you mean {meant!r}?" in printed
