import functools
import os
import platform
import shutil
import subprocess
import sys

import ml_dtypes  # noqa: F401  (so that NumPy knows bfloat16 by its name)
import pytest

import graphc
from graphc.backends.opencl import discovery

pytest_plugins = ["graphc.testing.fixtures"]
collect_ignore = ["gpu"]  # `make gpu` runs those

# Taking each program's binary for the disk cache would double the time that the suite takes.
graphc.config.cache_megabytes = 0
graphc.config.verify_ir = True


NO_DEVICE = "there is no OpenCL device to use"


@functools.cache
def lacks_opencl():
    """Say whether to skip what needs OpenCL. In CI, or if a device was named, that fails instead."""
    is_required = os.environ.get("CI") or os.environ.get("PYOPENCL_CTX")
    return not is_required and discovery.choose("auto")[0] is None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Skip a test that found no OpenCL device, in this process or in one that it started."""
    report = yield
    if report.failed and NO_DEVICE in report.longreprtext + report.capstderr and lacks_opencl():
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, NO_DEVICE)
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(NO_DEVICE in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(
            f"{count} tests were skipped, as no OpenCL runtime works here; `graphc info` says why",
            yellow=True,
        )


@pytest.fixture
def device():
    """The OpenCL device."""
    return graphc.opencl.current_device()


@pytest.fixture
def program():
    """Find a system program. Outside CI, which installs them all, a missing one skips the test."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def python(tmp_path):
    """Run a script in a new interpreter, and return all that it printed."""

    def run(source, *prefix, **environment):
        (script := tmp_path / "script.py").write_text(source)
        done = subprocess.run(
            [*prefix, sys.executable, script],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture(params=["native", "native-narrow", "opencl"])
def kernel_mode(request):
    """Each way to run every loop as a kernel, as the default mode."""
    narrowest = "sse2" if platform.machine() in ("x86_64", "AMD64") else "neon"
    vectors = narrowest if request.param == "native-narrow" else graphc.config.native.vectors
    name = request.param.split("-")[0].upper()
    with graphc.change_flags({"mode": name, "native.vectors": vectors}):
        yield graphc.compile.get_mode(name)
