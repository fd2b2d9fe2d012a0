"""The ``graphc`` command."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence

from graphc import compat
from graphc.errors import DeviceError
from graphc.opencl import cache, runtime_info
from graphc.opencl.tuning import tune
from graphc.version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphc",
        description="A symbolic graph compiler with native, OpenCL and NumPy backends.",
    )
    parser.add_argument("--version", action="version", version=f"graphc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "info", help="show versions, devices, the one in use and why, and the cache"
    )
    run = commands.add_parser("run", help="run a Theano script, unmodified, on graphc")
    run.add_argument("script", help="a Python file")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    commands.add_parser("tune", help="time tiles of the product on a GPU, and store the fastest")
    caching = commands.add_parser("cache", help="show, list or clear the kernel cache")
    caching.add_argument("action", nargs="?", choices=["show", "list", "clear"], default="show")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.command == "info":
        print(runtime_info())
    elif options.command == "run":
        if not os.path.exists(options.script):
            parser.error(f"there is no file {options.script}")
        compat.install(legacy_names=True)
        sys.argv = [options.script, *options.arguments]
        sys.path.insert(0, os.path.dirname(os.path.abspath(options.script)))
        runpy.run_path(options.script, run_name="__main__")
    elif options.command == "tune":
        try:
            for line in tune():
                print(line, flush=True)
        except (DeviceError, OSError) as error:
            sys.exit(f"graphc tune: {error}")
    elif options.action == "list":
        print(*cache.keys(), sep="\n")
    else:
        if options.action == "clear":
            cache.clear()
        print(f"{cache.folder}: {len(cache.keys())} entries, {cache.size() / 2**20:.1f} MB")
