"""The tests of kernels and calls again, on a simulator that reports races and stray accesses."""

from pathlib import Path

import pytest

SCRIPT = """
import sys, pytest, graphc
assert "Oclgrind" in graphc.opencl.current_device().info.platform
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", {path!r}, "-k", {chosen!r}]))
"""
LIMITS = {"large": {}, "small": {"OCLGRIND_MAX_WGSIZE": "16", "OCLGRIND_LOCAL_MEM_SIZE": "2048"}}


@pytest.mark.parametrize("pose", LIMITS)
@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("test_kernels.py", "not (families or each_axis)"),
        ("test_kernels.py", "each_axis and 301"),
        ("test_calls.py", "not (factors or smaller_groups or pinned)"),
        ("test_merging.py", "not (attention or fault)"),
    ],
)
def test_oclgrind_reports_nothing(name, chosen, pose, python, program, tmp_path):
    library = next(Path(program("oclgrind")).parents[1].glob("lib/**/liboclgrind-rt-icd.so"))
    (tmp_path / "oclgrind.icd").write_text(str(library))
    python(
        SCRIPT.format(path=str(Path(__file__).with_name(name)), chosen=f"[{pose} and {chosen}"),
        PYOPENCL_CTX="oclgrind",
        OCL_ICD_VENDORS=str(tmp_path),
        OCLGRIND_DATA_RACES="1",
        OCLGRIND_LOG=str(log := tmp_path / "oclgrind.log"),
        **LIMITS[pose],
    )
    assert log.read_text() == ""
