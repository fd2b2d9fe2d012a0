"""Checks that on each platform in docs/platforms.md, every version that an install picks has a wheel.

It uses uv's resolver, since pip's evaluates environment markers for the machine that it runs on.
"""

import os
import subprocess
import sys
from pathlib import Path

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
PLATFORMS = {
    "x86_64-manylinux_2_28": (*PYTHONS, "3.14t"),
    "aarch64-manylinux_2_28": (*PYTHONS, "3.14t"),
    "aarch64-apple-darwin": PYTHONS,
    "x86_64-apple-darwin": PYTHONS[:3],
    "x86_64-pc-windows-msvc": (*PYTHONS, "3.14t"),
    "aarch64-pc-windows-msvc": PYTHONS[1:],
}
ROOT = Path(__file__).parents[1]
FREE_THREADED = ROOT / ".venv" / "freethreading"
"""uv takes the free-threaded ABI only from an interpreter."""


def resolve(platform: str, python: str, *options: str) -> set[str]:
    """Return the pins that the resolver picks, or exit with its complaint."""
    if python.endswith("t"):
        options += ("--python", str(FREE_THREADED / "bin" / "python"))
    else:
        options += ("--python", sys.executable, "--python-version", python)
        if python == "3.14" and platform != "aarch64-pc-windows-msvc":
            options += ("--extra", "report")  # as hatch_build.py adds it
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--extra", "intel"]
    done = subprocess.run(
        [
            *command,
            "--quiet",
            "--no-header",
            "--no-annotate",
            "--python-platform",
            platform,
            *options,
        ],
        cwd=ROOT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{platform}, Python {python}: {done.stderr}")
    return set(done.stdout.split())


def main() -> None:
    if not FREE_THREADED.exists():
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(FREE_THREADED)]
        subprocess.run([*create, "python-freethreading=3.14"], check=True)
    for platform, pythons in PLATFORMS.items():
        for python in pythons:
            # An install takes the newest version, even if only an older one has a wheel.
            picked = resolve(platform, python)
            if unbuilt := picked - resolve(platform, python, "--only-binary", ":all:"):
                sys.exit(f"{platform}, Python {python}: no wheel for {', '.join(sorted(unbuilt))}")
        print(f"{platform}: wheels resolve for Python {', '.join(pythons)}")


if __name__ == "__main__":
    main()
