"""The examples, the manual's code, and the package as users get it."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import graphc
from tools import public_names
from tools.generated_pages import PAGES

ROOT = Path(__file__).parents[1]
DOCUMENTS = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example):
    """Each example checks its own result."""
    subprocess.run(
        [sys.executable, example],
        check=True,
        env=os.environ | {"GRAPHC_FLAGS": "cache_megabytes=0"},
    )


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_the_code_blocks_run(document, python):
    python("\n".join(re.findall(r"(?s)```python\n(.*?)```", document.read_text())))


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == PAGES[name](), (
        "run: python -m tools.generated_pages"
    )


def test_the_public_names_are_those_on_record():
    """Programs depend on them: a line may be added, or gain an optional parameter at its end."""
    recorded = public_names.RECORD.read_text().splitlines()
    assert public_names.listing().splitlines() == recorded, "run: python -m tools.public_names"


def test_the_wheel_runs_a_kernel_outside_the_checkout(tmp_path, python):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT],
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert not any(name.startswith("theano") for name in zipfile.ZipFile(wheel).namelist())
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
            tmp_path / "site",
            wheel,
        ],
        check=True,
    )
    script = """
import graphc, graphc.tensor as T
x = T.fvector()
f = graphc.function([x], T.exp(x).sum(), mode="OPENCL")
print(graphc.__file__, f([0, 0, 0]), graphc.opencl.current_device().counts.launches, len(graphc.report(f)) > 0)
"""
    assert f"{tmp_path / 'site' / 'graphc' / '__init__.py'} 3.0 1 True" in python(
        script, PYTHONPATH=str(tmp_path / "site")
    )
    # The demo, with no OpenCL runtime, no compiler and no linker.
    (tmp_path / "pyopencl.py").write_text("raise ImportError")
    demo = (
        ROOT / "examples" / "demo.py"
    ).read_text() + "print(graphc.__file__, graphc.explain(train))\nassert train.launches()"
    bare = {"PATH": os.devnull, "GRAPHC_FLAGS": f"cache_dir={tmp_path / 'cache'}"}
    printed = python(demo, PYTHONPATH=str(tmp_path / "site"), **bare)
    assert str(tmp_path / "site") in printed and "Kernels run as\n  native code" in printed
    assert "Warning" not in printed


def test_the_command_line(device):
    def run(*arguments):
        return subprocess.check_output([sys.executable, "-m", "graphc", *arguments], text=True)

    assert re.search(r"(?s)in use: .*native code .*opencl\d", run("info"))
    assert "entries" in run("cache")
    assert run("--version").startswith("graphc 0.")


def test_a_report_without_pygraphviz_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    x = graphc.tensor.dvector()
    with pytest.raises(ImportError, match="pip install pygraphviz"):
        graphc.report(graphc.function([x], x + 1))


@pytest.mark.parametrize("ci", ["", "1"])
def test_without_opencl_its_tests_skip_except_in_ci(ci, tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError")
    (tmp_path / "conftest.py").write_text((ROOT / "tests" / "conftest.py").read_text())
    (tmp_path / "test_it.py").write_text("def test_a(device): pass\ndef test_b(): assert False")
    hidden = {"CI": ci, "PYOPENCL_CTX": "", "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    printed = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | hidden | {"GRAPHC_FLAGS": f"cache_dir={tmp_path}"},
        capture_output=True,
        text=True,
    ).stdout
    assert ("1 failed, 1 error" if ci else "1 failed, 1 skipped") in printed
    assert printed.count("no OpenCL runtime works") == (not ci)
