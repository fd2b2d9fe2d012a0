import json
import re

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.printing import Print, debugprint, pydotprint, to_networkx

HOSTILE = '</script>"\n<img src=x onerror="document.title=1">\\'


@pytest.fixture(scope="module")
def function():
    x = T.fmatrix(HOSTILE)
    hidden = T.log(1 + T.exp(x))
    f = graphc.function(
        [x],
        T.unique(hidden - hidden.mean(0) * hidden.sum(1, keepdims=True)),
        mode="OPENCL",
        profile=True,
    )
    f(np.ones((40, 40), "float32"))
    return f


def test_the_tree_prints_shared_work_once():
    x = T.dvector("x")
    y = T.exp(x)
    assert debugprint(y + y, file="str", ids="int").splitlines() == [
        "Elemwise{add} [id 0]",
        " |Elemwise{exp} [id 1]",
        " | |x [id 2]",
        " |Elemwise{exp} [id 1] ...",
    ]
    assert (y + y).dprint(
        file="str", depth=1, print_type=True
    ) == "Elemwise{add} [id A] <float64[?]>\n"
    assert "Inner graph of Scan" in debugprint(graphc.map(T.exp, x)[0], file="str")
    assert graphc.pp(-T.exp(x[1:]) * 2) == "((-exp(x[1:])) * [2])"


def test_print_shows_values(capsys):
    x = T.dvector()
    Print("size", ["shape"])(x).eval({x: [1, 2]})
    assert capsys.readouterr().out == "size shape = (2,)\n"


def test_explain(function):
    text = graphc.explain(function)
    assert re.search(r"test_inspection.py:\d+: hidden = .*\n.*\n.*log1p_exp_to_softplus", text)
    assert "reduce along different axes" in text
    assert re.search("Unique.*no kernel", text)


def test_the_profile_and_its_trace(function, tmp_path):
    assert re.search(
        r"(?s)1 calls.*hidden = .*softplus.*test_inspection.py.*stage fusion", str(function.profile)
    )
    assert any(entry.kernel_seconds > 0 for entry in function.profile.nodes.values())
    function.profile.chrome_trace(tmp_path / "trace.json")
    assert any(
        "Unique" in event["name"]
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    )


def test_a_name_stays_text_in_graphviz_and_out_of_kernels(function, program):
    program("dot")
    picture = pydotprint(function, format="svg", return_image=True).decode()
    assert "&lt;/script&gt;" in picture
    assert "<img" not in picture + function.kernel_source()
    assert HOSTILE in dict(to_networkx(function).nodes(data="label")).values()
