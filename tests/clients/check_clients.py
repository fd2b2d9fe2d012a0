"""Lasagne, Keras and PyMC3 on graphc, against the figures that the same scripts print on Theano 1.0.5.

``make clients`` runs this, in an environment of its own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "theano_figures.json").read_text())


def run(script, **environment):
    command = [sys.executable, "-m", "graphc", "run", HERE / script]
    printed = subprocess.check_output(command, text=True, env=os.environ | environment)
    figures = json.loads(printed.splitlines()[-1])
    for name, expected in RECORDED[script].items():
        np.testing.assert_allclose(figures[name], expected, 1e-4, 1e-8, err_msg=name)
    return figures


@pytest.mark.parametrize("script", RECORDED)
def test_the_figures_match_theanos(script):
    run(script)


@pytest.mark.parametrize("script", [name for name in RECORDED if name.startswith("pymc3")])
def test_so_do_those_of_the_last_pymc3(script):
    path = os.pathsep.join([str(Path(sys.prefix, "last-pymc3")), *sys.path])
    assert run(script, PYTHONPATH=path)["version"] == "3.11.6"
