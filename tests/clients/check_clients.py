"""Lasagne, Keras and PyMC3 on graphc, against the figures that the same scripts print on Theano 1.0.5.

``make clients`` runs this, in an environment of its own.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "theano_figures.json").read_text())


@pytest.mark.parametrize("script", RECORDED)
def test_the_figures_match_theanos(script):
    printed = subprocess.check_output(
        [sys.executable, "-m", "graphc", "run", HERE / script], text=True
    )
    figures = json.loads(printed.splitlines()[-1])
    for name, expected in RECORDED[script].items():
        np.testing.assert_allclose(figures[name], expected, 1e-4, 1e-8, err_msg=name)
