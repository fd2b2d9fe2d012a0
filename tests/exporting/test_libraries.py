"""Exported functions, called from C programs and through their shared libraries."""

import ctypes
import io
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it links as Linux does")
EXAMPLE = Path(__file__).parents[2] / "examples" / "exported"
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"
FITTING = """
#include "fit.h"
int main(void) {
    double x[3][2] = {{1, 2}, {3, 5}, {-1, 4}}, loss;
    void *state = fit_load("fit.state");
    for (int rows = 1; rows <= 3; rows++) {
        int status = fit_run(NULL, state, rows, x[0], &loss);
        if (status) return printf("%s", fit_message(status)) < 0;
        printf("%.17g ", loss);
    }
    printf("%.17g", *(double *)((char *)state + FIT_OFFSET_W));
    return fit_save(state, "later.state");
}
"""


def fitting():
    x, w = T.dmatrix("x"), graphc.shared(np.array([0.5, -0.25]), "w")
    loss = (
        T.sin(graphc.scan(lambda h: T.tanh(h @ w)[:, None] + h, None, x, n_steps=3)[0]) ** 2
    ).mean()
    return graphc.function([x], loss, updates={w: w - 0.1 * graphc.grad(loss, w)}), w


def run_fitting(folder, processor, compiler, *emulator):
    f, w = fitting()
    free = {"free_axes": {"x": {0: "rows"}}, "sizes": {"rows": [1, 2, 3]}}
    graphc.export(f, folder / "fit", [np.ones((3, 2))], **free, processor=processor)
    (folder / "main.c").write_text(FITTING)
    static = ["-static"] * (processor == "aarch64")
    subprocess.run([compiler, *STRICT, *static, "main.c", "fit.o"], cwd=folder, check=True)
    printed = subprocess.check_output([*emulator, "./a.out"], cwd=folder, text=True)
    x = np.array([[1.0, 2], [3, 5], [-1, 4]])
    return printed, [*(f(x[:rows]) for rows in (1, 2, 3)), w.get_value()[0]]


def test_the_example_runs_with_no_python(tmp_path, program):
    subprocess.run([sys.executable, EXAMPLE / "train.py", tmp_path], check=True)
    command = [program("cc"), *STRICT, EXAMPLE / "classify.c", "-I.", "-L.", "-ldigits"]
    subprocess.run([*command, "-o", "classify"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(
        ["./classify"],
        input=(tmp_path / "images.txt").read_text(),
        cwd=tmp_path,
        env={"PATH": os.devnull, "LD_LIBRARY_PATH": "."},
        text=True,
    )
    found, expected = np.loadtxt(io.StringIO(printed)), np.loadtxt(tmp_path / "probabilities.txt")
    assert_array_equal(found[:, 0], expected.argmax(1))
    assert_allclose(found[:, 1:], expected, 1e-4, 1e-7)


def test_updates_reach_the_state(tmp_path, program):
    printed, expected = run_fitting(tmp_path, None, program("cc"))
    assert_allclose(np.array(printed.split(), float), expected, 1e-12)
    assert np.fromfile(tmp_path / "later.state")[8] == float(printed.split()[-1])


if platform.machine() == "x86_64":

    @pytest.mark.parametrize(
        ("processor", "machine", "suits"),
        [
            ("x86-64", "qemu64", True),
            ("x86-64-v3", "Nehalem", False),
            ("x86-64-v3", "Haswell", True),
            ("x86-64-v4", "Haswell", False),
        ],
    )
    def test_a_processor_without_the_instructions_gets_an_error(
        processor, machine, suits, tmp_path, program
    ):
        emulator = program("qemu-x86_64-static"), "-cpu", machine
        printed, expected = run_fitting(tmp_path, processor, program("cc"), *emulator)
        if suits:
            assert_allclose(np.array(printed.split(), float), expected, 1e-12)
        else:
            assert printed.startswith("this processor lacks instructions")

    def test_another_architecture(tmp_path, program):
        tools = map(program, ("aarch64-linux-gnu-gcc", "qemu-aarch64-static"))
        printed, expected = run_fitting(tmp_path, "aarch64", *tools)
        assert_allclose(np.array(printed.split(), float), expected, 1e-12)
        assert (tmp_path / "libfit.so").exists()


def test_names_stay_out_of_the_code(tmp_path, program):
    names = ["int", "a*/ b", "é", "x\n#error", "INT", None]
    inputs = [T.dvector(name) for name in names]
    states = [graphc.shared(1.0, name) for name in names]
    total = T.Assert('"%s\\ */ é')(sum(inputs) + sum(states), inputs[0][0] > 0)
    f = graphc.function(inputs, total)
    axes = {k: {0: "*/ n"} for k in range(len(names))}
    files = graphc.export(
        f, tmp_path / "free", [np.ones(2)] * 6, free_axes=axes, sizes={"*/ n": [2]}
    )
    assert not any(name in files.header.read_text() for name in ("a*/", "é", "#error", "*/ n"))
    subprocess.run([program("cc"), *STRICT, "-fsyntax-only", files.header], check=True)

    library, state, x = ctypes.CDLL(files.library), np.fromfile(files.state), np.zeros(2)
    library.free_message.restype = ctypes.c_char_p
    status = library.free_run(
        None, state.ctypes, ctypes.c_int64(2), *[x.ctypes] * 6, x.copy().ctypes
    )
    assert '"%s\\ */ é' in library.free_message(status).decode()
    for name in "a-b", "1x", "é", "net.so":
        with pytest.raises(ValueError, match="cannot name C functions"):
            graphc.export(f, tmp_path / name, [np.ones(2)] * 6)


def test_with_no_linker_there_is_still_an_object_file(tmp_path, monkeypatch):
    x = T.fvector()
    (tmp_path / "libtwice.so").write_text("of an earlier export")
    monkeypatch.setenv("PATH", os.devnull)
    files = graphc.export(graphc.function([x], 2 * x), tmp_path / "twice", [np.ones(3, "float32")])
    assert (files.state, files.library) == (None, None)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["twice.h", "twice.o"]


def test_the_command(tmp_path, monkeypatch, capsys, program):
    program("cc")
    monkeypatch.chdir(tmp_path)
    x, scale = T.dmatrix("x"), T.dscalar("scale")
    graphc.save("f.graphc", graphc.function([x, scale], [scale * x[::2].T]))
    main(["export", "f.graphc", "out/f", "batch,3", "()", "--sizes", "batch=2:40:19"])
    assert "libf.so" in capsys.readouterr().out
    assert "float64[3][?]" in Path("out/f.h").read_text()
    library, lengths = ctypes.CDLL("out/libf.so"), np.zeros(2, "int64")
    assert not library.f_shapes(ctypes.c_int64(21), lengths.ctypes)
    value, result = np.arange(63.0).reshape(21, 3), np.empty(lengths)
    arrays = value.ctypes, np.array(2.0).ctypes, result.ctypes
    assert not library.f_run(None, None, ctypes.c_int64(21), *arrays)
    assert_array_equal(result, 2 * value[::2].T)
    for bad, message in (["3,3"], "has 2 inputs"), (["3;3", "()"], "write a shape"):
        with pytest.raises(SystemExit, match=message):
            main(["export", "f.graphc", "out/f", *bad])
