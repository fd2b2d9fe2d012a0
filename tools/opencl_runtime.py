"""Installs the extra ``intel`` into this environment, unless an OpenCL runtime works already."""

import platform
import subprocess
import sys
from pathlib import Path

from graphc.backends.opencl import discovery, probe


def main() -> None:
    is_offered = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if not is_offered or probe.intel_runtime() or discovery.choose("auto")[0]:
        return
    print("No OpenCL runtime works here, so Intel's is being installed (800 MB).", flush=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--editable", ".[intel]"]
    if subprocess.run(install, cwd=Path(__file__).parents[1]).returncode:
        print("pip could not install it. Going on without OpenCL.")


if __name__ == "__main__":
    main()
