import json
import os
import pickle
import re
import stat
import tracemalloc
import zipfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.errors import ArchiveError
from graphc.graph.stable import NAMES
from tests.recorded.runner import Library, load_cases

FIXTURES = Path(__file__).with_name("fixtures")


def model():
    """What the files in ``fixtures/`` were made from."""
    x, w = T.dmatrix("x"), graphc.shared(np.eye(2), "w")
    states = graphc.scan(lambda row, h: T.tanh(h.dot(w) + row), x, x[0])[0]
    loss = T.nnet.softmax(states)[[0, 1], [1, 0]].sum()
    return {
        "w": w,
        "loss": graphc.function([x], loss),
        "step": graphc.function([x], updates={w: w - graphc.grad(loss, w)}),
    }


def assert_behaves_like_the_model(loaded):
    fresh, data = model(), np.arange(6.0).reshape(3, 2) / 5
    for each in (fresh, loaded):
        each["step"](data)
    np.testing.assert_allclose(loaded["loss"](x=data), fresh["loss"](data))
    np.testing.assert_allclose(loaded["w"].get_value(), fresh["w"].get_value())


def test_files_of_format_version_1_open():
    with graphc.change_flags(device="cpu"):
        assert_behaves_like_the_model(graphc.load(FIXTURES / "version1.graphc"))
        assert_behaves_like_the_model(pickle.loads((FIXTURES / "version1.pickle").read_bytes()))


@pytest.mark.parametrize("kind", ["graphc", "pickle"])
def test_an_optimized_graph_of_the_first_release_is_converted(kind):
    """The files hold ``Recurrence``, ``Branch``, a slice, and a mode that names a rule which is gone."""
    path = FIXTURES / f"optimized.{kind}"
    loaded = graphc.load(path) if kind == "graphc" else pickle.loads(path.read_bytes())
    inputs, outputs = pickle.loads(pickle.dumps(loaded["optimized"]))
    converted = graphc.function(inputs, outputs, mode=loaded["mode"], accept_inplace=True)

    x, h0, s = T.dmatrix(), T.dvector(), T.dscalar()
    stacks, _ = graphc.scan(lambda row, h: [T.tanh(h * s + row), h * np.arange(3.0)], x, [h0, None])
    last = graphc.scan(lambda h: h * s + 1, outputs_info=h0, n_steps=5)[0][-1]
    lazy = graphc.ifelse.ifelse(s > 0, T.exp(h0[::-1]).sum(), T.sin(h0).max())
    written = graphc.function([x, h0, s], [*stacks, last, lazy], mode="FAST_COMPILE")
    for steps, scale in (4, 0.5), (1, -0.5), (0, 2.0):
        arguments = np.arange(steps * 3.0).reshape(steps, 3) / 7, [0.1, 0.2, 0.3], scale
        for got, expected in zip(converted(*arguments), written(*arguments), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-12, strict=True)


def test_a_pickle_names_no_module_that_may_move():
    modules = re.findall(rb"c(graphc\.[a-z_.]+)\n", pickle.dumps(T.dmatrix()[1:, ::2], protocol=0))
    assert set(modules) == {b"graphc.graph.stable"}


def test_no_stable_name_or_parameter_is_lost():
    import inspect

    assert graphc.sparse
    for name, parameters in json.loads((FIXTURES / "version1_names.json").read_text()).items():
        assert set(parameters) <= set(inspect.signature(NAMES[name]).parameters), name


def test_the_graph_of_every_recorded_case_comes_back(tmp_path):
    library = Library("graphc", "FAST_COMPILE")
    for case in (
        c for c in load_cases(Path(__file__).parent / "recorded/cases") if not c.get("raises")
    ):
        with library.float_x(case["floatX"]):
            graphc.save(tmp_path / "graph", built := library.build(case["src"]))
            for got, expected in zip(
                library.call(*graphc.load(tmp_path / "graph")), library.call(*built)
            ):
                np.testing.assert_array_equal(got, expected)


def test_a_deep_graph_is_saved_without_recursion(tmp_path):
    y = graphc.shared(0)
    for _ in range(3000):
        y = y + 1
    graphc.save(tmp_path / "deep", y)
    assert graphc.function([], graphc.load(tmp_path / "deep"), mode="FAST_COMPILE")() == 3000


def test_refusals_lose_nothing(tmp_path):
    path = tmp_path / "saved"
    graphc.save(path, [np.zeros(1000)])
    with pytest.raises(TypeError, match="would run code"):
        graphc.save(path, graphc.as_op(T.dscalar, T.dscalar)(abs)(T.dscalar()))
    assert graphc.load(path)[0].shape == (1000,)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ArchiveError, match="max_bytes"):
        graphc.load(path, max_bytes=1000)
    for message, changes in {
        "version 2": {"version": 2},
        "damaged": {"records": [{"rebuild": "os.system", "with": {"dict": []}}]},
    }.items():
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(
                "manifest.json",
                json.dumps({"format": "graphc", "version": 1, "root": 0, "records": []} | changes),
            )
        with pytest.raises(ArchiveError, match=message):
            graphc.load(path)


def test_loading_holds_one_copy_of_an_array(tmp_path):
    graphc.save(tmp_path / "large", graphc.shared(np.arange(4e6)))
    tracemalloc.start()
    loaded = graphc.load(tmp_path / "large")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * loaded.get_value(borrow=True).nbytes


def test_running_out_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    graphc.save(tmp_path / "sound", np.ones(3))
    monkeypatch.setattr(zipfile.ZipExtFile, "read", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        graphc.load(tmp_path / "sound")


@pytest.mark.parametrize(
    "array", [np.ma.masked_equal([1, 2], 2), np.ma.masked, np.eye(2).view(np.matrix)]
)
def test_an_array_that_is_more_than_its_numbers_is_refused(array, tmp_path):
    with pytest.raises(TypeError, match="only the numbers"):
        graphc.save(tmp_path / "file", {"data": [array]})
    assert not list(tmp_path.iterdir())


def test_a_mapped_array_is_saved_as_its_numbers(tmp_path):
    mapped = np.memmap(tmp_path / "raw", "int8", "w+", shape=2)
    mapped[:] = 3
    graphc.save(tmp_path / "file", mapped)
    assert graphc.load(tmp_path / "file").tolist() == [3, 3]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_mode_and_is_private_while_it_is_written(mode, tmp_path, monkeypatch):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    modes = []
    monkeypatch.setattr(
        os, "fsync", lambda _: modes.extend(x.stat().st_mode for x in tmp_path.glob(".graphc-*"))
    )
    graphc.save(path, 1)
    assert (graphc.load(path), stat.S_IMODE(path.stat().st_mode)) == (1, mode)
    assert modes == [stat.S_IFDIR | 0o700]


def test_a_link_is_followed(tmp_path):
    (link := tmp_path / "latest").symlink_to(target := tmp_path / "file")
    graphc.save(link, 1)
    target.chmod(0o600)
    graphc.save(link, 2)
    assert link.is_symlink()
    assert (graphc.load(target), stat.S_IMODE(target.stat().st_mode)) == (2, 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        graphc.save(pipe, np.arange(3))
        (tmp_path / "copy").write_bytes(reader.read())
    assert graphc.load(tmp_path / "copy").tolist() == [0, 1, 2]
    assert pipe.is_fifo()
